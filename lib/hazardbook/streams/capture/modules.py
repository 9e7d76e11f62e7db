"""Searching a kernel's loaded code for `griddepcontrol.wait`, for the `overlap` hazard.

With programmatic dependent launch, a kernel may start before the previous one ends. That
instruction is how it waits for the previous kernel's results.
"""

import re
from contextlib import suppress

from hazardbook.errors import BadInput
from hazardbook.gpu import targets

FIRST_WITH_A_WAIT = 90
CUBIN, FATBIN = b"\x7fELF", targets.FATBIN_MAGIC[:4]
# In machine code the wait is ACQBULK: the opcode 0x82e, with any predicate and no operand.
WAIT = re.compile(b"\\x2e[%s]\\0{6}" % re.escape(bytes(range(0x08, 0x100, 0x10))))


def has_a_wait(image: bytes, symbol: str, built_for: int = 0) -> bool | None:
    """Search a cubin, a fatbin or PTX. Returns None if the kernel cannot be read in it.

    `built_for` is the kernel's virtual architecture, such as 80, if that is known.
    """
    if 0 < built_for < FIRST_WITH_A_WAIT:
        return False
    if image.startswith(CUBIN):
        return _in_a_cubin(image, symbol)
    if image.startswith(FATBIN):
        answers = {
            _in_a_cubin(image[code], symbol)
            for target, code in targets.entries(image)
            if targets.number(target) >= FIRST_WITH_A_WAIT
            if image.startswith(CUBIN, code.start)  # PTX and compressed cubins stay unread
        } - {None}
        return answers.pop() if len(answers) == 1 else None
    pieces = re.split(r"(?=\.(?:entry|func)\s)", image.decode(errors="replace"))
    own = [part for part in pieces if re.match(rf"\.entry\s+{re.escape(symbol)}\W", part)]
    called = [part for part in pieces if part.startswith(".func")]
    return any("griddepcontrol.wait" in part for part in own + called) if own else None


def _in_a_cubin(image: bytes, symbol: str) -> bool | None:
    from hazardbook.ir.sass.cubin import Cubin

    if f".text.{symbol}\0".encode() not in image:
        return None
    if not WAIT.search(image):
        return False
    with suppress(BadInput, ImportError):
        cubin = Cubin(image)
        code = cubin.with_callees(each for each in cubin.kernels if each.name == symbol)
        return any(WAIT.search(each.section(".text")) for each in code) if code else None
    return None
