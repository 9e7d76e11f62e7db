"""Formats the descriptors that were found, and their causes, as text or as JSON."""

import json
import textwrap
from typing import Any

from hazardbook.tma.collecting import SeenDescriptor
from hazardbook.tma.descriptor import NAMES, NO_FIELDS, Descriptor, compare
from hazardbook.tma.rules import accepted, caveats, has_packed_type

STACK_WINDOW, PAGE = 16 << 20, 4096


def as_json(found: list[SeenDescriptor]) -> str:
    """A JSON array, with each descriptor's object on a line of its own."""
    return "[\n" + ",\n".join(json.dumps(_as_object(seen)) for seen in found) + "\n]"


def _as_object(seen: SeenDescriptor) -> dict[str, Any]:
    legal = accepted(seen.judged)
    extras = {
        "missing": seen.missing,
        "element_size": seen.element_size,
        "caveats": caveats(seen.descriptor),
    }
    return {
        **seen.descriptor._asdict(),
        "accepted": None if legal and seen.missing else legal,
        "causes": list(dict.fromkeys(cause.id for cause in seen.causes)),
        **{key: value for key, value in extras.items() if value},
    }


def as_text(found: list[SeenDescriptor]) -> str:
    """Each descriptor with its diagnosis. If there are exactly two, their differences follow."""
    parts = [_describe(number, seen) for number, seen in enumerate(found, start=1)]
    if len(found) == 2 and not any(seen.missing for seen in found):
        parts.append(differences(*(seen.descriptor for seen in found)))
    return "\n\n".join(parts)


def differences(first: Descriptor, second: Descriptor) -> str:
    lines = [
        f"  {name:<16} {show(name, one)}  against  {show(name, other)}"
        for name, (one, other) in compare(first, second).items()
    ]
    return (
        "\n".join(["The two descriptors differ in:", *lines])
        if lines
        else "The descriptors are equal."
    )


def show(name: str, value: Any) -> str:
    """A field's value for people, such as "3 (128B)" for a swizzle."""
    if name in NAMES:
        return f"{value} ({NAMES[name][value] if 0 <= value < len(NAMES[name]) else 'unknown'})"
    if name == "address":
        return f"{value:#x}"
    return ", ".join(map(str, value)) + (" bytes" if value else "none") * (name == "strides")


def _describe(number: int, seen: SeenDescriptor) -> str:
    heading = f"Descriptor {number}" + f", seen {seen.count:,} times" * (seen.count > 1)
    heading += " (axis 0 first)" * (seen.descriptor != NO_FIELDS)
    given = {name: v for name, v in seen.descriptor._asdict().items() if v is not None}
    fields = [f"  {name:<16} {show(name, value)}" for name, value in given.items()]
    paragraphs = [_verdict(seen), *caveats(seen.descriptor)]
    paragraphs += [f"{cause.id}: {cause.what}. {cause.advice}" for cause in seen.causes]
    if not seen.causes:
        paragraphs += _where_else_to_look(seen.location)
    wrapped = (
        textwrap.fill(text, 96, initial_indent="  ", subsequent_indent="    ")
        for text in paragraphs
    )
    return "\n".join([heading, *fields, *wrapped])


def _verdict(seen: SeenDescriptor) -> str:
    if seen.descriptor == NO_FIELDS:
        return "The text gives none of this descriptor's fields."
    missing = f"Missing: {', '.join(seen.missing)}. " * bool(seen.missing)
    if size := seen.element_size:
        missing += f"The text shows that an element has {size} byte{'s' * (size > 1)}. "
    legal = accepted(seen.judged)
    if legal and missing:
        return missing + "The other fields break no rule."
    if has_packed_type(seen.descriptor):
        return missing + f"These arguments {'follow' if legal else 'break'} the documented rules."
    return missing + f"The driver {'accepts' if legal else 'refuses'} these arguments."


def _where_else_to_look(location: int | None) -> list[str]:
    """Advice for a valid descriptor that a debugger dumped: its address may be the problem."""
    if location is None:
        return []
    notes = [
        "If a TMA instruction faults on this descriptor, check where the descriptor is. It must "
        "be in a __grid_constant__ parameter, constant memory or global memory, and never in a "
        "thread's local copy. See notebook 03_tma."
    ]
    if -location % STACK_WINDOW in range(1, PAGE + 1):
        notes.append(
            f"It was dumped from {location:#x}, in the last page below a 16 MiB boundary, which "
            "is where the top of a thread's stack would be."
        )
    if location % 64:
        notes.append(f"It was dumped from {location:#x}, which is not aligned to 64 bytes.")
    return notes
