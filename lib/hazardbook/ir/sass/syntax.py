"""Parsing the opcodes and operands that nvdisasm prints."""

import re
import struct
from functools import cache, lru_cache
from typing import NamedTuple


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


INSTRUCTION_BYTES = 16
# Each of these also exists with U before its name, and is then computed once for the whole warp.
HAS_A_UNIFORM_FORM = names(
    "BMSK BREV F2F F2FP F2I FADD FFMA FLO FMNMX FMUL FRND FSEL FSETP I2F I2FP IABS IADD3 IMAD "
    "IMNMX ISETP LDC LEA LOP3 MOV PLOP3 POPC PRMT SEL SGXT SHF VIADD VIMNMX"
)
SAME_AS = {"LDCU": "LDC", "S2UR": "S2R", "CS2UR": "CS2R", "VOTEU": "VOTE"}
_REGISTER = re.compile(r"(U?[RP])(\d+|Z|T)((?:\.\w+)*)")
_CONSTANT = re.compile(r"c\[(0x\w+)\]\[(.*)\]((?:\.\w+)*)")
_DESCRIPTOR = re.compile(r"\bdesc\[\w+\]")
_TWO_ADDRESSES = re.compile(r"^(\[.*?\])\[")


class SassOpcode:
    """A mnemonic with its modifiers, such as LDG.E.64.

    `is_control` is true if nvdisasm marks the instruction as one that branches or synchronises.
    """

    def __init__(self, text: str, is_control: bool) -> None:
        name, *self.modifiers = text.split(".")
        self.text, self.is_control, self._found = text, is_control, dict[str, str]()
        self.name = (
            name[1:]
            if name[0] == "U" and name[1:] in HAS_A_UNIFORM_FORM
            else SAME_AS.get(name, name)
        )

    def __contains__(self, word: str) -> bool:
        return word in self.modifiers

    def modifier(self, words: str, otherwise: str = "") -> str:
        """The first of its modifiers that is among these space-separated words."""
        if words not in self._found:
            self._found[words] = next(
                (word for word in self.modifiers if word in words.split()), ""
            )
        return self._found[words] or otherwise


parse_opcode = cache(SassOpcode)
SassStatement = tuple[str, SassOpcode, str]  # its guard such as "!P0", its opcode and its operands


class SassOperand(NamedTuple):
    """One operand of a machine instruction, such as `-R4`, `0x10` or `[R2.64+0x8]`."""

    kind: str  # register, predicate, number, float, constant, address or other
    name: str = ""  # a register's, or else its whole text
    number: int = 0  # its value, or the offset in an address
    sign: str = ""  # -, ~ or !
    absolute: bool = False
    suffix: str = ""  # such as .64, .X4 or .H1_H1
    registers: tuple["SassOperand", ...] = ()  # those in an address
    bank: int = 0

    def bits(self, layout: str) -> int:
        """The bits of a float. `layout` is struct's letter for a half, a float or a double."""
        number = float(self.name.replace("QNAN", "nan").replace("SNAN", "nan"))
        return int.from_bytes(struct.pack(f"<{layout}", number), "little", signed=True)


@lru_cache(maxsize=2**15)
def parse_operands(operand_text: str) -> tuple[SassOperand, ...]:
    text = operand_text.replace(".reuse", "").replace(" ", "")
    if "[" in text:
        text = _TWO_ADDRESSES.sub(r"\1,[", _DESCRIPTOR.sub("", text)).rstrip(",")
    return tuple(map(parse_operand, text.split(","))) if text else ()


@lru_cache(maxsize=2**15)
def parse_operand(text: str) -> SassOperand:
    if re.fullmatch(r"-?0x[0-9a-f]+", text):
        return SassOperand("number", number=int(text, 16))
    if re.fullmatch(r"[-+]?(\d[\d.e+-]*|INF|[QS]NAN)", text):
        return SassOperand("float", text)
    sign, absolute = text[0] * (text[0] in "-~!"), "|" in text
    bare = text.lstrip("-~!").replace("|", "")
    if found := _REGISTER.fullmatch(bare):
        kind = "register" if found[1][-1] == "R" else "predicate"
        return SassOperand(kind, found[1] + found[2], 0, sign, absolute, found[3])
    if found := _CONSTANT.fullmatch(bare):
        offset, registers = _sum(found[2])
        return SassOperand(
            "constant", text, offset, sign, absolute, found[3], registers, int(found[1], 16)
        )
    if bare[0] == "[":
        offset, registers = _sum(bare[1:-1])
        return SassOperand("address", text, offset, registers=registers)
    return SassOperand("other", text)


def _sum(text: str) -> tuple[int, tuple[SassOperand, ...]]:
    parts = [parse_operand(part) for part in text.split("+")]
    if any(part.kind not in ("number", "register") for part in parts):
        raise ValueError(text)
    registers = (part for part in parts if part.kind == "register" and part.name[-1] != "Z")
    return sum(part.number for part in parts), tuple(registers)


@cache
def register_range(first: str, count: int) -> tuple[str, ...]:
    """The names of `count` consecutive registers, starting at `first`."""
    if first[-1] == "Z":
        return (first,) * count
    bank = first.rstrip("0123456789")
    return tuple(f"{bank}{int(first[len(bank) :]) + n}" for n in range(count))
