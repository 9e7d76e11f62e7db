"""Assembling the exported folder from the case's own files."""

import ast
import re
import shlex
from pathlib import Path

from hazardbook.errors import BadInput
from hazardbook.files import write_new
from hazardbook.lab.cases import SOURCE_SUFFIXES, Case
from hazardbook.lab.markup import templates
from hazardbook.lab.trials import arms
from hazardbook.reports.chapter import machines
from hazardbook.reports.exporting.trimming import imports, trim
from hazardbook.runs.execute import judge

PACKAGE = Path(__file__).parents[2]
SCRIPT = "run.py"
HARNESS = [
    Path(__file__).with_name(SCRIPT),
    *(PACKAGE / f"gpu/{name}.py" for name in ("observing", "rig", "compiler", "cache")),
]
TOOLKIT = ["cuda-bindings==12.*", "cuda-toolkit[cccl,cudart,nvcc,nvjitlink,nvrtc]==12.9.*"]
# What to install for a module, where that is not the module's own name.
PROVIDERS = {
    "cupy": ["cupy-cuda12x", *TOOLKIT],
    "cutlass_library": ["nvidia-cutlass==3.7.0.0"],
    "gpu4pyscf": ["cupy-cuda12x[ctk]", "gpu4pyscf-cuda12x"],
    "numba": ["numba-cuda[cu12]"],
}


def export(case: Case, folder: Path, results: Path) -> list[str]:
    """Return the names of the files that were written."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} is not an empty folder; nothing was written")
    files = code(case)
    data = {
        name: path.read_bytes()
        for name, path in case.files().items()
        if path.suffix not in SOURCE_SUFFIXES and any(path.name in text for text in files.values())
    }
    files["README.md"] = _summary(case, files, results)
    contents = data | {name: text.encode() for name, text in files.items()}
    write_new({folder / name: content for name, content in contents.items()})
    return sorted(contents)


def code(case: Case) -> dict[str, str]:
    """The script, and as much of the case and the rig as its arms reach."""
    declared = [trial for trial, _ in arms(case.trials)]
    if {trial.arm for trial in declared} != {"broken", "fixed"}:
        raise BadInput(
            f'{case.name}/trials.py needs a function under @rig.trial(arm="broken") and one under '
            'arm="fixed", and no other kind of arm'
        )
    own, harness = case.sources(), {path.name: path.read_text("utf-8") for path in HARNESS}
    if clashes := own.keys() & harness.keys():
        raise BadInput(f"the export has its own {min(clashes)}; rename the one in {case.kernels}")
    flat = {name: _with_flat_imports(text) for name, text in (own | harness).items()}
    roots = [str(trial.function) for trial in declared]
    try:
        files = trim(flat, SCRIPT, roots, case.notebook.read_text("utf-8", errors="replace"))
    except SyntaxError as error:
        raise BadInput(f"{case.name}/{error.filename}:{error.lineno}: {error.msg}") from None
    for name, module in _imports(files):
        if module.partition(".")[0] == "hazardbook":
            raise BadInput(f"{name} imports {module}, but an arm can use only hazardbook.gpu.rig")
    return files


def _with_flat_imports(text: str) -> str:
    text = re.sub(r"\bfrom hazardbook\.gpu import (?=rig$)", "import ", text, flags=re.MULTILINE)
    return re.sub(
        r"\bfrom hazardbook\.gpu\.(?=(rig|observing|compiler|cache) import)", "from ", text
    )


def _imports(files: dict[str, str]) -> list[tuple[str, str]]:
    python = {name: ast.parse(text) for name, text in files.items() if name.endswith(".py")}
    return [(name, module) for name, tree in python.items() for module in imports(tree)]


def _summary(case: Case, files: dict[str, str], results: Path) -> str:
    (chapter,) = judge([case], results)
    described = arms(case.trials)
    needs = {need for trial, _ in described for need in trial.needs}
    modules = sorted(need.removeprefix("module:") for need in needs if need.startswith("module:"))
    modules += sorted({module.partition(".")[0] for _, module in _imports(files)} & {*PROVIDERS})
    packages = {package for module in modules for package in PROVIDERS.get(module, [module])}
    packages |= {"nvidia-cuda-nvdisasm"} if "def sass(" in files["compiler.py"] else set()
    return templates.get_template("export.md").render(
        case=case.name,
        chapter=chapter,
        machines=machines([chapter]),
        arms=described,
        packages=shlex.join(sorted(packages)),
        faults="faults" in needs,
        kernels=[name for name in files if name not in (path.name for path in HARNESS)],
    )
