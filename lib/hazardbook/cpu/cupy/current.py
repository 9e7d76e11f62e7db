"""The emulation that CuPy's stand-in works on, and refusing what that cannot do."""

from pathlib import Path

from hazardbook.check import paths
from hazardbook.check.inputs.python.literals import callers
from hazardbook.cpu.emulation import Emulation
from hazardbook.errors import CouldNotCheck

emulations: list[Emulation] = []  # those that are open, the innermost last


def emulation() -> Emulation:
    if not emulations:
        raise CouldNotCheck("this CuPy was imported inside cpu.emulate(), and works only there")
    return emulations[-1]


def refusal(reason: str) -> CouldNotCheck:
    """An error to raise, which names the program's line. The result has it even if it is caught."""
    file, line = next(iter(callers()), ("cupy", 0))
    file = paths.shown(Path(file))
    return emulation().refuse(f"{file}:{line}: {reason}", file)


def unsupported(name: str) -> CouldNotCheck:
    return refusal(f"{name} cannot be run on the CPU")
