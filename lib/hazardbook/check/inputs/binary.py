"""Reading a library, an object, a cubin or a fatbin, with cuobjdump."""

import mmap
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp

from hazardbook.check.inputs import machine_code
from hazardbook.check.inputs.context import ReadContext
from hazardbook.check.inputs.machine_code import ArchsBySymbol
from hazardbook.check.inputs.source import (
    LARGEST_BINARY,
    LARGEST_PTX,
    MISSING,
    DeviceCode,
    Source,
    refuse_over,
    target_of,
)
from hazardbook.errors import BadInput, CouldNotCheck
from hazardbook.gpu import installed

MAGIC = (b"\x7fELF", b"!<arch>", b"\x50\xed\x55\xba")
LTO_MAGIC = b"\xedCN\x7f"
SECTION = re.compile(rb"\nFatbin (\w+) code:\n=+\n(?:\w[\w ]*(?:=.*)?\n)*")
MEMBER = re.compile(rb"\nmember .*:\n")  # of a static library
# The f of an architecture such as sm_100f is left off, as it is in the names of extracted cubins.
ARCH_OR_ENTRY = re.compile(rb"\narch = (sm_\d+a?)|ENTRY[ \t]+(\S+)(?=\n)")
PTX_ENTRY = re.compile(rb"\.entry\s+([\w$%]+)")
ONLY_LTO = (
    "{} has code that is only LTO-IR, which cannot be read: check its compile_commands.json, "
    "or build it with code=compute_XX too"
)
# cuobjdump takes and frees large buffers for each module, and fresh pages are most of its time.
REUSE_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**30)}
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
Span = tuple[int, int]  # the start and the end of a part of cuobjdump's output


def read(path: Path, name: str, context: ReadContext) -> Source:
    """Its PTX, and the machine code of each build that has no PTX of its own."""
    refuse_over(path.stat().st_size, LARGEST_BINARY, name)
    source, settings = Source(name, []), context.settings
    in_ptx: ArchsBySymbol = defaultdict(set)
    with_ptx = []
    # One call gives both, since most of its time goes on unpacking all of the file's code.
    with _cuobjdump(path, name, "-ptx", "-symbols") as dump:
        for kinds, modules in _members(dump):
            if kinds and kinds.isdisjoint({b"ptx", b"elf"}):
                source.fail(BadInput(ONLY_LTO.format(name)), "LTO-IR")
            with_ptx += modules
            for start, end in modules:
                refuse_over(end - start, LARGEST_PTX, f"a module of PTX in {name}")
                arch = target_of(text := dump[start:end]).removesuffix("f")
                for symbol in _decoded(PTX_ENTRY.findall(text)):
                    in_ptx[symbol].add(arch)
                if not settings.machine_code:
                    source.modules.append(DeviceCode.stored(text, context.scratch))
        builds = _machine_code_builds(path, name, dump, with_ptx)
    if settings.machine_code:
        source.unread = dict.fromkeys(in_ptx.keys() - builds.keys(), "there is no machine code")
        in_ptx.clear()
    if wanted := machine_code.choose_builds(source, builds, in_ptx, settings):
        folder = Path(mkdtemp(dir=context.scratch))
        with suppress(BadInput), _cuobjdump(path, name, "-xelf", "all", folder=folder):
            pass  # what it fails to extract is listed below
        try:
            machine_code.add(source, sorted(folder.glob("*.sm_*.cubin")), wanted)
        except BadInput as error:
            source.fail(BadInput(f"{name}: {error}"))
        found = {(symbol, module.arch) for module in source.modules for symbol in module.symbols}
        for symbol, archs in wanted.items():
            if lost := [arch for arch in archs if (symbol, arch) not in found]:
                source.unread[symbol] = f"cuobjdump gives no code for it for {min(lost)}"
    return source


def _members(dump: mmap.mmap) -> Iterator[tuple[set[bytes], list[Span]]]:
    """For each object: the kinds of code that it has, and where its PTX is in the dump."""
    cuts = [0, *(member.start() for member in MEMBER.finditer(dump)), len(dump)]
    for start, end in pairwise(cuts):
        sections = list(SECTION.finditer(dump, start, end))
        ends = [*(section.start() for section in sections[1:]), end]
        spans = [(s.end(), e) for s, e in zip(sections, ends, strict=False) if s[1] == b"ptx"]
        yield {section[1] for section in sections}, spans


def _machine_code_builds(
    path: Path, name: str, dump: mmap.mmap, with_ptx: list[Span]
) -> ArchsBySymbol:
    """From the lists of symbols, which lie between the dump's modules of PTX."""
    builds: ArchsBySymbol = defaultdict(set)
    arch = ""
    for (_, start), (end, _) in pairwise([(0, 0), *with_ptx, (len(dump), len(dump))]):
        for heading, symbol in ARCH_OR_ENTRY.findall(dump, start, end):
            if heading:
                arch = heading.decode()
            else:
                arch = arch or _arch_of_cubin(path, name)
                builds[symbol.decode(errors="replace")].add(arch)
    return builds


def _arch_of_cubin(path: Path, name: str) -> str:
    """A cubin that is not inside a fatbin has no heading in cuobjdump's list of symbols."""
    with _cuobjdump(path, name, "-lelf") as dump:
        if archs := re.findall(rb"\.(sm_\d+a?)f?\.cubin\n", dump):
            return str(archs[0].decode())
    raise BadInput(f"{name} is damaged: cuobjdump does not say which architecture it is for")


def _decoded(symbols: list[bytes]) -> set[str]:
    return {symbol.decode(errors="replace") for symbol in symbols}


@contextmanager
def _cuobjdump(
    path: Path, name: str, *options: str, folder: Path | None = None
) -> Iterator[mmap.mmap]:
    if not (program := installed.utility("cuobjdump")):
        raise CouldNotCheck(MISSING.format("cuobjdump"))
    with TemporaryFile(buffering=0) as output:
        output.write(b"\n")  # an empty file cannot be mapped
        command = [program, *options, str(path.resolve())]
        done = subprocess.run(
            command,
            cwd=folder,
            env=REUSE_MEMORY | HUGE_PAGES | os.environ,
            stdout=output,
            stderr=subprocess.PIPE,
        )
        if done.returncode and b"does not contain device code" not in done.stderr:
            raise BadInput(f"{name} is damaged or cut short: cuobjdump cannot read it")
        refuse_over(output.tell(), LARGEST_BINARY, f"the PTX in {name}")
        with mmap.mmap(output.fileno(), 0, prot=mmap.PROT_READ) as dump:
            yield dump
