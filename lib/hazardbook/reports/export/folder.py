"""Writing the exported folder: the case's code, and a README that is the text for an issue."""

import shlex
from pathlib import Path

from hazardbook.errors import BadInput
from hazardbook.files import write_new
from hazardbook.lab import claims
from hazardbook.lab.cases import Case
from hazardbook.lab.references import OutsideFiles
from hazardbook.lab.trials import arms
from hazardbook.reports.export import sources
from hazardbook.reports.markup import templates
from hazardbook.reports.stored_verdicts import stored_verdicts
from hazardbook.runs.chapter import Chapter
from hazardbook.runs.notebooks import read
from hazardbook.starter import without_stand_in

TOOLKIT = ["cuda-bindings==12.*", "cuda-toolkit[cccl,cudart,nvcc,nvjitlink,nvrtc]==12.9.*"]
# What to install for a module, where that is not the module's own name.
PROVIDERS = {
    "cupy": ["cupy-cuda12x", *TOOLKIT],
    "cutlass_library": ["nvidia-cutlass==4.2.0.0"],
    "gpu4pyscf": ["cupy-cuda12x[ctk]", "gpu4pyscf-cuda12x"],
    "numba": ["numba-cuda[cu12]"],
}


def export(case: Case, folder: Path, results: Path) -> tuple[list[str], bool]:
    """Return the names of the files written, and whether the README describes the user's bug."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} is not an empty folder; nothing was written")
    outside = sources.outside_files(case, results)
    files = sources.code(case, outside)
    chapter = Chapter(case.notebook.stem, read(case.notebook))
    written = {"": "".join(chapter.prose[:1])}
    written |= {heading: chapter.section(heading) for heading in ("Limits", "Sources")}
    prose = {heading: without_stand_in(text) for heading, text in written.items()}
    verdicts = stored_verdicts([case], results)[case]
    readme = templates.get_template("export.md").render(
        case=case.name,
        prose=prose,
        is_described=prose == written,
        claims=verdicts,
        machines=claims.machines(verdicts),
        arms=arms(case.trials),
        packages=shlex.join(sorted(_packages(case, outside, files))),
        faults="faults" in _needs(case),
    )
    files["README.md"] = readme.encode()
    write_new({folder / name: content for name, content in files.items()})
    return sorted(files), prose == written


def _needs(case: Case) -> set[str]:
    return {need for trial, _ in arms(case.trials) for need in trial.needs}


def _packages(case: Case, outside: OutsideFiles, files: sources.Files) -> set[str]:
    """What pip must install for the arms to run."""
    imported = {module.partition(".")[0] for module, _ in sources.imports_of_arms(case, outside)}
    python = b"".join(content for name, content in files.items() if name.endswith(".py"))
    modules = {"cupy"} | {module for module in imported & {*PROVIDERS} if module.encode() in python}
    modules |= {need.removeprefix("module:") for need in _needs(case) if need.startswith("module:")}
    packages = {package for module in modules for package in PROVIDERS.get(module, [module])}
    if any(need.startswith("library:") for need in _needs(case)):
        packages.add("cupy-cuda12x[ctk]")  # with cuFFT, cuBLAS and the other libraries
        packages.remove("cupy-cuda12x")
    if b"nvdisasm" in python:
        packages.add("nvidia-cuda-nvdisasm")
    return packages
