"""Reading CUDA source: choosing its compiler and its flags."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory

from hazardbook.check.findings import FailedFile
from hazardbook.check.inputs import architectures
from hazardbook.check.inputs.context import ReadContext
from hazardbook.check.inputs.discovery import InputFile
from hazardbook.check.inputs.flags import Flags
from hazardbook.check.inputs.host.reading import read_launches_in
from hazardbook.check.inputs.nvcc import NvccFile
from hazardbook.check.inputs.nvrtc import NvrtcFile
from hazardbook.check.inputs.preprocessed import Preprocessed
from hazardbook.check.inputs.source import LARGEST_SOURCE, Source, read_text
from hazardbook.check.names import as_pattern
from hazardbook.errors import BadInput, CompileError, CouldNotCheck

# What to tell the user of a file that does not compile at all.
NO_NVCC = "NVRTC was used, since nvcc or gcc is missing. For host code, install hazardbook[nvcc]."
NVRTC_ACCEPTS = (
    "NVRTC does compile it, and any findings are from NVRTC, which may see less of the file. "
    "If the file is written for NVRTC, pass --nvrtc {}."
)
STRAY = "It defines a kernel and no checked file includes it, so it was compiled by itself."
IN_A_BUILD = "Its flags came from {}. If it needs a generated header, build the project first."
IN_NO_BUILD = "If it needs headers or macros, pass -I and -D, or name its compile database with -p."

ONLY_FOR_CLANG = (
    "{} is built with clang, and has code for clang only, which was not read. If clang is nvcc's "
    "host compiler, set NVCC_CCBIN to it. Otherwise, a --baseline can accept this."
)
ONLY_FOR_NVCC = (
    "{} tests which compiler reads it, and only NVRTC's side was read, since nvcc or gcc is "
    "missing. Install hazardbook[nvcc], or if the file is written for NVRTC, pass --nvrtc {}."
)
NOT_UNDERSTOOD = (
    "{} is compiled with {}, which is not understood and was left out, so the code that was "
    "checked may not be the code that is built. If that does not change device code, pass "
    "--ignore-flags={}."
)
FLAGS_LOST = (
    "{} was compiled without its build's flags. The compile database has {}, which does not "
    "exist, so generate the database again."
)


def read(file: InputFile, context: ReadContext) -> Source:
    flags = file.command.flags() + context.flags if file.command else context.flags
    source = _compiled(file, flags, context)
    for option in dict.fromkeys(flags.unknown):
        if not any(fnmatchcase(option, pattern) for pattern in context.settings.ignore_flags):
            message = NOT_UNDERSTOOD.format(file.path, option, as_pattern(option))
            source.fail(CouldNotCheck(message), option)
    if file.listed_as:
        source.fail(BadInput(FLAGS_LOST.format(file.path, file.listed_as)), "flags")
    return source


def _compiled(file: InputFile, flags: Flags, context: ReadContext) -> Source:
    name, text = str(file.path), read_text(file.path, str(file.path), LARGEST_SOURCE)
    may_be_local = not (file.is_in_a_named_database or context.settings.build)

    def compiled(compilable: architectures.Compilable) -> Source:
        return architectures.compiled(
            name, compilable, flags.archs, context, may_be_local=may_be_local
        )

    def by_nvrtc(*, for_want_of_nvcc: bool = False) -> Source:
        compilable = NvrtcFile(text, name, Flags(folders=(("-I", str(file.path.parent)),)) + flags)
        source = compiled(compilable)
        if for_want_of_nvcc and source.modules and compilable.tests_the_compiler():
            source.fail(CouldNotCheck(ONLY_FOR_NVCC.format(name, as_pattern(name))), "nvcc")
        return source

    if context.settings.is_for_nvrtc(file.path):
        return _with_advice(by_nvrtc(), file)
    if not context.nvcc:
        return _with_advice(by_nvrtc(for_want_of_nvcc=True), file, NO_NVCC)
    with _nvcc_file(file.path, flags, context) as by_nvcc:
        source = compiled(by_nvcc)
        if source.modules and context.reads_launches:
            source.host = read_launches_in(source, by_nvcc, context.cache)
        if source.modules and flags.clang and "clang" not in os.environ.get("NVCC_CCBIN", ""):
            arch = source.modules[0].arch
            if _differs_for_clang(file.path, flags, arch, by_nvcc.preprocess(arch), context):
                source.fail(CouldNotCheck(ONLY_FOR_CLANG.format(name)), "clang")
    if not (source.modules or file.command):
        # The check fails either way, but the bugs that NVRTC can see are still worth reporting.
        with suppress(CouldNotCheck, CompileError):
            if (other := by_nvrtc()).modules:
                refused = _with_advice(source, file, NVRTC_ACCEPTS.format(as_pattern(name)))
                return replace(other, failures=[replace(refused.failures[0], part="nvcc")])
    return _with_advice(source, file)


def _with_advice(source: Source, file: InputFile, *more: str) -> Source:
    """If the file did not compile at all, its failure also says what the user can do."""
    if source.modules:
        return source
    advice = [STRAY] * file.is_stray
    advice += [IN_A_BUILD.format(file.command.database) if file.command else IN_NO_BUILD]
    advice += [f"To leave it out, pass --exclude {as_pattern(source.name)}."] * (not file.is_named)
    error = CompileError("\n".join([source.failures[0].reason, " ".join(advice), *more]))
    return replace(source, failures=[FailedFile.of(source.name, error)])


def _differs_for_clang(
    path: Path, flags: Flags, arch: str, as_read: Preprocessed, context: ReadContext
) -> bool:
    if not as_read.may_test_for_clang:
        return False
    with _nvcc_file(path, flags + Flags(macros=flags.clang), context) as as_clang:
        return as_clang.preprocess(arch).own_digest != as_read.own_digest


@contextmanager
def _nvcc_file(path: Path, flags: Flags, context: ReadContext) -> Iterator[NvccFile]:
    assert context.nvcc
    with TemporaryDirectory(dir=context.scratch) as scratch:
        file = NvccFile(context.nvcc, path, flags, context.cache, context.files, Path(scratch))
        yield file
        file.remember()
