"""CUDA source to PTX with nvcc, which understands host code too.

A file is preprocessed first, and the result is compiled. The PTX is cached under that result, so
it is exactly as fresh as what the preprocessor really found.

nvcc hands its steps to a shell, and quotes badly. So no text of the user's is in its command:
folders and macros go to the preprocessor in a response file, and the source is included by a stub.
"""

import functools
import os
import re
import shutil
import subprocess
import time
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import IO

from hazardbook import gpu
from hazardbook.check.cache import CheckCache, own_code
from hazardbook.check.inputs.compiler_options import ENVIRONMENT
from hazardbook.check.inputs.dependencies import FileSystemView
from hazardbook.check.inputs.flags import Flags
from hazardbook.check.inputs.preprocessed import Preprocessed, summarise
from hazardbook.errors import BadInput, CompileError
from hazardbook.gpu import installed
from hazardbook.gpu.targets import number

# The last two only admit more code, and clang admits it unasked.
USUAL = "-lineinfo", "-w", "--extended-lambda", "--expt-relaxed-constexpr"
STUB, PREPROCESSED = "hazardbook.cu", "hazardbook.cup"
HOST = "host"  # stands for an architecture, to preprocess a file as its host compiler does
# Where in a macro each token came from is only for messages, and takes a quarter of gcc's time.
UNTRACKED_MACROS = "-ftrack-macro-expansion=0"
RIG_HEADERS = str(Path(gpu.__file__).parent)  # the kernels of a chapter include rig.cuh
# What the host compiler's -v prints: its search path, and then its own settings.
SEARCH_PATH = re.compile(r"(?s)\A(.*)End of search list\.\n")
SEARCHED = re.compile(r'(?m)^ (/.*)$|^ignoring \w+ directory "(.*)"$')
HOST_SETTINGS = re.compile(
    r"(?m)^([A-Z_]+=|Using built-in specs|Target:|Configured with:|Thread model:|Supported LTO"
    r"|gcc version| \S*cc1plus ).*\n"
)


@dataclass(frozen=True)
class Nvcc:
    """An installed nvcc."""

    program: str
    archs: tuple[int, ...]
    identity: tuple[str | None, ...]  # all that the PTX depends on, besides the files and flags
    has_gcc: bool = False  # as its host compiler

    @classmethod
    def find(cls) -> "Nvcc | None":
        """The one on PATH comes first, since it is the one that builds the user's code."""
        if not (program := shutil.which("nvcc") or installed.utility("nvcc")):
            return None
        program, host = os.path.abspath(program), os.environ.get("NVCC_CCBIN")
        archs = sorted(map(int, re.findall(r"compute_(\d+)", _says(program, "--list-gpu-arch"))))
        versions = _says(program, "--version"), _says(host or "gcc", "--version")
        if not (archs and (versions[1] or host)):
            return None
        identity = program, host, *versions, *map(os.environ.get, ENVIRONMENT)
        return cls(program, tuple(archs), identity, "Free Software Foundation" in versions[1])


