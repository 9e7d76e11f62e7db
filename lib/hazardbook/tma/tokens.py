"""Splits a line of a log into tokens: labelled values such as `boxDim (64,8,1)`, and errors.

Each library has its own labels. A token's slot is our name for what its label means: a field of
the descriptor, the rank, the start of a record, an error message, or a stated rule.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from hazardbook.tma.descriptor import NAMES
from hazardbook.tma.error_codes import parse_code
from hazardbook.tma.stated_rules import STATEMENT_HINTS, stated_rules

START, ERROR, STATED_RULE = "start", "error", "stated rule"
# Each library's labels, with the slots that they fill. A shared label is under its first library.
# The slot all_strides begins with the innermost axis, which the driver is not given.
LIBRARY_LABELS = {
    "CUTLASS": {
        "TMA Desc Addr": START,
        "format": "dtype",
        "dim": "rank",
        "gmem_address": "address",
        "globalDim": "shape",
        "globalStrides": "all_strides",
        "boxDim": "box",
        "elementStrides": "element_strides",
        "interleave": "interleave",
        "swizzle": "swizzle",
        "l2Promotion": "l2_promotion",
        "oobFill": "oob_fill",
    },
    "TileLang": {"globalStridesRaw": "all_strides", "cudaGlobalStrides": "strides"},
    "FlashInfer": {
        "tmaFormat": "dtype",
        "gmem": "address",
        "Shape": "shape",
        "Stride": "strides",
        "tileShapes": "box",
        "tileStrides": "element_strides",
        "swizzleType": "swizzle",
    },
    "Triton": {
        "elemType": "dtype",
        "global_address": "address",
        "shape": "shape",
        "strides": "strides",
        "blockSize": "box",
        "fill": "oob_fill",
    },
    "ThunderKittens": {
        "tma_format": "dtype",
        "tma_dim": "rank",
        "global_addr": "address",
        "gmem_shape": "shape",
        "gmem_stride": "strides",
        "smem_shape": "box",
        "smem_stride": "element_strides",
        "tma_interleave": "interleave",
        "tma_swizzle": "swizzle",
        "tma_l2Promotion": "l2_promotion",
        "tma_oobFill": "oob_fill",
    },
}
LABELS = {
    label: (name, slot) for name, slots in LIBRARY_LABELS.items() for label, slot in slots.items()
}
LISTS = ("shape", "all_strides", "strides", "box", "element_strides")
# These labels appear in all kinds of logs, so by themselves they are no sign of a failure record.
COMMON_WORDS = {
    *("format", "dim", "interleave", "swizzle", "gmem", "Shape", "Stride", "shape", "strides"),
    *("blockSize", "fill", "elemType", "global_addr", "gmem_shape", "smem_shape"),
}
LONGEST_VALUE = 200
COLUMN = 15  # where CUTLASS and TileLang put a value

NO_CALL = "Invalid TMA "  # TileLang then has not called the driver, and has no error code
FAILURE = (
    r"(?:Error: )?[Ff]ailed to (?:initiali[sz]e|create|encode) (?:the )?"
    r"(?:(?:TMA|tensor map) descriptors?|(?:TMA )?tensor map\b)"
    rf"|{NO_CALL}(?:im2col )?descriptor arguments"
    # DeepGEMM names only the file, which calls the driver for nothing else.
    r"|CUDA driver error \([^()]{0,300}runtime_utils\.hpp:\d+\)"
    r"|Error in \w+ TMA descriptor creation"
    r"|cuTensorMapEncode\w+(?: \([^)]{0,80}\)| of \w+| for \w+)? failed"
)
DISTINCTIVE = {"TMA", "ensor map", "cuTensorMap", "runtime_utils.hpp", *STATEMENT_HINTS}
DISTINCTIVE |= {*LABELS} - COMMON_WORDS
# A line with none of these has no token, and looking for them is far quicker than the pattern.
HINTS = [
    x
    for x in DISTINCTIVE | COMMON_WORDS
    if not any(y in x for y in DISTINCTIVE | COMMON_WORDS if y != x)
]
LABEL = re.compile(rf"{FAILURE}|{'|'.join(sorted(LABELS, key=len, reverse=True))}")
SOURCE_CODE = re.compile(r'[\s:]*(?:" *<<|%[ds]|\{\w*\})')

_GAP = r"""(?:\\?["'])?(?:[\s:=|`*]+(?:\\?["'])?|(?=\())"""
_NUMBER = r"(?:0|[1-9]\d{0,19})(?![-:.]?\d|x)"
_HEX = r"0[xX](?:[0-9a-f]{1,16}(?![0-9a-zX])|[0-9A-F]{1,16}(?!\w))(?![-:.]\d|\.\.|…|\?|\*\*\*)"
SCALAR = re.compile(rf"{_GAP}({_NUMBER}|CU_TENSOR_MAP_\w+)")
POINTER = re.compile(rf"{_GAP}({_HEX}|{_NUMBER}|\(nil\)|nullptr)")
# ThunderKittens puts the array's address first, and an early TileLang prints nothing else.
BRACKETED = re.compile(rf"{_GAP}(?:\d{{9,}} )?([(\[](?:\s*{_NUMBER}\s*,?){{0,5}}[)\]]|{_HEX})")
SPACED = re.compile(rf":((?:\s+{_NUMBER}){{1,5}}|\s*$)")
CUT_SHORT = re.compile(rf"{_GAP}[(\[][\d, ]*$")
STRAY_DIGITS = re.compile(r"[(),]*\d[\d(),xa-f]*\s*")
ONLY_DIGITS = re.compile(r"(?!.*xx):?\s+[\d(),][\d(),xa-f ]*\s*")
ENUMERATOR = re.compile(r"CU_TENSOR_MAP_(?:DATA_TYPE|INTERLEAVE|SWIZZLE|L2_PROMOTION(?:_L2)?)_")


class LogToken(NamedTuple):
    """A label with its value, an error message with its code, or a stated rule with its cause."""

    label: str
    slot: str
    library: str
    value: Any  # None if the library, or whoever pasted the log, left it out
    garbled: bool  # another process's digits are in it
    distinctive: bool  # only a failure record would contain it
    aligned: bool  # the value starts in the column where CUTLASS puts it
    rest: str  # what follows the value, up to the next label or statement


def tokens(line: str) -> list[tuple[int, LogToken]]:
    """Each token, with the place where it begins."""
    stated = [
        (at, LogToken(STATED_RULE, STATED_RULE, library, cause, False, True, False, ""))
        for at, library, cause in stated_rules(line)
    ]
    labelled = _labelled(line, [at for at, _ in stated])
    return sorted([*labelled, *stated], key=lambda found: found[0])


def _labelled(line: str, statements: list[int]) -> Iterator[tuple[int, LogToken]]:
    found = [match for match in LABEL.finditer(line) if not _within_a_word(match)]
    ends = [match.start() for match in found[1:]] + [len(line)]
    for match, end in zip(found, ends, strict=False):
        after = line[match.end() : match.end() + LONGEST_VALUE]
        own_end = min([end, *(at for at in statements if at >= match.end())])
        own = after[: own_end - match.end()]
        if token := _field(match[0], own) if match[0] in LABELS else _error(match[0], after, own):
            yield match.start(), token


def _within_a_word(match: re.Match[str]) -> bool:
    before = match.string[match.start() - 1 : match.start()]
    return match[0] in LABELS and (before == "_" or (before.isalpha() and match[0] in COMMON_WORDS))


def _error(message: str, text: str, rest: str) -> LogToken | None:
    if SOURCE_CODE.match(text):
        return None
    code = None if message.startswith(NO_CALL) else parse_code(text)
    return LogToken(ERROR, ERROR, "", code, False, True, False, rest)


@lru_cache(1024)
def _field(label: str, text: str) -> LogToken | None:
    library, slot = LABELS[label]
    distinctive = label not in COMMON_WORDS
    aligned = len(label + text) - len(text.lstrip(" ")) == COLUMN and text[:1] == " "
    if SOURCE_CODE.match(text):
        return None
    if (
        slot == START
        or (slot in LISTS and CUT_SHORT.match(text))
        or (distinctive and text.isspace())
    ):
        return LogToken(label, slot, library, None, False, slot == START, aligned, text)
    if not (match := _pattern(slot, library).match(text)):
        garbled = LogToken(label, slot, library, None, True, distinctive and aligned, aligned, "")
        return garbled if ONLY_DIGITS.fullmatch(text) else None
    if match[1].startswith("[") and library == "CUTLASS":
        library = "TileLang"
    rest = text[match.end() :]
    strays = bool(STRAY_DIGITS.fullmatch(rest))
    return LogToken(
        label, slot, library, _value(slot, match[1]), strays, distinctive, aligned, rest
    )


def _pattern(slot: str, library: str) -> re.Pattern[str]:
    if slot in LISTS:
        return SPACED if library == "FlashInfer" else BRACKETED
    return POINTER if slot == "address" else SCALAR


def _value(slot: str, text: str) -> int | tuple[int, ...] | None:
    if slot in LISTS:
        return None if "x" in text.lower() else tuple(map(int, re.findall(r"\d+", text)))
    if text[0].isdigit():
        return int(text, 0)
    if slot == "address" or text.endswith("_NONE"):
        return 0
    names, name = [x.upper() for x in NAMES.get(slot, ())], ENUMERATOR.sub("", text)
    return names.index(name) if name in names else None
