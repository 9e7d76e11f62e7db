"""The rule `local-tensor-map`: a TMA instruction whose descriptor is in local memory."""

from collections.abc import Iterator

from hazardbook.check.analyses.kernel import Kernel
from hazardbook.check.rule import Finding, Rule, finding_at
from hazardbook.ir.ssa import Node

ALTERNATIVE = (
    "or keep the descriptor in constant memory. One that the kernel edits belongs in global "
    "memory, with fence.proxy.tensormap after the edit and before each use."
)


def check(kernel: Kernel) -> Iterator[Finding]:
    addresses = kernel.addresses
    for node in (node for node in kernel.code.accesses if node.op == "descriptor"):
        origins = addresses.origins(node.operands[0])
        loads = [o.base for o in origins if isinstance(o.base, Node) and o.base.op == "load"]
        if any(origin.space == "local" for origin in origins):
            what = "this TMA instruction will fault, as its descriptor is a copy in local memory."
            yield finding_at("error", node, f"{what} {_advice(kernel, node)}")
        elif any(addresses.space(load) == "local" for load in loads):
            what = (
                "this TMA instruction's descriptor may be in local memory, where it would fault: "
                "its address is loaded from the stack."
            )
            yield finding_at("warning", node, f"{what} {_advice(kernel, node)}")


def _advice(kernel: Kernel, use: Node) -> str:
    """What to change. A copy that the compiler made has the line of the kernel's signature."""
    bases = kernel.addresses.bases([use])
    stores = (n for n in kernel.code.accesses if n.op == "store" and n.places)
    copy = next((node for node in stores if kernel.addresses.bases([node]) & bases), None)
    if copy and copy.places != kernel.entry_places:
        return (
            f"The copy is made at {copy.where}. Take a reference or a pointer there, {ALTERNATIVE}"
        )
    if copy:
        return (
            f"Mark the parameter `const __grid_constant__` and pass it on by pointer, {ALTERNATIVE}"
        )
    return (
        f"Use the address of a `__grid_constant__` parameter itself, never of a copy, {ALTERNATIVE}"
    )


RULE = Rule("local-tensor-map", "A TMA descriptor in local memory.", "03_tma", check)
