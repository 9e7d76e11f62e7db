"""The part of an exported script that gets the kernel's PTX, and writes the sleeps into it."""

import os
import re
from pathlib import Path, PurePath
from typing import NamedTuple

from hazardbook.check import names, paths
from hazardbook.check.findings import Finding
from hazardbook.check.inputs.context import ReadContext
from hazardbook.check.inputs.discovery import FileFinder
from hazardbook.check.inputs.flags import Flags
from hazardbook.check.inputs.python.recipes import POINTER_TO_NAMED, naming
from hazardbook.check.inputs.source import target_of
from hazardbook.check.settings import CheckSettings
from hazardbook.cpu.emulation import CompiledKernel
from hazardbook.cpu.programs import ARCH, is_cuda
from hazardbook.gpu import compiler
from hazardbook.ir.instructions import own_place
from hazardbook.reproducers.commands import words_of
from hazardbook.shake.delays import before_accesses, only_kernel

MARK, PTX_FILE = "/* a sleep goes here */", "kernel.ptx"
BY_NVRTC = """
def compiled():
    nvrtc = cupy.cuda.nvrtc
    toolkit = filter(None, map(pathfinder.find_nvidia_header_directory, ["cccl", "cudart"]))
    program = nvrtc.createProgram(SOURCE, "launch.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*OPTIONS, ARCH, *(f"-I{folder}" for folder in toolkit)])
    except nvrtc.NVRTCError:
        sys.exit(nvrtc.getProgramLog(program))
    return nvrtc.getPTX(program).decode().rstrip("\\0")
"""
BY_NVCC = """
def compiled():
    (source := SCRATCH / "launch.cu").write_text(SOURCE)
    subprocess.run(["nvcc", "-ptx", ARCH, *OPTIONS, source, "-o", SCRATCH / "a.ptx"], check=True)
    return (SCRATCH / "a.ptx").read_text()
"""
AT_SOURCE_LINES = '''
def with_sleeps(ptx):
    """Puts SLEEP before each memory access that comes from one of the LINES."""
    files, lines, is_wanted = dict(re.findall(r'\\.file\\s+(\\d+)\\s+"([^"]*)"', ptx)), [], False
    for line in ptx.splitlines():
        if places := re.findall(r"(?:\\.loc|inlined_at)\\s+(\\d+) (\\d+)", line):
            is_wanted = any((Path(files[file]).name, int(n)) in LINES for file, n in places)
        elif is_wanted and re.match(r"\\s*(@\\S+ )?(ld|st|atom|red|cp|wmma)\\w*\\.(?!param)", line):
            lines.append(SLEEP)
        lines.append(line)
    return "\\n".join(lines)
'''
FROM_A_FILE = f'''
def compiled():
    return Path(__file__).with_name("{PTX_FILE}").read_text()
'''
AT_MARKS = f'''
def with_sleeps(ptx):
    return ptx.replace("{MARK}", SLEEP)
'''


class ScriptBuild(NamedTuple):
    """Python that defines `compiled()` and `with_sleeps(ptx)`, and what it needs."""

    constants: list[str]
    compiled: str
    with_sleeps: str
    needs: str  # in words
    files: dict[str, bytes]

    @property
    def reads_the_project(self) -> bool:
        return not self.files


def build_for(
    file: Path, settings: CheckSettings, name: str | None, kernel: CompiledKernel, finding: Finding
) -> ScriptBuild:
    """C++ is compiled by the script, so that a maintainer can edit it and try again."""
    if not is_cuda(file, settings):
        lines = [site.position for site in finding.sites]
        text = before_accesses(only_kernel(kernel.text, kernel.function.name), lines, MARK)
        text = re.sub(r"\n\s*\n", "\n", text)
        return ScriptBuild([], FROM_A_FILE, AT_MARKS, "CuPy", {PTX_FILE: text.encode()})
    whole = paths.resolved(file)
    inside = PurePath(paths.in_repository(str(whole)))
    inside = PurePath(whole.name) if inside.is_absolute() else inside
    top = whole.parents[len(inside.parts) - 1]
    command = FileFinder(settings).files(file)[0].command
    flags = (command.flags() if command else Flags()) + ReadContext(settings, Path()).flags
    is_instantiated = POINTER_TO_NAMED.format(0) in kernel.text
    appended = (
        naming([name]).replace(POINTER_TO_NAMED.format(0), "wanted")
        if name and is_instantiated
        else ""
    )
    absolute = ["-lineinfo", f"-I{top}", *words_of(flags)]
    options = [_relative(word, top) for word in absolute]
    source = f'#include "{inside}"\n{appended}'.strip()
    target = target_of(kernel.text.encode())
    by_nvrtc = _nvrtc_has(kernel, source, target, absolute)
    card = "{cupy.cuda.Device().compute_capability}" if target == ARCH else target[3:]
    places = (
        [p for p in s.places[:2] if p == own_place(s.places)] or s.places for s in finding.sites
    )
    source_lines = sorted({(PurePath(its[0].file).name, its[0].line) for its in places if its})
    has_a_standard = any(word.startswith("-std") for word in options)
    constants = [
        f"SOURCE = {source!r}",
        f"OPTIONS = {options + ['-std=c++17'] * (by_nvrtc and not has_a_standard)!r}",
        f'ARCH = {"f" * (target == ARCH)}"-arch=compute_{card}"',
        f"LINES = {source_lines!r}",
    ]
    if by_nvrtc:
        return ScriptBuild(constants, BY_NVRTC, AT_SOURCE_LINES, "CuPy 14 or later", {})
    return ScriptBuild(constants, BY_NVCC, AT_SOURCE_LINES, "CuPy and nvcc", {})


def _relative(word: str, top: Path) -> str:
    """The script is run in the project's top folder, on another machine."""
    return re.sub(
        rf"{re.escape(str(top))}(?:{os.sep}|$)", lambda m: "." * (m.end() == len(word)), word
    )


def _nvrtc_has(kernel: CompiledKernel, source: str, target: str, options: list[str]) -> bool:
    """Can NVRTC, which comes with CuPy, compile it? Most files with host code need nvcc."""
    try:
        text = compiler.compile_afresh(source, target, *options)
    except (compiler.BuildFailed, RuntimeError):
        return False
    return bool(re.search(entry_pattern(kernel), text))


def entry_pattern(kernel: CompiledKernel) -> str:
    """Finds the kernel's symbol in PTX. One that is private to its file starts with a hash."""
    symbol, word = kernel.function.name, names.unqualified(kernel.function.name)
    if names.is_private(symbol):
        hashes = r"\d+_(?:GLOBAL__N_|INTERNAL_)\w*?(?=\d+[A-Za-z_])"
        symbol = re.sub(hashes, "", symbol)
        return rf"\.entry (\w*{len(word)}{word}{re.escape(symbol.partition(word)[2])})\b"
    return rf"\.entry ({re.escape(symbol)})\b"
