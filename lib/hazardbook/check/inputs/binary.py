"""A library, object, cubin or fatbin, through cuobjdump."""

import mmap
import re
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp

from hazardbook.check.inputs import machine_code
from hazardbook.check.inputs.reading import Reading
from hazardbook.check.inputs.source import (
    LARGEST_BINARY,
    LARGEST_PTX,
    MISSING,
    DeviceCode,
    Source,
    refuse_over,
)
from hazardbook.errors import BadInput, CouldNotCheck
from hazardbook.gpu import installed

MAGIC = (b"\x7fELF", b"!<arch>", b"\x50\xed\x55\xba")
LTO_MAGIC = b"\xedCN\x7f"
SECTION = re.compile(rb"\nFatbin (\w+) code:\n=+\n(?:\w[\w ]*(?:=.*)?\n)*")
MEMBER = re.compile(rb"\nmember .*:\n")  # of a static library
ENTRY = re.compile(rb"ENTRY[ \t]+(\S+)\n")
PTX_ENTRY = re.compile(rb"\.entry\s+([\w$%]+)")
ONLY_LTO = (
    "{} has code that is only LTO-IR, which cannot be read: check its compile_commands.json, "
    "or build it with code=compute_XX too"
)


def read(path: Path, name: str, reading: Reading) -> Source:
    """Each kernel through its PTX if it has any, unless machine code is asked for."""
    refuse_over(path.stat().st_size, LARGEST_BINARY, name)
    source, settings, in_ptx = Source(name, []), reading.settings, set[str]()
    with ThreadPoolExecutor(1) as beside:
        entries = beside.submit(_entries, path, name)
        with _cuobjdump(path, name, "-ptx") as dump:
            for kinds, modules in _members(dump):
                if kinds and kinds.isdisjoint({b"ptx", b"elf"}):
                    source.failure = BadInput(ONLY_LTO.format(name))
                for start, end in modules:
                    refuse_over(end - start, LARGEST_PTX, f"a module of PTX in {name}")
                    in_ptx |= _decoded(PTX_ENTRY.findall(text := dump[start:end]))
                    if not settings.machine_code:
                        source.modules.append(DeviceCode.stored(text, reading.scratch))
    wanted = entries.result()
    if settings.machine_code:
        source.unread = dict.fromkeys(in_ptx - wanted, "there is no machine code")
    else:
        wanted -= in_ptx
    if wanted:
        folder = Path(mkdtemp(dir=reading.scratch))
        with suppress(BadInput), _cuobjdump(path, name, "-xelf", "all", folder=folder):
            pass  # what it fails to extract is listed below
        try:
            machine_code.add(source, sorted(folder.glob("*.sm_*.cubin")), wanted, settings.arch)
        except BadInput as error:
            source.failure = BadInput(f"{name}: {error}")
        found = {symbol for module in source.modules for symbol in module.symbols}
        source.unread = (
            dict.fromkeys(wanted - found, "cuobjdump gives no code for it") | source.unread
        )
    return source


def _members(dump: mmap.mmap) -> Iterator[tuple[set[bytes], list[tuple[int, int]]]]:
    """For each object: the kinds of code that it has, and where its PTX is in the dump."""
    cuts = [0, *(member.start() for member in MEMBER.finditer(dump)), len(dump)]
    for start, end in pairwise(cuts):
        sections = list(SECTION.finditer(dump, start, end))
        ends = [*(section.start() for section in sections[1:]), end]
        spans = [(s.end(), e) for s, e in zip(sections, ends, strict=False) if s[1] == b"ptx"]
        yield {section[1] for section in sections}, spans


def _entries(path: Path, name: str) -> set[str]:
    with _cuobjdump(path, name, "-symbols") as dump:
        return _decoded(ENTRY.findall(dump))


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
        done = subprocess.run(command, cwd=folder, stdout=output, stderr=subprocess.PIPE)
        if done.returncode and b"does not contain device code" not in done.stderr:
            raise BadInput(f"{name} is damaged or cut short: cuobjdump cannot read it")
        refuse_over(output.tell(), LARGEST_BINARY, f"the PTX in {name}")
        with mmap.mmap(output.fileno(), 0, prot=mmap.PROT_READ) as dump:
            yield dump
