"""What is known of the launches that a program really makes.

`trace` records launches on a GPU, `check` reads them from `<<<...>>>` in the source, and a user can
state them. `check` and `run` then use them in place of launches that are made up.

Recorded launches are kept in a JSON file, which docs/launches.md describes.
"""

import json
import math
import struct
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from hazardbook.errors import BadInput
from hazardbook.files import write_whole

LaunchOrigin = Literal["read", "stated", "recorded"]
Parsed = TypeVar("Parsed")
FORMAT = 1
POINTER = 8  # bytes
# How the file can spell a number, and the letter by which `struct` knows that type.
NUMBERS = {
    **{"int8": "b", "int16": "h", "int32": "i", "int64": "q"},
    **{"uint8": "B", "uint16": "H", "uint32": "I", "uint64": "Q"},
    **{"float16": "e", "float32": "f", "float64": "d"},
}


class KnownPointer(NamedTuple):
    """A pointer in an argument, to a buffer whose size is known."""

    at: int  # where its eight bytes start in the argument, which may be a structure
    buffer: int  # an index into the launch's `buffers`
    offset: int = 0  # how far into that buffer it points, in bytes


class KnownArgument(NamedTuple):
    """The value of one parameter of a kernel."""

    value: bytes  # as the kernel receives it, except that each of `pointers` is zero here
    pointers: tuple[KnownPointer, ...] = ()


class KnownLaunch(NamedTuple):
    """One launch of a kernel. Whatever is None, or is past the end of `arguments`, is not known."""

    origin: LaunchOrigin
    place: str = ""  # of the launch in the program, such as "scan.cu:40", if that is known
    grid: tuple[int, ...] | None = None  # with all three axes
    block: tuple[int, ...] | None = None
    shared: int | None = None  # bytes of dynamic shared memory
    arguments: tuple[KnownArgument | None, ...] = ()
    buffers: tuple[int, ...] = ()  # their sizes, in bytes
    # The parts that the user stated, which were laid over a launch of another origin. Each is
    # "grid", "block" or "shared", or else an index into `arguments`.
    stated: frozenset[str | int] = frozenset()


def write_launches(path: str | Path, launches: Mapping[str, Sequence[KnownLaunch]]) -> None:
    """Writes recorded launches, by the mangled names of their kernels. Each launch gets a line."""
    kernels = []
    for symbol, its in launches.items():
        lines = ",".join(f"\n   {json.dumps(_written(launch))}" for launch in its)
        kernels.append(f"\n  {json.dumps(symbol)}: [{lines}\n  ]")
    write_whole(
        Path(path), f'{{\n "format": {FORMAT},\n "kernels": {{{",".join(kernels)}\n }}\n}}\n'
    )


def read_launches(path: str | Path) -> dict[str, list[KnownLaunch]]:
    """The launches in a file, by the names of their kernels. Raises BadInput for a bad file."""
    if not Path(path).is_file():
        raise BadInput(f"there is no file of launches {path}")
    try:
        return _kernels(json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats))
    except BadInput as reason:
        raise BadInput(f"{path}: {reason}") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not a file of launches, since it is not JSON: {error}") from None


def _written(launch: KnownLaunch) -> dict[str, Any]:
    parts = {
        "grid": launch.grid,
        "block": launch.block,
        "shared": launch.shared,
        "arguments": [each and _written_argument(each) for each in launch.arguments] or None,
        "buffers": launch.buffers or None,
        "place": launch.place or None,
    }
    return {name: value for name, value in parts.items() if value is not None}


