"""The code that no thread of a block can reach, because of the threads' own indices.

A compiler unrolls `for (i = t % 4; i < 16; i += 4)` with a part for the passes that are left over.
No thread has any, but no run can show that, unless all threads happen to come to the loop.
"""

import numpy as np

from hazardbook.check.search.arguments import ingredients
from hazardbook.check.search.trial_result import TrialResult
from hazardbook.emulator.arithmetic import Bits
from hazardbook.ir.flow import Block
from hazardbook.ir.ssa import Node, Value

OF_THE_SHAPE = frozenset(("tid.x", "tid.y", "tid.z", "ntid.x", "ntid.y", "ntid.z", "laneid"))
DEEPEST = 8  # of the `and`s and `or`s in a condition that are looked into
ThreadBits = int  # a set of threads, with a bit for each. Arrays would take several times as long
ANY_THREAD: ThreadBits = -1


def blocks_for_no_thread(run: TrialResult) -> set[Block]:
    """They are the same for every launch with this run's shape of block."""
    blocks, values = run.kernel.code.blocks, _decided_by_the_shape(run)
    threads = dict.fromkeys(blocks, 0) | {blocks[0]: 2**run.launch.threads - 1}
    for block in blocks:  # a thread that takes a back edge has already been at its end
        branch = block.branch
        if branch and branch.op == "branch":
            for side, way in zip(block.targets, (True, False), strict=True):
                threads[side] |= threads[block] & _may_be(way, branch.operands[0], values)
        else:
            for side in block.successors:
                threads[side] |= threads[block]
    return {block for block in blocks if not threads[block]}


def _decided_by_the_shape(run: TrialResult) -> dict[Value, Bits]:
    """Those of the conditions' ingredients, for all threads. A run has them only for some."""
    kernel, values = run.kernel, dict[Value, Bits]()
    made_of = ingredients((block.branch for block in kernel.code.blocks), _is_arithmetic)
    with np.errstate(all="ignore"):
        for node in sorted(made_of, key=lambda node: node.rank):
            if node.op in OF_THE_SHAPE and node in run.registers:
                values[node] = run.registers[node]
                continue
            for value in node.operands:
                if type(value) is Node and value not in values:
                    break
            else:
                if node.operands and _is_arithmetic(node) and (compute := kernel.arithmetic(node)):
                    values[node] = compute(
                        *(values.get(v, run.registers[v]) for v in node.operands)
                    )
    return values


def _is_arithmetic(node: Node) -> bool:
    return not node.effect and node.op != "phi"


def _may_be(way: bool, condition: Value, values: dict[Value, Bits], depth: int = 0) -> ThreadBits:
    """The threads in which a condition can have this value."""
    if condition in values:
        if not (holds := (values[condition] != 0) == way).ndim:
            return ANY_THREAD * bool(holds)
        return int.from_bytes(np.packbits(holds, bitorder="little").tobytes(), "little")
    if not isinstance(condition, Node) or condition.form.type.kind != "pred" or depth > DEEPEST:
        return ANY_THREAD
    if condition.op == "not":
        return _may_be(not way, condition.operands[0], values, depth + 1)
    if condition.op in ("and", "or"):
        a, b = (_may_be(way, each, values, depth + 1) for each in condition.operands)
        return a & b if way == (condition.op == "and") else a | b
    return ANY_THREAD
