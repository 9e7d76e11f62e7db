"""Whether a thread can get round a fence or a barrier that lies on only some paths."""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from hazardbook.check.analyses.kernel import Kernel
from hazardbook.check.analyses.paths import EdgeFilter, following, preceding
from hazardbook.check.analyses.thread_facts import ThreadFacts, conditions_of, has_rows
from hazardbook.ir.addresses import formula
from hazardbook.ir.flow import Block
from hazardbook.ir.ssa import Node, slice_of

Orders = Callable[[Node], bool]  # picks the fences, barriers or waits that are needed
NOT_FOLLOWED = ("phi", "load", "atomic", "warp", "phase")  # what a condition may be computed from
OF_THE_THREAD = ("tid", "ntid", "lane", "warpid")


class Bypass(NamedTuple):
    """A way from one instruction to another that leaves out what should order the two."""

    skipped: Node  # the fence or the barrier that is on the other ways
    # False if its condition may follow from the others, as in `if (has_written) __threadfence()`.
    is_plausible: bool
    by_thread: bool  # whether only the thread's index decides, so that some thread does run it


def find_bypass(kernel: Kernel, first: Node, second: Node, orders: Orders) -> Bypass | None:
    """Give it two instructions that have one of `orders` between them on some path.

    One thread may run both. Or the first one's thread may go on to a barrier or a warp operation,
    and the second one's thread go on from there.
    """
    early, late = ThreadFacts(kernel, first), ThreadFacts(kernel, second)
    arms = {arm for _, arm in kernel.dominators.conditions(second.block)}
    headers = {loop.header for loop in second.block.loops}

    def ways(*own: ThreadFacts) -> EdgeFilter:
        def is_open(source: Block, target: Block) -> bool:
            if target in headers and source.order >= target.order:
                return False
            if target in arms or _leaves_a_loop(source, target):
                return True
            return all(f.allows(source, target, any_thread=f not in own) for f in (early, late))

        return is_open

    def stops(node: Node) -> bool:
        return orders(node) or _is_a_meeting(node)

    one_thread = (early, late) if (early.threads & late.threads).any() else ()
    if second not in following([first], stops, along=ways(*one_thread)):
        # It is enough if the second thread fences after the first meeting, or the first thread
        # before the last meeting.
        for early_end, late_end in ((stops, orders), (orders, stops)):
            reached = following([first], early_end, along=ways(early))
            meetings = (node for node in reached if _hands_over(node, orders))
            if second not in following(meetings, late_end, along=ways(late)):
                return None
    after = set(following([first]))
    skipped = [n for n in preceding([second], orders, this_pass=True) if orders(n) and n in after]
    return _weighed(kernel, first, second, skipped) if skipped else None


def unordered_after(kernel: Kernel, starts: list[Node], orders: Orders) -> list[Node]:
    """The effects that can follow `starts` with none of `orders` between, and the first of those.

    As far as a barrier or a warp operation, the path is one that the threads of `starts` can take.
    """
    facts = ThreadFacts(kernel, starts[0])
    own = following(
        starts,
        lambda node: orders(node) or _is_a_meeting(node),
        along=lambda source, target: _leaves_a_loop(source, target) or facts.allows(source, target),
    )
    others = following((node for node in own if _hands_over(node, orders)), orders)
    return sorted({*own, *others}, key=lambda node: node.rank)


def _is_a_meeting(node: Node) -> bool:
    return node.op in ("barrier", "phase", "warp")


def _hands_over(node: Node, orders: Orders) -> bool:
    return _is_a_meeting(node) and not orders(node)


def _leaves_a_loop(source: Block, target: Block) -> bool:
    """What holds in one pass of a loop says nothing of whether a later pass is the last."""
    return any(target not in loop.blocks for loop in source.loops)


def _weighed(kernel: Kernel, first: Node, second: Node, skipped: list[Node]) -> Bypass:
    ends = {test for end in (first, second) for test, _ in conditions_of(kernel, end)}
    around = {test for node in skipped for test, _ in conditions_of(kernel, node)}
    # Under `a || b` no single branch leads to it.
    nearest = (node.block.dominator.branch for node in skipped if node.block.dominator)
    made_of = slice_of(around - ends or filter(None, nearest))
    roots = _roots(made_of)
    by_thread = all(node.op.startswith(OF_THE_THREAD) for node in made_of if _is_a_root(node))
    # If a pass can write and then skip the barrier, so can the last pass.
    loops = set(first.block.loops) - set(second.block.loops)
    in_its_loop = all(loops.intersection(node.block.loops) for node in skipped)
    common = roots & _roots(slice_of(ends - around))
    if not has_rows(kernel):  # `ThreadFacts` has then related all the conditions on the index
        common = {root for root in common if not (isinstance(root, Node) and root.op == "tid.x")}
    is_unrelated = not common and not any(node.op in NOT_FOLLOWED for node in made_of)
    return Bypass(skipped[-1], in_its_loop or is_unrelated, by_thread)


def _is_a_root(node: Node) -> bool:
    return node.op in ("parameter", "phi") or not (node.operands or node.op == "address")


def _roots(nodes: Iterable[Node]) -> set[Hashable]:
    """The arguments and special registers among them."""
    return {formula(node) for node in nodes if _is_a_root(node)}
