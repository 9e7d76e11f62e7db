"""A repository's settings: [tool.hazardbook.check] in the nearest pyproject.toml that has it."""

import glob
import os
import tomllib
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from hazardbook.check import paths, settings
from hazardbook.check.inputs.discovery import files_below, is_code
from hazardbook.check.inputs.source import LARGEST_SOURCE, read_text
from hazardbook.check.settings import BY_KERNEL, CheckSettings, with_launch_parsed
from hazardbook.errors import BadInput

NAME = "pyproject.toml"
LISTS = [name.replace("_", "-") for name in settings.LISTS]
KINDS: dict[str, tuple[str, tuple[type, ...]]] = {
    **dict.fromkeys(LISTS, ("a list of strings", (list,))),
    **dict.fromkeys(("flags", "build", "baseline", "launches"), ("a string", (str,))),
    **dict.fromkeys(
        ("grid", "block"), ('like 256, "32x8" or {"scan*" = 256}', (int, str, list, dict))
    ),
    "shared": ('like 1024 or {"scan*" = 1024}', (int, dict)),
    "arg": ('like {n = 20, "scan*:x" = "float[256]"}', (dict, list, str)),
    "max-skipped": ('like 3 or "10%"', (int, str)),
    **dict.fromkeys(("jobs", "effort"), ("a whole number", (int,))),
    **dict.fromkeys(("cache", "machine-code", "strict"), ("true or false", (bool,))),
}
ADDED_TO = set(settings.LISTS) - {"arch", "select"}


def by_project(targets: list[str], given: dict[str, Any]) -> list[tuple[list[str], CheckSettings]]:
    """The targets of each project, and its settings, which `given` adds to or overrules.

    A target that is in no project takes the settings of the working folder's project. A project
    that is inside a folder becomes a target itself, and is left out of that folder.
    """
    projects: dict[Path | None, tuple[list[str], CheckSettings]] = {}
    nearest, waiting = cache(_nearest), list(targets)
    for target in waiting:  # which grows
        path = Path(os.path.abspath(target))
        stored = nearest(path if os.path.isdir(path) else path.parent) or nearest(Path.cwd())
        named, its = projects.get(stored.get("root")) or ([], _merged(stored, given))
        inside = _subprojects(Path(target), its) if os.path.isdir(path) else []
        waiting += [str(folder) for folder in inside if str(folder) not in waiting]
        its = replace(its, subprojects=[*its.subprojects, *(each.resolve() for each in inside)])
        projects[stored.get("root")] = [*named, target], its
    return list(projects.values())


def _subprojects(top: Path, outer: CheckSettings) -> list[Path]:
    """The outermost folders below `top` that have source code, and settings of their own."""
    files, found = list[Path](), list[Path]()
    with suppress(OSError):  # it is reported when the folder is checked
        files = list(files_below(top, outer))
    for folder in (file.parent for file in files if file.name == NAME and file.parent != top):
        if outer.excludes_file(folder / NAME) or any(map(folder.is_relative_to, found)):
            continue
        if _table(folder) and any(is_code(f) and f.is_relative_to(folder) for f in files):
            found.append(folder)
    return found


def _merged(stored: dict[str, Any], given: dict[str, Any]) -> CheckSettings:
    # A path on the command line starts at the working folder, which may be outside the project.
    here = glob.escape(os.getcwd())
    for name in given.keys() & {"exclude", "nvrtc"}:
        given = given | {name: [*given[name], *(os.path.join(here, p) for p in given[name])]}
    merged = stored | given
    for name in stored.keys() & given.keys() & ADDED_TO:
        merged[name] = [*stored[name], *given[name]]
    if "select" in given:  # asking for a rule by name overrules the project's ignoring it
        merged["ignore"] = given.get("ignore", ())
    if "flags" in stored.keys() - given.keys():
        merged["flags_folder"] = stored["root"]
    for name in stored.keys() & given.keys() & {*BY_KERNEL}:
        kept = {key: value for key, value in stored[name].items() if key not in given[name]}
        merged[name] = kept | given[name]
    return CheckSettings(**merged)


def _nearest(start: Path) -> dict[str, Any]:
    for folder in (start, *start.parents):
        if (stored := _table(folder)) or os.path.exists(folder / ".git"):
            return stored
    return {}


def _table(folder: Path) -> dict[str, Any]:
    """The settings in the folder's own pyproject.toml. Empty if there are none."""
    if not os.path.isfile(path := folder / NAME):
        return {}
    text = read_text(path, name := os.path.relpath(path), LARGEST_SOURCE)
    try:
        return _read(tomllib.loads(text), folder.resolve()) if "hazardbook" in text else {}
    except (tomllib.TOMLDecodeError, BadInput) as error:
        raise BadInput(f"{name}: {error}") from None


def _read(document: dict[str, Any], folder: Path) -> dict[str, Any]:
    match document:
        case {"tool": {"hazardbook": {"check": dict(table), **others}}} if not others:
            stored = {key.replace("-", "_"): _checked(key, value) for key, value in table.items()}
        case {"tool": {"hazardbook": _}}:
            raise BadInput("[tool.hazardbook] can hold one thing: [tool.hazardbook.check]")
        case _:
            return {}
    stored = with_launch_parsed(stored) | {"root": folder}
    stored["include"] = [folder / name for name in stored.get("include", [])]
    for name in stored.keys() & {"build", "baseline", "launches"}:
        stored[name] = paths.shown(folder / stored[name])
    CheckSettings(**stored)  # so that a complaint names this file
    return stored


def _checked(key: str, value: Any) -> Any:
    if key not in KINDS:
        raise BadInput(f"there is no setting {key!r}; the settings are {', '.join(KINDS)}")
    if key in LISTS and isinstance(value, str):
        return [value]
    like, types = KINDS[key]
    if type(value) not in types or (key in LISTS and {*map(type, value)} - {str}):
        raise BadInput(f"{key} must be {like}, not {value!r}")
    return value