def _written_argument(argument: KnownArgument) -> dict[str, Any]:
    value, pointers = argument
    if len(value) == POINTER and pointers:
        return {"buffer": pointers[0].buffer, "offset": pointers[0].offset}
    if pointers or len(value) not in (1, 2, 4, 8):
        listed = {"pointers": [each._asdict() for each in pointers]} if pointers else {}
        return {"bytes": value.hex(" ", -4), **listed}
    # The driver gives no types. Each spelling has the same bytes, and the shorter is the likelier.
    spellings: list[tuple[str, float]] = [
        (f"int{8 * len(value)}", int.from_bytes(value, "little", signed=True))
    ]
    if letter := len(value) > 2 and NUMBERS[name := f"float{8 * len(value)}"]:
        number = float(f"{struct.unpack(f'<{letter}', value)[0]:.6g}")
        if math.isfinite(number) and struct.pack(f"<{letter}", number) == value:
            spellings.append((name, number))
    return dict([min(spellings, key=lambda spelling: len(str(spelling[1])))])


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Python would keep only the last value of a key."""
    if len(table := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise BadInput(f"{_shown(key)} is given twice")
    return table


def _kernels(document: Any) -> dict[str, list[KnownLaunch]]:
    if not (isinstance(document, dict) and "format" in document):
        raise BadInput(f'a file of launches starts with {{"format": {FORMAT}, "kernels": {{')
    if type(document["format"]) is not int or document["format"] != FORMAT:
        given = _shown(document["format"])
        raise BadInput(f"its format is {given}, and this version of hazardbook reads {FORMAT}")
    kernels = _table(document, ("format", "kernels")).get("kernels")
    if not isinstance(kernels, dict):
        raise BadInput(f'"kernels" must be like {{"scan": [{{...}}]}}, not {_shown(kernels)}')
    launches = {}
    for symbol, listed in kernels.items():
        try:
            launches[symbol] = _each("launch", listed, _launch)
        except BadInput as reason:
            raise BadInput(f"kernel {symbol}: {reason}") from None
    return launches


def _launch(entry: Any) -> KnownLaunch:
    table = _table(entry, ("grid", "block", "shared", "arguments", "buffers", "place"))
    if not isinstance(place := table.get("place", ""), str):
        raise BadInput(f'"place" must be a string, not {_shown(place)}')
    grid, block = (
        _shape(name, table[name]) if name in table else None for name in ("grid", "block")
    )
    shared = _whole('"shared"', table["shared"]) if "shared" in table else None
    buffers = _each("buffer", table.get("buffers", []), lambda size: _whole("its size", size), 0)
    arguments = _each("argument", table.get("arguments", []), lambda e: _argument(e, len(buffers)))
    return KnownLaunch("recorded", place, grid, block, shared, tuple(arguments), tuple(buffers))


def _shape(name: str, sizes: Any) -> tuple[int, ...]:
    listed = sizes if isinstance(sizes, list) else [sizes]
    if not (1 <= len(listed) <= 3 and all(map(_is_whole, listed))):
        raise BadInput(f'"{name}" must be like 256 or [32, 8, 1], not {_shown(sizes)}')
    return (*listed, 1, 1)[:3]


def _argument(entry: Any, buffers: int) -> KnownArgument | None:
    match entry:
        case None:
            return None
        case {"buffer": _}:
            table = _table(entry, ("buffer", "offset"))
            return KnownArgument(bytes(POINTER), (_pointer(table, buffers, POINTER),))
        case {"bytes": _}:
            return _structure(_table(entry, ("bytes", "pointers")), buffers)
        case dict() if len(entry) == 1 and entry.keys() <= NUMBERS.keys():
            [(type, number)] = entry.items()
            try:
                return KnownArgument(struct.pack(f"<{NUMBERS[type]}", number))
            except (struct.error, OverflowError):
                raise BadInput(f"{_shown(number)} is not a number that {type} can hold") from None
    examples = '{"int32": 20}, {"float32": 0.5}, {"buffer": 0}, {"bytes": "01 00"} or null'
    raise BadInput(f"expected something like {examples}, not {_shown(entry)}")


def _structure(table: dict[str, Any], buffers: int) -> KnownArgument:
    try:
        value = bytearray.fromhex(table["bytes"])
    except (KeyError, TypeError, ValueError):
        given = _shown(table.get("bytes"))
        raise BadInput(f'"bytes" must be pairs of hexadecimal digits, not {given}') from None
    pointers = _each(
        "pointer", table.get("pointers", []), lambda each: _pointer(each, buffers, len(value))
    )
    for pointer in pointers:
        value[pointer.at : pointer.at + POINTER] = bytes(POINTER)
    return KnownArgument(bytes(value), tuple(pointers))


def _pointer(entry: Any, buffers: int, room: int) -> KnownPointer:
    table = {"at": 0, "buffer": None, "offset": 0} | _table(entry, KnownPointer._fields)
    pointer = KnownPointer(*(_whole(f'"{name}"', table[name]) for name in KnownPointer._fields))
    if pointer.buffer >= buffers:
        listed = f'"buffers" lists {buffers}, and they are counted from 0'
        raise BadInput(f"there is no buffer {pointer.buffer}: {listed}")
    if pointer.at + POINTER > room:
        raise BadInput(f"a pointer at byte {pointer.at} does not fit in {room} bytes")
    return pointer


def _each(noun: str, listed: Any, parse: Callable[[Any], Parsed], first: int = 1) -> list[Parsed]:
    """Parses the items of a list, so that a complaint says which of them it is about."""
    if not isinstance(listed, list):
        raise BadInput(f"expected a list with an item for each {noun}, not {_shown(listed)}")
    parsed = []
    for number, item in enumerate(listed, first):
        try:
            parsed.append(parse(item))
        except BadInput as reason:
            raise BadInput(f"{noun} {number}: {reason}") from None
    return parsed


def _table(entry: Any, keys: Collection[str]) -> dict[str, Any]:
    """A JSON object with no other keys than these. A key whose value is null is left out."""
    allowed = ", ".join(map(_shown, keys))
    if not isinstance(entry, dict):
        raise BadInput(f"expected {{...}} with the keys {allowed}, not {_shown(entry)}")
    if unknown := [key for key in entry if key not in keys]:
        raise BadInput(f"there is no key {_shown(unknown[0])}; the keys are {allowed}")
    return {key: value for key, value in entry.items() if value is not None}


def _whole(name: str, number: Any) -> int:
    if not _is_whole(number):
        raise BadInput(f"{name} must be a whole number, not {_shown(number)}")
    return int(number)


def _is_whole(number: Any) -> bool:
    return type(number) is int and 0 <= number < 2**64


def _shown(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
