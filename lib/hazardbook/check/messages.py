"""What each of the emulator's violations means, in words. `check` and `run` both use these."""

from hazardbook.check.analyses.paths import following
from hazardbook.check.search.arguments import ingredients
from hazardbook.emulator.barriers import IDS
from hazardbook.emulator.threads import BLOCK_BITS, Launch
from hazardbook.emulator.violations import Violation, ViolationKind
from hazardbook.ir.addresses import location
from hazardbook.ir.dominators import is_branch_arm
from hazardbook.ir.effects import Barrier, is_relaxed
from hazardbook.ir.ssa import Node

BARRIER = "Put a barrier between them."
SYNCWARP = "A warp's lanes need not run in step: put __syncwarp() between them."
COUNT = "Count all the threads that arrive or wait, and give each group an id of its own."
WAIT = "Wait for the other side between two arrivals."
PROXY_FENCE = (
    "Run fence.proxy.async after the ordinary accesses, before the barrier that ends them."
)
LOOP = "Loop over a range that the whole block shares, and guard the loads and stores."
RACE = "{thread} {does} {element} at {here} while {other} {other_does} at {there}{when}."

# For each kind: what happened, and what to do about it.
SENTENCES: dict[ViolationKind, tuple[str, str]] = {
    ViolationKind.RACE: (RACE, BARRIER),
    ViolationKind.RACE_IN_WARP: (RACE, SYNCWARP),
    ViolationKind.RACE_ACROSS_SHUFFLE: (
        RACE,
        "A shuffle or vote between them orders no memory: add __syncwarp().",
    ),
    ViolationKind.RACE_WITHOUT_ACQUIRE: (
        RACE,
        "The later thread has seen the other's flag, lock or ticket, but has not acquired it: put "
        "__threadfence() after that, and before the access.",
    ),
    ViolationKind.SAME_VALUE_RACE: (
        "{thread} at {here} and {other} at {there} both store the same value to {element}, with "
        "nothing to order them.",
        "That is harmless while the values stay equal. Let one thread write it.",
    ),
    ViolationKind.COPY_IN_FLIGHT: (
        "{thread} {does} {element} at {here} while the copy that {other} started at {there} may "
        "still be {other_doing} it.",
        "Wait for the copy first. If another thread does the waiting, put a barrier after that.",
    ),
    ViolationKind.NO_PROXY_FENCE_AFTER_WRITE: (
        "the bulk copy that {thread} starts here {does} {element}, which {other} wrote at {there}, "
        "with no proxy fence between.",
        PROXY_FENCE,
    ),
    ViolationKind.NO_PROXY_FENCE_AFTER_READ: (
        "the bulk copy that {thread} starts here overwrites {element}, which {other} read at "
        "{there}, with no proxy fence between.",
        PROXY_FENCE,
    ),
    ViolationKind.OUT_OF_BOUNDS: (
        "{thread} {does} {element}.",
        "Test the index before the access, or make the array larger.",
    ),
    ViolationKind.MISALIGNED: (
        "{thread} {does} {element}, at an address that is not a multiple of {detail} bytes.",
        "Align the address, or use narrower accesses.",
    ),
    ViolationKind.BAD_FREE: (
        "{thread} frees a pointer that did not come from malloc in a kernel, or has been freed.",
        "Free each block once, by the pointer to its start.",
    ),
    ViolationKind.UNINITIALISED: (
        "{thread} reads {element}, which no thread has written, and it is used at {there}.",
        "It holds what an earlier kernel left there: write every word that is read, or guard the "
        "read.",
    ),
    ViolationKind.LANE_NOT_IN_MASK: (
        "{thread} runs this, but its mask {detail} leaves that lane out.",
        "Name every lane that runs it.",
    ),
    ViolationKind.LANE_ABSENT: (
        "{thread} waits here for {other}, which the mask {detail} names, but that lane goes on to "
        "wait at {there}.",
        "Let the whole warp run it, or take the mask from a ballot before the branch.",
    ),
    ViolationKind.MASKS_DIFFER: (
        "{thread} names {other} in its mask {detail}, but that lane gives another mask.",
        "All the lanes in a mask must give the same one.",
    ),
    ViolationKind.NO_SOURCE_LANE: (
        "{thread} takes a value from {other}, which has exited, does not exist or is not in the "
        "mask, and the result is used at {there}.",
        "Keep that lane in the shuffle with a neutral value, or discard what comes from it.",
    ),
    ViolationKind.MATRIX_WITHOUT_LANES: (
        "{thread} comes to this matrix instruction, which needs all 32 lanes of the warp, but "
        "{other} does not come.",
        "Let the whole warp run it, under a condition that is the same for all of its lanes.",
    ),
    ViolationKind.DIFFERENT_BARRIERS: (
        "{thread} waits at this barrier while {other} waits at {which_barrier}.",
        "Every thread of the block must reach the same barrier, the same number of times. Move it "
        "out of any branch or loop that depends on the thread.",
    ),
    ViolationKind.DIFFERENT_PASSES: (
        "{thread} and {other} meet at this barrier in different passes of its loop.",
        "Move the barrier out of the branch.",
    ),
    ViolationKind.LEFT_LOOP: (
        "{thread} waits at this barrier, but {other}, in the same warp, has left the barrier's "
        "loop and exited.",
        LOOP,
    ),
    ViolationKind.EARLY_EXIT: (
        "{other} has exited before this barrier, which {thread} reaches. PTX lets a barrier open "
        "without threads that have exited, but CUDA C++ does not promise it.",
        "Keep them, and guard their work.",
    ),
    ViolationKind.NO_SUCH_BARRIER: (
        "{thread} uses barrier {detail}.",
        f"A block has only the ids 0 to {IDS - 1}.",
    ),
    ViolationKind.TOO_MANY_ARRIVALS: (
        "with {thread} here and {other} at {there}, this barrier is reached by {detail}.",
        COUNT,
    ),
    ViolationKind.COUNTS_DIFFER: (
        "{thread} here and {other} at {there} give one barrier different counts: {detail}.",
        COUNT,
    ),
    ViolationKind.ARRIVED_TWICE: (
        "{thread} arrives again before the round that began at {there} is complete.",
        WAIT,
    ),
    ViolationKind.ARRIVED_EARLY: (
        "{thread} may arrive again before the round that began at {there} is over.",
        WAIT,
    ),
    ViolationKind.WAIT_WITHOUT_ARRIVAL: (
        "{thread} waits at the cluster's barrier, but has not arrived at it.",
        "",
    ),
    ViolationKind.TOO_FEW_ARRIVALS: (
        "{thread} waits for ever: this barrier needs {detail}.{elsewhere}",
        COUNT,
    ),
    ViolationKind.ARRIVALS_EXITED: (
        "{thread} may wait for ever: this barrier needs {detail}, as the rest have exited.",
        COUNT,
    ),
    ViolationKind.MBARRIER_UNINITIALISED: (
        "{thread} uses this mbarrier before any thread has initialised it.",
        "Initialise it first, and put a barrier after that.",
    ),
    ViolationKind.MBARRIER_OVERRUN: (
        "in one phase, the mbarrier that {other} initialised at {there} is reached by {detail}.",
        "Initialise it with the number of arrivals in each phase.",
    ),
    ViolationKind.MBARRIER_LAPPED: (
        "{thread} arrives at this mbarrier again before any thread has waited for its last phase, "
        "so what it guards may be refilled while it is read.",
        "Wait until the readers have released it.",
    ),
    ViolationKind.MBARRIER_NOT_READY: (
        "{thread} uses this mbarrier while {other} may not yet have initialised it at {there}.",
        BARRIER,
    ),
    ViolationKind.ENDLESS_WAIT: (
        "{thread} waits here for ever, since no thread that can still run changes what it waits "
        "for.{elsewhere}",
        "",
    ),
    ViolationKind.DEADLOCK: ("{thread} waits here for ever.{elsewhere}", ""),
    ViolationKind.TRAP: ("{thread} {traps} here, which ends the launch.", ""),
}


