"""Compiling CUDA C++ for the emulator, and choosing one of a program's kernels."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from hazardbook.check import names
from hazardbook.check.inputs.context import ReadContext
from hazardbook.check.inputs.discovery import FileFinder
from hazardbook.check.inputs.flags import Flags
from hazardbook.check.inputs.python.literals import KernelText
from hazardbook.check.inputs.python.recipes import POINTER_TO_NAMED, naming
from hazardbook.check.inputs.source import Source
from hazardbook.check.inputs.targets import read_ptx, read_targets
from hazardbook.check.progress import StageProgress
from hazardbook.check.settings import CheckSettings
from hazardbook.cpu.declarations import Declarations
from hazardbook.cpu.emulation import CompiledKernel
from hazardbook.errors import BadInput, CompileError, CouldNotCheck
from hazardbook.gpu.targets import number
from hazardbook.ir import ptx

ARCH = "sm_90"  # the emulated card is an H100
DEBUG = "-G"
MOST_LISTED = 20  # kernels, in a message


class CompiledProgram:
    """The PTX of one file or text, and what its source declares."""

    def __init__(self, source: Source, text: str, debug_text: str = "") -> None:
        try:
            self.module = ptx.parse(text)
        except BadInput as error:
            raise BadInput(f"{source.name}: {error}") from None
        self.source, self.declarations = source, Declarations(debug_text)
        self._kernels = {
            f.name: CompiledKernel(self.module, f, source, text=text) for f in self.module.kernels
        }

    @property
    def kernels(self) -> list[CompiledKernel]:
        """Without the empty kernel that including CUB adds."""
        return [k for k in self._kernels.values() if not re.match(r"cub::.*EmptyKernel<", k.name)]

    def matching(self, name: str) -> list[CompiledKernel]:
        """The kernels of a mangled or a plain name. Its namespaces and <...> may be left out."""
        if name in self._kernels:
            return [self._kernels[name]]
        name = names.readable(name) if names.is_private(name) else name
        wanted, kernels = _bare(name), self._kernels.values()

        def spelling(kernel: CompiledKernel) -> str:
            return _bare(kernel.name if "<" in name else names.template(kernel.name))

        exact = [kernel for kernel in kernels if spelling(kernel) == wanted]
        return exact or [kernel for kernel in kernels if spelling(kernel).endswith(f"::{wanted}")]

    def kernel(self, name: str | None) -> CompiledKernel:
        """The one kernel of that name, or with no name the program's only kernel."""
        own = self.kernels
        found, file = own if name is None else self.matching(name), self.source.name
        if len(found) == 1:
            return found[0]
        if found:
            called = f" called {name}" if name else ""
            raise BadInput(f"{file} has {len(found)} kernels{called}. Name one: {_listed(found)}")
        missing = (
            f"there is no kernel {name} in {file}" if name else f"there is no kernel in {file}"
        )
        if own:
            missing += f". It has {_listed(own)}"
        compiled = {names.template(kernel.name).rpartition("::")[2] for kernel in own}
        templates = (each.name for each in self.source.defined if each.is_template)
        if unused := next((t for t in templates if t.rpartition("::")[2] not in compiled), None):
            missing += f". To run a template, name it with its arguments, as in '{unused}<...>'"
        raise BadInput(missing)

    def symbol_of_expression(self, index: int) -> str:
        """The symbol of one of the expressions that were given to `naming`."""
        return self.module.initial_value(POINTER_TO_NAMED.format(index)).relocations[0].name


# A program, and the name by which it knows the kernel that was asked for.
ChosenProgram = tuple[CompiledProgram, str | None]


def _bare(name: str) -> str:
    return re.sub(r"\s+|\(anonymous namespace\)::|^::", "", name)


def _listed(kernels: Sequence[CompiledKernel]) -> str:
    """Overloads have one name, so they are told apart by their symbols."""
    plain = [kernel.name for kernel in kernels]
    shown = [k.name if plain.count(k.name) == 1 else k.function.name for k in kernels[:MOST_LISTED]]
    more = len(kernels) - len(shown)
    return ", ".join(sorted(shown)) + f" and {more:,} more" * bool(more)


def with_declarations(compile: Callable[..., tuple[Source, str]]) -> CompiledProgram:
    """Calls `compile()`, and beside it `compile(DEBUG)` for the names and types of the source."""
    with ThreadPoolExecutor(1) as pool:
        debug = pool.submit(compile, DEBUG)
        source, text = compile()
    try:
        return CompiledProgram(source, text, debug.result()[1])
    except CompileError:  # some inline assembly compiles only when it is optimised
        return CompiledProgram(source, text)


def _read(path: Path, settings: CheckSettings, flags: Flags, *more: str) -> tuple[Source, str]:
    archs = settings.stated_archs or [ARCH]
    arch = next((each for each in archs if each.startswith(ARCH)), archs[0])
    return read_ptx(path, settings, arch, flags + Flags(nvcc=more))


