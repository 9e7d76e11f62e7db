"""Running a cell's function in the emulator. This happens in a worker that does nothing else."""

import os
import re
from pathlib import Path, PurePath

from hazardbook import cpu
from hazardbook.check.findings import Finding, grouped
from hazardbook.cpu.vetting import LaunchVetter
from hazardbook.errors import CouldNotCheck
from hazardbook.gpu.observing import Row
from hazardbook.lab.try_it import cell
from hazardbook.lab.try_it.cell import CellFunction
from hazardbook.lab.try_it.results import CellFinding, EmulatedRun

SAVED_AS = "try_it_cell.py"


def emulated_run(function: CellFunction, point: Row, folder: Path) -> EmulatedRun:
    """The cell is written to a file in `folder`, where the emulator can find a kernel's lines."""
    (file := folder / SAVED_AS).write_text(function.text, "utf-8")
    # Otherwise a library that the emulator does not adapt would launch on the real GPU, unchecked.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    options = {name: point[name] for name in cell.EMULATOR_OPTIONS if name in point}
    vetter = LaunchVetter()
    with (
        cell.capturing_output() as printed,
        cpu.emulate(**options, observers=[vetter]) as emulation,
    ):
        try:
            run = EmulatedRun(**function.call(point, str(file)))
        except cpu.LaunchFailed as failure:
            trapped = any(found.rule == "trap" for found in emulation.result.findings)
            run = EmulatedRun("fault" if trapped else "stalled", f"{failure}.")
        except CouldNotCheck as refusal:
            run = EmulatedRun("skipped", f"{refusal}".removesuffix(".") + ".")
        except Exception as error:
            said = f"{type(error).__name__}: {error}".partition("\n")[0]
            run = EmulatedRun("skipped", f"The code raised {said}", error=cell.explained(error))
        run.printed = printed()
    run.detail, run.error = _in_the_cell(run.detail), _in_the_cell(run.error)
    result = emulation.result
    run.findings = [_placed(group[0]) for group in grouped(result.findings)]
    run.danger, run.launches = vetter.danger(result.findings), vetter.launches()
    if run.outcome == "skipped" or result.failed or result.skipped:
        run.doubt = "the emulator could not run all of it"
    elif result.unjudged:
        gap = _in_the_cell(result.unjudged[0].reason)
        run.doubt = f"the emulator could not finish its checks ({gap})"
    return run


def _placed(found: Finding) -> CellFinding:
    file = PurePath(found.file).name
    place = _in_the_cell(f"{file}:{found.line}") if found.line else found.kernel
    message = _in_the_cell(f"{found.message} {found.effect}".strip())
    return CellFinding(found.severity, found.rule, place, found.code, message)


def _in_the_cell(text: str) -> str:
    """The text with the cell's lines in place of the temporary file's."""
    saved = rf"[^\s\"]*{re.escape(SAVED_AS)}"
    return re.sub(saved, cell.FILE, re.sub(rf"{saved}(?::(\d+)|\((\d+)\))", r"line \1\2", text))
