"""Parsing arguments, such as "float[64], int[8]=iota, data.npy, 0.5, {3, null}".

They are given to `run --args` and to `check --arg`.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hazardbook.check.launches.encoding import TypedNumber
from hazardbook.check.launches.source_types import TYPES, SourceType
from hazardbook.errors import BadInput

WORDS = {"true": 1, "false": 0, "null": None, "nullptr": None}
DEEPEST = 16  # braces
_INTEGER = re.compile(r"([-+]?(?:0x[0-9a-f]{1,99}|\d{1,99}))u?l{0,2}", re.IGNORECASE | re.ASCII)
_FLOAT = re.compile(
    r"([-+]?(?:inf|nan|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?))f?", re.IGNORECASE | re.ASCII
)
_ALIAS = re.compile(r"@([0-9]{1,9})(?:\s*\+\s*([0-9]{1,18}))?")
_TYPED = re.compile(r"([A-Za-z_][\w ]*?)\s*((?:\[[^\[\]]*\]\s*)*)(?:=(.*))?", re.DOTALL)


class RandomFill(NamedTuple):
    """Numbers from `low` up to `high`, which is left out."""

    low: float
    high: float


@dataclass(frozen=True)
class BufferRequest:
    """A buffer that an argument asks for. One that is read from a file may leave the rest to it."""

    # A number, a list that is repeated, a `RandomFill`, "iota" for 0, 1, 2..., or a .npy file.
    fill: Any
    type: SourceType | None = None
    shape: tuple[int, ...] | None = None


@dataclass(frozen=True)
class BufferAlias:
    """A pointer into a buffer that an earlier item has asked for."""

    buffer: int  # counted from 1, among the buffers alone
    index: int  # of the element that it points to


def parse_arguments(text: str, depth: int = 0) -> tuple[Any, ...]:
    """Each is a number, None, a `TypedNumber`, a buffer or its alias, or a structure's tuple."""
    if depth > DEEPEST:
        raise BadInput(f"braces are more than {DEEPEST} deep")
    return tuple(_argument(item, depth) for item in split_items(text))


def split_items(text: str) -> list[str]:
    """At the commas that are in no brackets or quotes."""
    items, closers = [""], list[str]()
    for token in re.findall(r'"[^"]*"|.', text, re.DOTALL):
        if token in ("(", "[", "{"):
            closers.append(")]}"["([{".index(token)])
        elif token in (")", "]", "}", '"') and [token] != [closers.pop() for _ in closers[:1]]:
            raise BadInput(f"there is an unmatched {token} in {text!r}")
        if token == "," and not closers:
            items.append("")
        else:
            items[-1] += token
    if closers:
        raise BadInput(f"a {closers[-1]} is missing in {text!r}")
    items = [item.strip() for item in items]
    if "" in items[:-1]:
        raise BadInput(f"there is nothing before a comma in {text!r}")
    return items if items[-1] else items[:-1]


def _argument(text: str, depth: int) -> Any:
    if text.startswith("{") and text.endswith("}"):
        return parse_arguments(text[1:-1], depth + 1)
    if text.lower() in WORDS:
        return WORDS[text.lower()]
    if (number := _number(text)) is not None:
        return number
    if alias := _ALIAS.fullmatch(text):
        return BufferAlias(int(alias[1]), int(alias[2] or 0))
    typed = _TYPED.fullmatch(text)
    if (file := _file(text)) and not (typed and typed[2]):
        return BufferRequest(file)
    if not typed or not (typed[2] or typed[3]):
        examples = "float[64], int[64]=7, data.npy, 32, 0.5, null or {1, 2}"
        raise BadInput(f"expected something like {examples}, not {text!r}")
    try:
        return _typed(*typed.groups())
    except BadInput as reason:
        raise BadInput(f"{text}: {reason}") from None


def _typed(name: str, brackets: str, fill: str | None) -> BufferRequest | TypedNumber:
    name, lanes = name.replace(" ", ""), []
    if brackets and name not in TYPES and name[-1] in "234":  # a vector, such as float4
        name, lanes = name[:-1], [int(name[-1])]
    if not (type := TYPES.get(name)):
        usual = ", ".join(dict.fromkeys(each.name for each in TYPES.values()))
        raise BadInput(f"there is no such type. The types are {usual}")
    if not brackets:
        return TypedNumber(_value(fill or "", type), type)
    usual_fill = "random" if type.kind in ("float", "bfloat") else "0"
    contents = _fill(usual_fill if fill is None else fill.strip(), type)
    lengths = [length.strip() for length in re.findall(r"\[(.*?)\]", brackets, re.DOTALL)]
    if lengths == [""] and isinstance(contents, Path | list):
        return BufferRequest(
            contents, type, None if isinstance(contents, Path) else (len(contents),)
        )
    shape = (*map(_length, lengths), *lanes)
    if isinstance(contents, list) and len(contents) > math.prod(shape):
        raise BadInput("there are more values than elements")
    return BufferRequest(contents, type, shape)


def _length(text: str) -> int:
    factors = [_number(factor.strip()) for factor in text.split("*")]
    if not all(isinstance(factor, int) and factor >= 0 for factor in factors):
        raise BadInput("a length is a whole number, or a product such as 32*48")
    return math.prod(int(factor or 0) for factor in factors)


def _fill(text: str, type: SourceType) -> Any:
    if file := _file(text):
        return file
    if text == "iota":
        return text
    if text.startswith("{") and text.endswith("}") and (items := split_items(text[1:-1])):
        return [_value(item, type) for item in items]
    if random := re.fullmatch(r"random\s*(?:\((.*)\))?", text, re.DOTALL):
        return _random([*map(_number, split_items(random[1] or ""))], type)
    if _number(text) is None and text not in ("true", "false"):
        fills = "a number, iota, random, random(LOW, HIGH), a list such as {1, 2}, or a .npy file"
        raise BadInput(f"a fill is {fills}")
    return _value(text, type)


def _random(bounds: list[Any], type: SourceType) -> RandomFill:
    is_float = type.kind in ("float", "bfloat")
    if not bounds:
        return RandomFill(0, 1) if is_float else RandomFill(type.limits()[0], type.limits()[1] + 1)
    low, high = [0, *bounds][-2:]
    if len(bounds) > 2 or None in bounds or not -math.inf < low < high < math.inf:
        raise BadInput("write random(HIGH) or random(LOW, HIGH), with LOW less than HIGH")
    for extreme in (low, high if is_float else high - 1):
        type.encode(extreme)
    return RandomFill(low, high)


def _value(text: str, type: SourceType) -> float:
    number = WORDS.get(text.strip(), _number(text.strip()))
    if number is None:
        raise BadInput(f"{text!r} is not a number")
    type.encode(number)
    return number


def _number(text: str) -> float | None:
    if integer := _INTEGER.fullmatch(text):
        return int(integer[1], 16 if "x" in text.lower() else 10)
    if not (decimal := _FLOAT.fullmatch(text)):
        return None
    if math.isinf(number := float(decimal[1])) and "inf" not in text.lower():
        raise BadInput(f"{text} is too large for any float")
    return number


def _file(text: str) -> Path | None:
    name = text[1:-1] if re.fullmatch(r'"[^"]*"', text) else text
    return Path(name) if name.lower().endswith(".npy") and "\0" not in name else None
