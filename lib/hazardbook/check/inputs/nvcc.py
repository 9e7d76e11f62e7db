"""CUDA source to PTX with nvcc, which understands host code too.

nvcc hands its steps to a shell, and quotes badly. So no text of the user's is in its command:
folders and macros go to the preprocessor in a response file, and the source is included by a stub.
"""

import os
import re
import shutil
import subprocess
import tempfile
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from hazardbook.check.cache import Cache
from hazardbook.check.inputs.flags import Flags
from hazardbook.errors import BadInput, CompileError
from hazardbook.gpu import installed

# The last two only admit more code, and clang admits it unasked.
USUAL = "-ptx", "-lineinfo", "-w", "--extended-lambda", "--expt-relaxed-constexpr"
ENVIRONMENT = "NVCC_CCBIN NVCC_PREPEND_FLAGS NVCC_APPEND_FLAGS CPATH CPLUS_INCLUDE_PATH"
STUB = "hazardbook.cu"


@dataclass(frozen=True)
class Nvcc:
    program: str
    archs: tuple[int, ...]
    identity: tuple[str | None, ...]  # all that the PTX depends on, besides the files and flags

    @classmethod
    def find(cls) -> "Nvcc | None":
        """The one on PATH comes first, since it is the one that builds the user's code."""
        if not (program := shutil.which("nvcc") or installed.utility("nvcc")):
            return None
        program = os.path.abspath(program)
        archs = sorted(map(int, re.findall(r"compute_(\d+)", _says(program, "--list-gpu-arch"))))
        versions = _says(program, "--version"), _says("gcc", "--version")
        if not (archs and (versions[1] or os.environ.get("NVCC_CCBIN"))):
            return None
        settings = map(os.environ.get, ENVIRONMENT.split())
        return cls(program, tuple(archs), (program, *versions, *settings))

    def ptx(self, path: Path, flags: Flags, arch: str, cache: Cache) -> bytes:
        flags = replace(flags, archs=())
        key = "nvcc", self.identity, USUAL, str(path.absolute()), flags, arch
        folders = [str(path.absolute().parent), *(folder for _, folder in flags.folders)]
        if kept := cache.recall(*key):
            files, state, packed = kept
            if state == _state(files, folders, cache):
                return zlib.decompress(packed)
        started = time.time()
        code, files = self._compile(path, flags, arch)
        with suppress(OSError):
            state = _state(files, folders, cache)
            if all(os.stat(file).st_mtime < started for file in files):  # none changed meanwhile
                cache.keep((files, state, zlib.compress(code, 1)), *key)
        return code

    def _compile(self, path: Path, flags: Flags, arch: str) -> tuple[bytes, list[str]]:
        """The PTX, and every file that went into it."""
        included = [*flags.headers, str(path.absolute())]
        if odd := next((name for name in included if re.search(r'["\r\n]', name)), None):
            raise BadInput(f"{odd!r} cannot be compiled: its path has a quote or a line break")
        for_host = [*(word for pair in flags.folders for word in pair), *flags.macros, *flags.host]
        for_host += ["-MD", "-MF", "read"]
        # nvcc refuses an option twice with two values, so the last one speaks.
        chosen = {option.partition("=")[0].lstrip("-"): option for option in flags.nvcc}
        command = [self.program, *USUAL, f"-arch={arch.replace('sm_', 'compute_')}"]
        command += [*chosen.values(), "-Xcompiler=@options", STUB, "-o", "code"]
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            stub = "".join(f'#include "{file}"\n' for file in included)
            (folder / STUB).write_bytes(os.fsencode(stub))
            options = "\n".join(re.sub(r"""[\s\\'"]""", r"\\\g<0>", word) for word in for_host)
            (folder / "options").write_bytes(os.fsencode(options))
            done = subprocess.run(
                command,
                cwd=folder,
                env=os.environ | {"TMPDIR": "."},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            if done.returncode:
                said = re.sub(rf"(?m)^.*\b{STUB}\b.*\n", "", os.fsdecode(done.stdout))
                raise CompileError(said.strip() or f"nvcc ended with status {done.returncode}")
            return (folder / "code").read_bytes(), _prerequisites((folder / "read").read_bytes())


def _says(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
    except OSError:
        return ""


def _prerequisites(rule: bytes) -> list[str]:
    """The files in a rule of make, after its target and the stub."""
    words = re.findall(r"(?:\\[ \t]|\S)+", os.fsdecode(rule).replace("\\\n", " "), re.ASCII)
    return [re.sub(r"\\([ \t#])|\$(\$)", r"\1\2", word) for word in words[2:]]


def _state(files: list[str], folders: list[str], cache: Cache) -> object:
    """The files' content, and which of their names each folder has: a new header can hide one."""
    names = {part for file in files for part in file.split("/")}
    listed = []
    for folder in folders:
        with suppress(OSError):
            listed.append((folder, names.intersection(os.listdir(folder))))
    return [cache.digest(file) for file in files], listed
