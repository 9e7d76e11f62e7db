"""What `hazardbook run` does with a kernel file, and with a Python script."""

import os
from collections.abc import Sequence
from pathlib import Path

from hazardbook.cpu.adapters import adapted
from hazardbook.cpu.buffers import GIB, LARGEST_SAVED, RequestedBuffer
from hazardbook.cpu.emulation import Emulation, LaunchFailed
from hazardbook.cpu.parameters import KernelCall
from hazardbook.cpu.requested import RequestedLaunch
from hazardbook.errors import BadInput
from hazardbook.scripts import PythonScript


def run_and_save(requested: RequestedLaunch, saves: dict[Path, str]) -> None:
    """Make the launch, and save buffers that are named. The findings are the emulation's."""
    call = requested.call
    by_name = {name: requested.buffer_at(address) for name, address in call.addresses.items()}
    saved = {file: _to_save(name, by_name, call) for file, name in saves.items()}
    try:
        requested.run()
    except LaunchFailed:
        if saved:
            call.emulation.notice("nothing was saved")
        return
    for file, buffer in saved.items():
        buffer.save(file)


def files_to_save(asked: Sequence[str], overwrite: bool) -> dict[Path, str]:
    """Each file, and what to save in it. They are checked first, since the launch may take long."""
    saves: dict[Path, str] = {}
    for text in asked:
        name, _, file = text.partition("=")
        if not (name and file.endswith(".npy")):
            raise BadInput(f"for --save, expected out=FILE.npy or 2=FILE.npy, not {text!r}")
        path = Path(os.path.realpath(file))
        if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
            raise BadInput(f"--save needs a file in a folder that can be written, not {file}")
        if path in saves:
            raise BadInput(f"--save names {file} twice")
        if path.exists() and not overwrite:
            raise BadInput(f"{file} exists already. To replace it, pass --overwrite")
        saves[path] = name
    return saves


def _to_save(name: str, buffers: dict[str, RequestedBuffer], call: KernelCall) -> RequestedBuffer:
    positions = {str(n + 1): call.name_of(n) for n in range(len(call.parameters))}
    if not (buffer := buffers.get(positions.get(name, name))):
        raise BadInput(call.misfit(f"--save needs the name or position of a buffer, not {name}"))
    if buffer.argument.size > LARGEST_SAVED:
        raise BadInput(f"{name} is too large to save: the limit is {LARGEST_SAVED // GIB} GiB")
    return buffer


def run_script(emulation: Emulation, file: str, arguments: Sequence[str]) -> str | None:
    """Run a script on the emulation. Returns the problem, if it failed or launched nothing."""
    script = PythonScript(file, arguments)
    with adapted(emulation):
        problem = script.run()
    return problem or (None if emulation.launches else "the script launched no kernel")
