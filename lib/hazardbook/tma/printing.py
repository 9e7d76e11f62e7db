"""What `hazardbook tma` prints."""

import json
import textwrap
from typing import Any

from hazardbook.tma.descriptor import NAMES, NOTHING, Descriptor, compare
from hazardbook.tma.rules import accepted, caveats, untried
from hazardbook.tma.sightings import Sighting

STACK_WINDOW, PAGE = 16 << 20, 4096


def as_json(sightings: list[Sighting]) -> str:
    """An object to a line."""
    return "[\n" + ",\n".join(json.dumps(_as_object(seen)) for seen in sightings) + "\n]"


def _as_object(seen: Sighting) -> dict[str, Any]:
    legal = accepted(seen.descriptor)
    extras = {"missing": seen.missing, "caveats": caveats(seen.descriptor)}
    return {
        **seen.descriptor._asdict(),
        "accepted": None if legal and seen.missing else legal,
        "causes": list(dict.fromkeys(cause.id for cause in seen.causes)),
        **{key: value for key, value in extras.items() if value},
    }


def as_text(sightings: list[Sighting]) -> str:
    parts = [_describe(number, seen) for number, seen in enumerate(sightings, start=1)]
    if len(sightings) == 2 and not any(seen.missing for seen in sightings):
        parts.append(differences(*(seen.descriptor for seen in sightings)))
    return "\n\n".join(parts)


def differences(first: Descriptor, second: Descriptor) -> str:
    lines = [
        f"  {name:<16} {show(name, one)}  against  {show(name, other)}"
        for name, (one, other) in compare(first, second).items()
    ]
    return "\n".join(["The two differ in:", *lines]) if lines else "The two are the same."


def show(name: str, value: Any) -> str:
    if name in NAMES:
        return f"{value} ({NAMES[name][value] if 0 <= value < len(NAMES[name]) else 'unknown'})"
    if name == "address":
        return f"{value:#x}"
    return ", ".join(map(str, value)) + (" bytes" if value else "none") * (name == "strides")


def _describe(number: int, seen: Sighting) -> str:
    heading = f"Descriptor {number}" + f", seen {seen.count:,} times" * (seen.count > 1)
    heading += " (axis 0 first)" * (seen.descriptor != NOTHING)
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


def _verdict(seen: Sighting) -> str:
    if seen.descriptor == NOTHING:
        return "All of its fields are missing."
    missing = f"Missing: {', '.join(seen.missing)}. " * bool(seen.missing)
    legal = accepted(seen.descriptor)
    if legal and missing:
        return missing + "The other fields break no rule."
    if untried(seen.descriptor):
        return missing + f"These arguments {'keep' if legal else 'break'} the documented rules."
    return missing + f"The driver {'accepts' if legal else 'refuses'} these arguments."


def _where_else_to_look(location: int | None) -> list[str]:
    if location is None:
        return []
    notes = [
        "If a TMA instruction faults on it, check where it lives: in a __grid_constant__ "
        "parameter, constant or global memory, and never in a local copy. See notebook 03_tma."
    ]
    if -location % STACK_WINDOW in range(1, PAGE + 1):
        notes.append(
            f"It was dumped from {location:#x}, in the last page below a 16 MiB boundary, which "
            "would fit the top of a thread's stack."
        )
    if location % 64:
        notes.append(f"It was dumped from {location:#x}, which is not aligned to 64 bytes.")
    return notes
