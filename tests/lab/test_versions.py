"""A change to the code that measures needs a decision: are the stored records still good?

If a trial could now give other rows, raise the part's number in `lib/hazardbook/lab/versions.py`.
Whether or not you do, run this file as a script, which notes today's code as decided:

    python tests/lab/test_versions.py
"""

import ast
import hashlib
import importlib
import inspect
import json
import re
from functools import cache
from pathlib import Path

import pytest

from hazardbook.lab import references, versions
from hazardbook.lab.dependencies import PACKAGE

DECIDED = Path(__file__).with_name("measuring_code.json")
GPU = PACKAGE / "gpu"
RECORDER = PACKAGE / "streams/capture/recorder"  # C and PTX, which native.py builds
BASIC_PARTS = {
    "compiler": {GPU / "compiler.py"},
    "rig": {GPU / "rig.py", GPU / "rig.cuh", GPU / "observing.py"},
}


def files_of(part):
    """An instrument's modules, found by following its imports, and the CUDA files they name."""
    if part in BASIC_PARTS:
        return BASIC_PARTS[part]
    package, names = versions.INSTRUMENTS[part]
    module = importlib.import_module(f"hazardbook.{package}")
    files = [*{Path(inspect.getfile(inspect.unwrap(getattr(module, name)))) for name in names}]
    for file in files:
        files += [each for each in imported_by(file) if each not in files]
    text = "".join(map(Path.read_text, files))
    cuda = PACKAGE.glob(f"{package}/**/*.cu*")
    files += RECORDER.iterdir() if RECORDER.with_name("native.py") in files else []
    return {*files, *(p for p in cuda if p.name in text or p.with_suffix(".py") in files)}


@cache
def imported_by(file):
    names = {name for node in ast.walk(references.parse(file)) for name in references.imports(node)}
    found = set()
    for path in (PACKAGE.parent / name.replace(".", "/") for name in names):
        homes = (f"{each}{end}" for each in (path, path.parent) for end in (".py", "/__init__.py"))
        found.add(next(filter(Path.exists, map(Path, homes)), PACKAGE / "errors.py"))
    return {path for path in found if path.parent != GPU and path.name != "errors.py"}


def without_prose(node):
    """A syntax tree without its docstrings, as lists that are the same in each Python version."""
    if isinstance(node, list):
        return [kept for kept in map(without_prose, node) if kept]
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return None
    if isinstance(node, ast.Constant):  # some versions put empty strings in an f-string
        return node.value != "" and ascii(without_cuda_comments(node.value))
    if isinstance(node, ast.AST):
        fields = ((name, without_prose(value)) for name, value in ast.iter_fields(node))
        return [type(node).__name__, [field for field in fields if field[1]]]
    return node


def without_cuda_comments(text):
    if isinstance(text, str) and re.search("__global__|__device__", text):
        return re.sub(r"//.*|(?s:/\*.*?\*/)", "", text).split()
    return text


@cache
def essence(path):
    is_python = path.suffix == ".py"
    text = path.read_text()
    if path.parent == RECORDER:
        return ascii(re.sub(r"//.*", "", text).split())
    return ascii(without_prose(ast.parse(text)) if is_python else without_cuda_comments(text))


def fingerprint(files):
    return hashlib.sha256("".join(sorted(map(essence, files))).encode()).hexdigest()[:16]


def test_each_change_to_the_code_that_measures_has_been_decided():
    decided = json.loads(DECIDED.read_text())
    changed = [p for p in versions.VERSIONS if decided.get(p) != fingerprint(files_of(p))]
    assert not changed, f"The code of {', '.join(changed)} has changed. {__doc__}"


def test_every_part_has_a_version_and_its_cuda_files_count():
    assert versions.VERSIONS.keys() == {*BASIC_PARTS, *versions.INSTRUMENTS}
    counted = {path for part in versions.VERSIONS for path in files_of(part)}
    for package in {"gpu", *(entry.package for entry in versions.INSTRUMENTS.values())}:
        assert set(PACKAGE.glob(f"{package}/**/*.cu*")) <= counted


@pytest.mark.parametrize(
    ("name", "old", "new", "same"),
    [
        ("rig.py", '"""The median and', '"""In other words, the median and', True),
        ("rig.py", "  # the host queues", "  # because the host queues", True),
        ("rig.py", "// A host that", "// A computer that", True),
        ("rig.cuh", "// For a deadline", "// Meant for a deadline", True),
        ("rig.py", "repeats: int = 21", "repeats: int = 22", False),
        ("rig.py", "__nanosleep(200)", "__nanosleep(300)", False),
        ("rig.cuh", "1'000'000", "2'000'000", False),
    ],
)
def test_only_code_counts_as_a_change(tmp_path, name, old, new, same):
    text = (GPU / name).read_text()
    assert old in text
    (tmp_path / name).write_text(text.replace(old, new))
    assert (fingerprint([tmp_path / name]) == fingerprint([GPU / name])) == same


if __name__ == "__main__":
    today = {part: fingerprint(files_of(part)) for part in versions.VERSIONS}
    DECIDED.write_text(json.dumps(today, indent=1) + "\n")