def explain(violation: Violation, launch: Launch, element: str = "") -> tuple[str, str]:
    """What happened and what to do about it. `element` names the memory, as in "tile[3]"."""
    kind, node, other = violation.kind, violation.node, violation.other
    sentence, advice = SENTENCES[kind]
    thread, other_thread = map(launch.thread_name, (violation.thread, violation.other_thread))
    words = {"thread": thread, "other": other_thread, "element": element, "here": node.where}
    words |= {"there": other.where if other else "", "detail": violation.detail}
    words["elsewhere"] = f" Meanwhile {other_thread} waits at {other.where}." if other else ""
    words["traps"] = "fails an assertion" if node.form.opcode == "__assertfail" else "traps"
    if other and kind is ViolationKind.DIFFERENT_BARRIERS:
        is_a_copy = node.places and node.places == other.places
        words["which_barrier"] = (
            "another barrier on this line, or another copy that the compiler made of this one"
            if is_a_copy
            else f"the one at {other.where}"
        )
    if violation.buffer or kind in (ViolationKind.OUT_OF_BOUNDS, ViolationKind.MISALIGNED):
        words["does"] = "writes" if node.effect and node.access.writes else "reads"
    if other and len(violation.times) == 2:
        words |= _of_the_earlier(other, node)
        if (violation.thread ^ violation.other_thread) >> BLOCK_BITS:
            words["when"] = ""  # two blocks do not go through a loop together
        is_one_store = other is node and violation.times[0] == violation.times[1]
        if sentence is RACE and kind is not ViolationKind.RACE_WITHOUT_ACQUIRE:
            advice = _cure_of_race(violation, other) or advice
        if sentence is RACE and is_one_store and node.op != "atomic":
            sentence = "{thread} and {other} write different values to {element} at {here}."
    if kind is ViolationKind.MISALIGNED and node.op == "copy":
        sentence = (
            "{thread} starts a copy whose addresses and size are not all multiples of {detail}."
        )
        advice = "Align its source and its destination, and round its size up."
    if kind is ViolationKind.ENDLESS_WAIT and violation.detail:
        sentence = "{thread} waits here for ever: the mbarrier {detail}.{elsewhere}"
        advice = (
            "Each phase needs as many arrivals as the mbarrier's count and as many bytes as were "
            "expected, and the parity of the wait must change from one phase to the next."
        )
        if violation.detail.endswith("initialised"):
            advice = SENTENCES[ViolationKind.MBARRIER_UNINITIALISED][1]
    if kind is ViolationKind.UNINITIALISED and not other:
        sentence = (
            "{thread} reads {element}, which no thread has written, and the result depends on it."
        )
    if isinstance(node.effect, Barrier) and node.effect.cluster:
        advice = "Every thread of the cluster that has not exited must arrive."
    return sentence.format(**words), advice


