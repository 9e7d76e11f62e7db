"""Saying which launch showed a finding, and where each part of that launch came from."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from hazardbook.check.findings import LaunchValue, ShownLaunch, ValueOrigin
from hazardbook.check.search.certainty import Witness
from hazardbook.check.search.inputs import is_float
from hazardbook.check.search.taint import DATA, EXACT
from hazardbook.check.search.trial_result import TrialResult
from hazardbook.emulator.arithmetic import reader
from hazardbook.emulator.threads import BLOCK_BITS, shape_text
from hazardbook.emulator.violations import ViolationKind
from hazardbook.ir.effects import Variable
from hazardbook.ir.instructions import Type
from hazardbook.ir.ssa import Node

MOST_IN_A_SENTENCE = 10  # arguments


def shown_launch(witness: Witness) -> ShownLaunch:
    run, launch = witness.run, witness.launch
    known, kernel = launch.known, run.kernel
    origin: ValueOrigin = "made up"
    if kernel.required_shape:
        origin = "required"
    elif known.block:
        origin = _origin(run, "block")
    elif launch.threads == kernel.most_threads and launch.shape[1:] == (1, 1):
        origin = "launch bounds"
    parts = [LaunchValue("block", shape_text(launch.shape), origin)]
    if known.grid:
        parts.append(LaunchValue("grid", shape_text(known.grid), _origin(run, "grid")))
    if known.shared is not None and not all(each.size for each in kernel.variables):
        parts.append(LaunchValue("shared", str(known.shared), _origin(run, "shared")))
    reads_the_grid = any(
        node.op.startswith("nctaid") for node in run.registers if type(node) is Node
    )
    if not known.grid and (reads_the_grid or any(launch.position)):
        parts.append(LaunchValue("grid", shape_text(launch.grid), "made up"))
    if not witness.violation.thread >> BLOCK_BITS:  # in which case the message names the blocks
        indices = zip("xyz", launch.position, strict=True)
        parts += [LaunchValue(f"blockIdx.{axis}", str(n), "made up") for axis, n in indices if n]
    return ShownLaunch(tuple(parts), tuple(dict.fromkeys(_arguments(run))), known.place)


def _origin(run: TrialResult, part: str | int) -> ValueOrigin:
    return "stated" if part in run.launch.known.stated else run.launch.known.origin


def _arguments(run: TrialResult) -> Iterator[LaunchValue]:
    """Those that decide a branch or an address. The others can have any value."""
    kernel, changed = run.kernel, run.launch.special_inputs
    computed = [
        node for node in run.registers if type(node) is Node and not run.registers[node].ndim
    ]
    parameters = ((kernel.field_of(node), node) for node in computed if node.op == "parameter")
    for field, node in sorted(
        (each for each in parameters if each[0]), key=lambda each: each[0] or ()
    ):
        assert field
        bits, is_known = run.registers[node], run.taints.get(node) == EXACT
        if kernel.is_pointer(node) and bits and kernel.input_of(node) not in changed:
            continue
        origin = _origin(run, field.number) if is_known else "made up"
        yield LaunchValue(kernel.name_of(field), _text(run, node), origin)
    for node in (node for node in computed if node.op == "load"):
        is_a_setting = node.access.space == "const" and not kernel.is_pointer(node)
        if is_a_setting or kernel.input_of(node) in changed:
            yield LaunchValue(f"the load at {node.where}", _text(run, node), "made up")


def _text(run: TrialResult, node: Node) -> str:
    bits, width = np.int64(run.registers[node]), node.form.type.bits
    if run.kernel.is_pointer(node):
        return f"a buffer+{bits % 16}" if bits else "null"
    return str(reader(Type("f" if is_float(node) else "s", width))(bits))


def sentence(witness: Witness, launch: ShownLaunch) -> str:
    """Such as "Seen with block=32x8 (read at a.cu:40) and n=3 (made up)."."""
    arguments, words = launch.arguments, []
    values = sorted(
        [*launch.configuration, *arguments[:MOST_IN_A_SENTENCE]],
        key=lambda each: (each.origin == "made up", each.origin),
    )
    for origin, group in groupby(values, lambda each: each.origin):
        source = {
            "required": "which the kernel requires",
            "launch bounds": "from its launch bounds",
        }.get(origin, origin)
        if launch.place and origin in ("read", "recorded"):
            source += f" at {launch.place}"
        words.append(", ".join(f"{each.name}={each.value}" for each in group) + f" ({source})")
    if more := len(arguments[MOST_IN_A_SENTENCE:]):
        words.append(f"{more} more argument{'s' * (more > 1)}")
    words += ["made-up data"] * (witness.taint == DATA and witness.run.reads_data)
    return f"Seen with {' and '.join(words)}."


def element(witness: Witness) -> str:
    """The memory that a violation is about, such as "tile[3]", or nothing if it is about none."""
    violation, kernel = witness.violation, witness.run.kernel
    if not (buffer := violation.buffer):
        return ""
    offset, is_outside = violation.offset, violation.kind is ViolationKind.OUT_OF_BOUNDS
    if is_outside and offset >= 0:
        offset = max(offset, buffer.size)  # the access may start inside
    size = f"{buffer.size:,} bytes"
    if buffer.space == "local":
        return f"byte {offset:,} of its local arrays, which have {size}"
    if not buffer.variable:
        return f"byte {offset:,} of {_pointer(witness)}" + f", which has {size}" * is_outside
    name = kernel.element(buffer.variable, offset)
    if not (is_outside and (buffer.variable.size or witness.launch.known.shared is not None)):
        return name
    if not buffer.variable.size:
        return f"{name}, and the launch gives it {size} of dynamic shared memory"
    if name.endswith("]"):
        size = f"{buffer.size // max(kernel.widths(buffer.variable)):,} elements"
    return f"{name}, outside its {size}"


def _pointer(witness: Witness) -> str:
    kernel = witness.run.kernel
    match [*kernel.addresses.bases([witness.violation.node])]:
        case [Variable() as variable]:
            return variable.short_name
        case [base]:
            reads = (n for n in kernel.needed if n.op == "parameter" and kernel.input_of(n) == base)
            if field := next(map(kernel.field_of, reads), None):
                return kernel.name_of(field)
    return "a buffer"
