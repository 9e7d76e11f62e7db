"""What a trial launch gave a kernel, kept so that a whole launch can be built from it."""

from hazardbook.check.findings import LaunchLead
from hazardbook.check.search.trial_result import TrialResult
from hazardbook.ir.effects import Variable
from hazardbook.ir.ssa import Node


def lead_of(run: TrialResult) -> LaunchLead:
    kernel, launch = run.kernel, run.launch
    changed = launch.special_inputs
    arguments, fills = dict[tuple[int, int], bytes](), dict[tuple[int, int] | str, int]()
    for node, bits in run.registers.items():
        if type(node) is not Node or bits.ndim or node.op not in ("parameter", "load"):
            continue
        if node.op == "load":
            if kernel.input_of(node) in changed and not kernel.is_pointer(node):
                fills |= dict.fromkeys(_arrays_read(run, node), int(bits))
        elif (field := kernel.field_of(node)) and not (kernel.is_pointer(node) and bits):
            size = max(node.form.type.bits // 8, 1)
            arguments[field] = (int(bits) % 2 ** (8 * size)).to_bytes(size, "little")
    return LaunchLead(
        launch.known,
        launch.shape,
        launch.grid,
        launch.position,
        launch.size,
        tuple(sorted(arguments.items())),
        tuple(fills.items()),
    )


def _arrays_read(run: TrialResult, load: Node) -> list[tuple[int, int] | str]:
    """Each is a variable's name, or the place of a pointer among the arguments."""
    kernel = run.kernel
    bases = kernel.addresses.bases([load])
    pointers = (n for n in kernel.code.nodes if n.op == "parameter" and kernel.input_of(n) in bases)
    fields = filter(None, map(kernel.field_of, pointers))
    return [*fields, *(base.name for base in bases if isinstance(base, Variable))]