class NvccFile:
    """One file with its flags, which nvcc can preprocess and compile for any architecture."""

    def __init__(
        self,
        nvcc: Nvcc,
        path: Path,
        flags: Flags,
        cache: CheckCache,
        view: FileSystemView,
        scratch: Path,
    ) -> None:
        self.archs, self._nvcc, self._path = nvcc.archs, nvcc, path.absolute()
        self._flags, self._cache, self._view, self._scratch = flags, cache, view, scratch
        self._key = (
            "preprocessed",
            own_code(),
            nvcc.identity,
            str(self._path),
            replace(flags, archs=()),
        )
        self._started, self._folders = time.time(), dict[str, Path]()
        self._preprocessed: dict[str, Preprocessed] = {}
        self._files, self._search_path = set[str](), set[str]()
        self._can_be_kept = True
        if (kept := cache.recall(*self._key)) and view.are_unchanged(kept[0]):
            dependencies, self._search_path, self._preprocessed = kept
            self._files = set(dependencies.files)

    def preprocess(self, arch: str) -> Preprocessed:
        if arch not in self._preprocessed:
            self._run_preprocessor(arch)
        return self._preprocessed[arch]

    def ptx(self, arch: str) -> bytes:
        if error := self.preprocess(arch).error:
            raise CompileError(error)
        if (made := self._cache.recall(*self._ptx_key(arch))) is None:
            if arch not in self._folders:
                self._run_preprocessor(arch)
            made = self._compile(arch)
            self._cache.keep(made, *self._ptx_key(arch))
        if isinstance(made, str):
            raise CompileError(made)
        return zlib.decompress(made)

    def remember(self) -> None:
        """Caches what was preprocessed, so that the next run need not preprocess it."""
        if self._folders and self._can_be_kept and self._cache.enabled:
            names = *self._flags.macros, *self._flags.macro_headers, *self._flags.headers
            if found := self._view.dependencies(
                self._files, self._search_path, names, self._started
            ):
                self._cache.keep((found, self._search_path, self._preprocessed), *self._key)

    def _ptx_key(self, arch: str) -> tuple[object, ...]:
        options = USUAL, self._flags.nvcc, self._flags.host, arch
        return "ptx", self._nvcc.identity, options, self._preprocessed[arch].digest

    def _run_preprocessor(self, arch: str) -> None:
        flags, folder = self._flags, Path(mkdtemp(dir=self._scratch))
        included = [*flags.headers, str(self._path)]
        if odd := next((name for name in included if re.search(r'["\r\n]', name)), None):
            raise BadInput(f"{odd!r} cannot be compiled: its path has a quote or a line break")
        (folder / STUB).write_bytes(os.fsencode("".join(f'#include "{f}"\n' for f in included)))
        words = [word for pair in (*flags.folders, ("-idirafter", RIG_HEADERS)) for word in pair]
        if arch == HOST:
            words += ["-U__CUDA_ARCH__"]
        elif number(arch) not in self.archs:
            words += ["-U__CUDA_ARCH__", f"-D__CUDA_ARCH__={number(arch)}0"]
        elif not arch[-1].isdigit():
            words += _feature_macros(self._nvcc.program, arch)
        words += [*flags.macros, *(word for h in flags.macro_headers for word in ("-imacros", h))]
        words += ["-v", "-MD", "-MF", "read"]
        words += [UNTRACKED_MACROS] * self._nvcc.has_gcc
        options = "\n".join(re.sub(r"""[\s\\'"]""", r"\\\g<0>", word) for word in words)
        (folder / "options").write_bytes(os.fsencode(options))
        with (folder / PREPROCESSED).open("wb") as output:
            done = self._run(arch, folder, "-E", "-Xcompiler=@options", STUB, output=output)
        said = os.fsdecode(done.stderr)
        if (searched := SEARCH_PATH.match(said)) and (folder / "read").exists():
            self._search_path |= {a or b for a, b in SEARCHED.findall(searched[1])}
            self._files |= set(_prerequisites((folder / "read").read_bytes()))
        else:
            self._can_be_kept = False
        error = _complaint(SEARCH_PATH.sub("", said), done.returncode) if done.returncode else ""
        self._can_be_kept &= not error or "#error" in error
        summary = summarise(
            (folder / PREPROCESSED).read_bytes(), self._path, STUB, flags.macros, error
        )
        self._folders[arch], self._preprocessed[arch] = folder, summary

    def _compile(self, arch: str) -> bytes | str:
        """The compressed PTX, or the errors in the source."""
        done = self._run(arch, self._folders[arch], "-ptx", PREPROCESSED, "-o", "code")
        if not done.returncode:
            return zlib.compress((self._folders[arch] / "code").read_bytes(), 1)
        said = os.fsdecode(done.stdout + done.stderr)
        if "detected in the compilation of" not in said:  # it may have been killed, so ask again
            raise CompileError(_complaint(said, done.returncode))
        return _complaint(said, done.returncode)

    def _run(
        self, arch: str, folder: Path, *arguments: str, output: IO[bytes] | int = subprocess.PIPE
    ) -> subprocess.CompletedProcess[bytes]:
        """An architecture that this nvcc does not know is compiled for the nearest that it does."""
        if arch == HOST:
            arch = f"sm_{self.archs[0]}"
        elif number(arch) not in self.archs:
            arch = f"sm_{min(self.archs, key=lambda known: abs(known - number(arch)))}"
        # nvcc refuses an option twice with two values, so the last one counts.
        chosen = {option.partition("=")[0].lstrip("-"): option for option in self._flags.nvcc}
        command = [self._nvcc.program, *USUAL, f"-arch={arch.replace('sm_', 'compute_')}"]
        command += [*chosen.values(), *(f"-Xcompiler={each}" for each in self._flags.host)]
        env = os.environ | {"TMPDIR": ".", "LC_ALL": "C"}
        return subprocess.run(
            [*command, *arguments],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
        )


@functools.cache
def _feature_macros(program: str, arch: str) -> list[str]:
    """nvcc defines these when it compiles for an architecture such as sm_90a, but not under -E."""
    command = [program, "--dryrun", "-ptx", f"-arch={arch.replace('sm_', 'compute_')}", STUB]
    steps = subprocess.run(command, capture_output=True, text=True, errors="replace")
    return re.findall(r"-D__CUDA_ARCH_[A-Z][\w=]*", steps.stderr)


def _says(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
    except OSError:
        return ""


def _complaint(said: str, status: int) -> str:
    """Without the lines that are about the stub, or about the host compiler's settings."""
    said = re.sub(rf"(?m)^.*\b{STUB}p?\b.*\n", "", HOST_SETTINGS.sub("", said))
    return said.strip() or f"nvcc ended with status {status}"


def _prerequisites(rule: bytes) -> list[str]:
    """The files in a rule of make, after its target and the stub."""
    words = re.findall(r"(?:\\[ \t]|\S)+", os.fsdecode(rule).replace("\\\n", " "), re.ASCII)
    return [re.sub(r"\\([ \t#])|\$(\$)", r"\1\2", word) for word in words[2:]]