def _cure_of_race(violation: Violation, earlier: Node) -> str:
    """The advice, where a barrier between the two lines would not cure the race."""
    later = violation.node
    if earlier.op == later.op == "atomic":
        return "An atomic with a block's scope is not atomic for other blocks: widen its scope."
    if location(earlier) == location(later) and all(map(_is_in_an_update, (earlier, later))):
        return "Several threads update this word: use an atomic, or let one thread do it."
    if (violation.thread ^ violation.other_thread) >> BLOCK_BITS:
        if earlier is later:
            return "Give each block a place of its own, or combine their values with an atomic."
        return (
            "No barrier orders two blocks: do the two steps in separate launches, use atomics, or "
            "hand the data over with __threadfence() and a flag."
        )
    if earlier is later and violation.times[0] == violation.times[1]:
        return "Let one thread write it, or give each thread a word of its own."
    between = following([earlier], lambda node: node is later)
    if earlier.block.loops and later.block.loops and _are_in_two_branches(earlier, later):
        return (
            "They are in two branches, so one side must wait for the other at an mbarrier or a "
            "named barrier. If it does so already, check that wait's parity and count."
        )
    if relaxed := next((n for n in between if is_relaxed(n.effect) and n.rank < later.rank), None):
        return (
            f"The barrier or wait at {relaxed.where} is .relaxed, and so orders no memory. Arrive "
            "with .release, and wait with .acquire."
        )
    sync = "a barrier" if violation.kind is ViolationKind.RACE else "__syncwarp()"
    if earlier.rank >= later.rank and set(earlier.block.loops) & set(later.block.loops):
        return f"Put {sync} between one pass of the loop and the next, where all threads reach it."
    if not (earlier.places and earlier.places == later.places):
        return ""
    if earlier.op == "load":
        return f"Read into a variable, put {sync} after that, and only then write."
    return f"Put {sync} after this line, where all threads reach it."


def _are_in_two_branches(one: Node, other: Node) -> bool:
    return one not in following([other]) and other not in following([one])


def _is_in_an_update(access: Node) -> bool:
    """Is it the load or the store of `total += x`, or of `if (x > most) most = x`?

    A load that other threads make of a word that one thread updates is not.
    """
    if access.op != "load":
        return bool(_loads_updated_by(access))
    near = (node for block in (access.block, *access.block.successors) for node in block.nodes)
    return any(access in _loads_updated_by(node) for node in near)


def _loads_updated_by(store: Node) -> list[Node]:
    """The loads of the same word that decide what it stores, or whether it does."""
    if store.op != "store":
        return []
    fork = store.block.dominator if store.block.dominator and is_branch_arm(store.block) else None
    tested = ingredients([fork.branch]) if fork else set()
    own = (n for n in ingredients([*store.operands[1:], store.guard]) if n.block is store.block)
    return [n for n in (*own, *tested) if n.op == "load" and location(n) == location(store)]


def _of_the_earlier(earlier: Node, later: Node) -> dict[str, str]:
    writes, share_a_loop = earlier.access.writes, set(earlier.block.loops) & set(later.block.loops)
    return {
        "other_does": "may not yet have written it" if writes else "may still read it",
        "other_doing": "writing" if writes else "reading",
        "when": ", on the pass before" * bool(share_a_loop and earlier.rank > later.rank),
    }
