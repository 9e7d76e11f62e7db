"""The code of an export: `run.py`, and the case's kernels, headers and data that it needs.

Usually all of it lies in one folder. If the case uses files outside its own folder, the export
repeats the layout around them, so that every relative path in the case still leads to its file.
"""

import ast
import os
import re
from collections.abc import Iterator
from importlib.util import decode_source
from pathlib import Path

from hazardbook.errors import BadInput
from hazardbook.lab import dependencies, references
from hazardbook.lab.cases import SOURCE_SUFFIXES, Case
from hazardbook.lab.references import OutsideFiles
from hazardbook.lab.trials import arms, declared
from hazardbook.records import store
from hazardbook.reports.export import script
from hazardbook.reports.export.mentions import mentioned_files
from hazardbook.reports.export.merging import CannotMerge

RIG_HEADER = dependencies.PACKAGE / "gpu/rig.cuh"
FLAT_IMPORTS = {
    rb"\bfrom\s+hazardbook\.gpu\s+import[\s(]+(rig(?:\s+as\s+\w+)?)\b(?:,?\s*\))?": rb"import \1",
    rb"\bhazardbook\.gpu\.(?=rig\b)": b"",
}
Files = dict[str, bytes]


def outside_files(case: Case, results: Path) -> OutsideFiles:
    """What the case's sources refer to outside its folder, and what its sweeps have used there."""
    records = store.load(results, case.name, case.shipped_records).values()
    experiments = [each for record in records for each in record.values()]

    def paths(names: set[str]) -> set[Path]:
        found = (dependencies.path_of(name, case.root) for name in names)
        return {path for path in found if path and _is_source(path)}

    # A file that only an earlier trial used is taken just if today's sources still refer to it.
    today = case.source_hash()
    current = {name for e in experiments if e.source_hash == today for name in e.inputs.files}
    earlier = {name for each in experiments for name in each.inputs.files}
    used = paths(current | references.recall_used(case))
    return references.outside_files(case, used, hints=paths(earlier))


def code(case: Case, outside: OutsideFiles) -> Files:
    """The content of each file, by its path in the export."""
    _require_exportable(case, outside)
    layout = _ExportLayout(case, outside)
    rig = script.rig_sources([*map(layout.place, outside.include_folders)])
    try:
        theirs, ours = _merged(case, outside, layout, rig)
    except CannotMerge:
        theirs, ours = _whole(case, outside, layout, rig)
    if clashes := theirs.keys() & {*ours, "README.md"}:
        raise BadInput(
            f"the export has its own {min(clashes)}; rename the case's file of that name"
        )
    return theirs | ours


def _merged(
    case: Case, outside: OutsideFiles, layout: "_ExportLayout", rig: dict[str, str]
) -> tuple[Files, Files]:
    """The case's files and ours, where one script holds all the Python that the arms reach."""
    paths = {*case.files().values(), *outside.files}
    python = {path for path in paths if path.suffix == ".py"}
    modules = {
        path.stem: path
        for folder in (*outside.import_folders, case.kernels)
        for path in python
        if path.parent == folder
    }
    if script.RUNNER in modules:
        raise CannotMerge("a helper has the script's name")
    statements = script.merged_statements(
        [trial for trial, _ in declared(case.trials)],
        sources=rig | {name: decode_source(path.read_bytes()) for name, path in modules.items()},
        own={"hazardbook"}.union(*(Path(layout.place(p)).with_suffix("").parts for p in python)),
    )
    needed = mentioned_files(statements, {*paths, RIG_HEADER})
    if needed & python:
        raise CannotMerge("the arms use a Python file by its name")
    theirs = {layout.place(path): path.read_bytes() for path in needed - {RIG_HEADER}}
    places = {name: layout.place(path) for name, path in modules.items()}
    ours = {"run.py": script.merged_script(statements, places).encode()}
    if RIG_HEADER in needed:
        ours["rig.cuh"] = RIG_HEADER.read_bytes()
    home = layout.place(case.kernels)
    if home != "." and not any(name.startswith(f"{home}/") for name in theirs):
        ours[f"{home}/.keep"] = b""  # a path such as HERE / "../include" goes through this folder
    return theirs, ours


def _whole(
    case: Case, outside: OutsideFiles, layout: "_ExportLayout", rig: dict[str, str]
) -> tuple[Files, Files]:
    """The case's files and ours, where the script imports the case's Python files as they are."""
    sources = case.sources().values()
    paths = [
        path
        for path in case.files().values()
        if path.suffix in SOURCE_SUFFIXES or any(path.name in text for text in sources)
    ]
    theirs = {layout.place(path): path.read_bytes() for path in (*paths, *outside.files)}
    for name in (name for name in theirs if name.endswith(".py")):
        for pattern, flat in FLAT_IMPORTS.items():
            theirs[name] = re.sub(pattern, flat, theirs[name])
    folders = [layout.place(folder) for folder in (case.kernels, *outside.import_folders)]
    run = script.importing_script(
        [trial for trial, _ in arms(case.trials)], [each for each in folders if each != "."]
    )
    ours = {"run.py": run.encode(), "rig.py": script.rig_module(rig).encode()}
    return theirs, ours | {"rig.cuh": RIG_HEADER.read_bytes()}


def imports_of_arms(case: Case, outside: OutsideFiles) -> Iterator[tuple[str, str]]:
    """Each module that an arm may import, with the name of the file that imports it."""
    trees = {}
    for path in (*case.files().values(), *outside.files):
        if path.suffix == ".py":
            try:
                trees[str(path)] = ast.parse(path.read_bytes())
            except SyntaxError as error:
                where = f"{path.parent.name}/{path.name}:{error.lineno}"
                raise BadInput(f"{where}: {error.msg}") from None
    names = [str(trial.function) for trial, _ in arms(case.trials)]
    for file, node in references.reached(trees, names):
        yield from ((module, Path(file).name) for module in references.imports(node))


def _is_source(path: Path) -> bool:
    return path.suffix in SOURCE_SUFFIXES and path.is_file()


def _require_exportable(case: Case, outside: OutsideFiles) -> None:
    if {trial.arm for trial, _ in arms(case.trials)} != {"broken", "fixed"}:
        raise BadInput(
            f'{case.name}/trials.py needs a function under @rig.trial(arm="broken") and one under '
            'arm="fixed", and no other kind of arm'
        )
    for module, file in imports_of_arms(case, outside):
        if re.match(r"hazardbook\b(?!\.gpu\.rig\b)", module):
            raise BadInput(f"{file} imports {module}, but an arm can use only hazardbook.gpu.rig")


class _ExportLayout:
    """Where each file goes. Those from far away on this machine go under `external/`."""

    def __init__(self, case: Case, outside: OutsideFiles) -> None:
        folders = {path.parent for path in outside.files}
        folders |= {*outside.include_folders, *outside.import_folders}
        near = {folder for folder in folders if dependencies.is_near(folder, case.root)}
        stays_inside = all(folder.is_relative_to(case.kernels) for folder in folders)
        self._root = case.root
        self._top = case.kernels if stays_inside else os.path.commonpath([case.root, *near])
        self._external = os.path.commonpath(folders - near or ["/"])

    def place(self, path: Path) -> str:
        if dependencies.is_near(path, self._root):
            return os.path.relpath(path, self._top)
        return os.path.normpath(f"external/{os.path.relpath(path, self._external)}")