@contextmanager
def _temporary_source(text: str) -> Iterator[Path]:
    with TemporaryDirectory(prefix="hazardbook-") as folder:
        (path := Path(folder, "source.cu")).write_text(text, errors="replace")
        yield path


def program_in_file(
    path: Path, settings: CheckSettings, name: str | None, *, quiet: bool = False
) -> ChosenProgram:
    """Compiles or reads a file as `check` does. Unless it is `quiet`, it shows its progress."""
    if path.suffix.lower() == ".ptx":
        return compiled_ptx(path), name
    if not is_cuda(path, settings):
        return _program_in_library(path, settings, name), name

    def compiled(appended: str) -> CompiledProgram:
        if not appended:
            return with_declarations(partial(_read, path, settings, Flags()))
        command = FileFinder(settings).files(path)[0].command
        flags = (command.flags() if command else Flags()) + Flags(headers=(os.path.abspath(path),))
        as_the_file = replace(settings, build=None, nvrtc=["*"] * settings.is_for_nvrtc(path))
        with _temporary_source(appended) as stub:
            program = with_declarations(partial(_read, stub, as_the_file, flags))
        program.source.name = str(path)
        return program

    with nullcontext() if quiet else StageProgress("compiling", 1, "file"):
        return _chosen(compiled, name)


def is_cuda(path: Path, settings: CheckSettings) -> bool:
    """Is it C++ to be compiled, and not PTX, a Python file, a library or a wheel?"""
    if path.suffix.lower() in (".cu", ".cuh"):
        return True
    return (
        path.is_file()
        and path.suffix.lower() != ".json"
        and bool(FileFinder(settings).files(path)[0].command)
    )


def _program_in_library(path: Path, settings: CheckSettings, name: str | None) -> CompiledProgram:
    if path.suffix.lower() == ".json" or path.is_dir():
        raise BadInput(f"{path} is not a .cu, .ptx or .py file, a library or a wheel")
    with TemporaryDirectory(prefix="hazardbook-") as scratch:
        [sources] = read_targets([path], ReadContext(settings, Path(scratch)), None)
        if failures := [each for s in sources for each in s.failures if not s.modules]:
            raise failures[0].error or BadInput(failures[0].reason)
        return program_with(name, sources, settings, str(path))


def program_with(
    name: str | None, sources: Sequence[Source], settings: CheckSettings, file: str
) -> CompiledProgram:
    """Of the modules of a library or a Python file, the one that has the PTX of this kernel."""
    if not name:
        raise BadInput(f"name one of the kernels of {file}, with --kernel")
    card, word = number((*settings.stated_archs, ARCH)[0]), names.template(name).split("::")[-1]
    modules = [(source, code) for source in sources for code in source.modules]
    # A card runs the newest PTX that is no newer than itself.
    modules.sort(key=lambda m: (number(m[1].arch) > card, abs(number(m[1].arch) - card)))
    for source, code in modules:
        text = "" if code.symbols else code.path.read_text(errors="replace")
        if word in text and (program := CompiledProgram(source, text)).matching(name):
            return program
    if any(word in symbol for _, code in modules for symbol in code.symbols):
        raise CouldNotCheck(f"{file} has only machine code for {name}, and the emulator needs PTX")
    raise BadInput(f"there is no kernel {name} in {file}")


def program_in_text(code: KernelText, settings: CheckSettings, name: str | None) -> ChosenProgram:
    """The same for a text of CUDA C++ or PTX."""
    if re.search(r"(?m)^\s*\.version\s+\d", code.text):
        return CompiledProgram(replace(code.source, has_lines=True), code.text), name
    return _chosen(partial(compiled_text, code, settings), name)


def compiled_ptx(path: Path) -> CompiledProgram:
    return CompiledProgram(*read_ptx(path, CheckSettings(), ARCH))


def compiled_text(code: KernelText, settings: CheckSettings, appended: str = "") -> CompiledProgram:
    """The text's headers may be in the working folder."""

    def read(path: Path, *more: str) -> tuple[Source, str]:
        try:
            source, text = _read(path, settings, Flags(folders=(("-I", os.getcwd()),)), *more)
        except CompileError as error:
            said = code.relocated_errors(str(error).replace(str(path), "the source"))
            raise CompileError(said) from None
        return replace(source, name=code.name, texts=code.source.texts), code.relocated(text)

    with _temporary_source(f'#line 1 "{code.name}"\n{code.text}{appended}') as path:
        return with_declarations(partial(read, path))


def _chosen(compiled: Callable[[str], CompiledProgram], name: str | None) -> ChosenProgram:
    """`compiled` puts some code after the source. That instantiates a template, if need be."""
    program = compiled("")
    if not name or "<" not in name or program.matching(name):
        return program, name
    try:
        program = compiled(naming([name]))
    except CompileError as error:
        said = re.search(r"error: (.*)", str(error))
        where = f"there is no kernel {name} in {program.source.name}"
        raise BadInput(
            f"{where}, and it cannot be instantiated: {said[1] if said else error}"
        ) from None
    return program, program.symbol_of_expression(0)
