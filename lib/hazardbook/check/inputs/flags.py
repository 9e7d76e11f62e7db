"""The few options of a compiler's command that decide what its device code is.

This is an allow-list. Whatever it does not know is dropped, so that nothing that a build names
(a host compiler, a plugin, an output file) is ever run or written.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from pathlib import Path

from hazardbook.check.inputs.source import LARGEST_SOURCE, read_text
from hazardbook.errors import BadInput

DEEPEST_RESPONSE_FILE = 16
# Each option that takes a value, and its other spellings.
SPELLINGS = {
    "-I": "--include-path --include-directory",
    "-isystem": "--system-include",
    "-iquote": "",
    "-idirafter": "",
    "-D": "--define-macro",
    "-U": "--undefine-macro",
    "-include": "--pre-include --include",
    "-std": "--std",
    "-arch": "--gpu-architecture --cuda-gpu-arch --offload-arch",
    "-gencode": "--generate-code",
    "-optf": "--options-file",
    "-Xcompiler": "--compiler-options",
    "-rdc": "--relocatable-device-code",
    "-ftz": "--ftz",
    "-fmad": "--fmad",
    "-prec-div": "--prec-div",
    "-prec-sqrt": "--prec-sqrt",
    "-default-stream": "--default-stream",
    "-ftemplate-depth": "--ftemplate-depth",
    # These are listed so that their values are not taken for options.
    "-o": """--output-file -MF -MT -MQ -ccbin --compiler-bindir -Xptxas --ptxas-options -Xlinker
        --linker-options -Xnvlink --nvlink-options -Xarchive --archive-options -Xcudafe -Xcicc
        -Xfatbin -Xclang -Xcuda-ptxas -Xcuda-fatbinary -mllvm -include-pch""",
}
NAMES = {other: name for name, others in SPELLINGS.items() for other in (name, *others.split())}
FOLDERS = ("-I", "-isystem", "-iquote", "-idirafter")
JOINED = (*FOLDERS, "-D", "-U", "-include")
LISTS = ("-I", "-isystem", "-D", "-U", "-include", "-optf", "-Xcompiler")  # nvcc splits at commas
SYNONYMS = {
    "-dc": "-rdc=true",
    "--device-c": "-rdc=true",
    "-fgpu-rdc": "-rdc=true",
    "-fcuda-rdc": "-rdc=true",
    "-std=c++1z": "-std=c++17",
    "-std=c++2a": "-std=c++20",
}
FOR_NVCC = re.compile(
    r"-(rdc|ftz|fmad|prec-div|prec-sqrt)=(true|false)|-std=c\+\+\d\d|-ftemplate-depth=\d+"
    r"|-default-stream=(legacy|null|per-thread)"
    r"|--?(use_fast_math|restrict|extra-device-vectorization|allow-unsupported-compiler)",
    re.ASCII,
)
FOR_HOST = re.compile(
    r"-pthread|-f(openmp|permissive|(un)?signed-char|(no-)?(exceptions|rtti))"
    r"|-m(arch=|cpu=|avx|s?sse|fma|f16c|bmi)[\w.+-]*",
    re.ASCII,
)


@dataclass(frozen=True)
class Flags:
    folders: tuple[tuple[str, str], ...] = ()  # such as ("-isystem", "/an/absolute/path")
    macros: tuple[str, ...] = ()  # such as "-DN=1" and "-UN", in order
    headers: tuple[str, ...] = ()  # read before the file itself
    nvcc: tuple[str, ...] = ()  # these match FOR_NVCC, so a shell finds nothing in them
    host: tuple[str, ...] = ()
    archs: tuple[str, ...] = ()  # such as "sm_90a"

    def __add__(self, later: "Flags") -> "Flags":
        return Flags(*(a + b for a, b in zip(astuple(self), astuple(later), strict=True)))


def split(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError as error:
        raise BadInput(f"a command cannot be split into words: {str(error).lower()}") from None


def read_flags(words: Iterable[str], folder: Path, *, commas: bool = True) -> Flags:
    """`folder` is where the command would run. `commas` is for nvcc, which reads lists."""
    folders, macros, headers, nvcc, host, archs = [], [], [], [], [], []
    for name, value in _options(words, folder, commas):
        if name in FOLDERS:
            folders.append((name, str(folder.absolute() / value.strip('"'))))
        elif name in ("-D", "-U"):
            macros.append(name + value)
        elif name == "-include":  # if it is not here, it is on the include path
            beside = folder.absolute() / value
            headers.append(str(beside) if os.path.isfile(beside) else value)
        elif name in ("-arch", "-gencode"):
            virtual = re.sub(r"code=(\[.*?\]|\".*?\"|[^,]*)", "", value)
            archs += [f"sm_{sm}" for sm in re.findall(r"(?:sm|compute)_(\d{2,3}[af]?)\b", virtual)]
        else:
            option = f"{name}={value}".replace("=gnu++", "=c++") if value else name
            if FOR_NVCC.fullmatch(option := SYNONYMS.get(option, option)):
                nvcc.append(option)
            elif FOR_HOST.fullmatch(option):
                host.append(option)
    return Flags(tuple(folders), *map(tuple, (macros, headers, nvcc, host, archs)))


def _options(
    words: Iterable[str], folder: Path, commas: bool, depth: int = 0
) -> Iterator[tuple[str, str]]:
    """Each option by its usual name, with response files and the host's options opened up."""
    if depth > DEEPEST_RESPONSE_FILE:
        raise BadInput("a response file includes itself")
    for name, joined in _paired(iter(words)):
        values = _items(joined) if commas and name in LISTS else [joined]
        if name == "-Xcompiler":
            yield from _options(split(" ".join(values)), folder, False, depth + 1)
            continue
        for value in values:
            if name == "-optf":
                inside = split(read_text(folder / value, str(folder / value), LARGEST_SOURCE))
                yield from _options(inside, folder, commas, depth + 1)
            else:
                yield name, value


def _paired(words: Iterator[str]) -> Iterator[tuple[str, str]]:
    for word in words:
        name, equals, value = word.partition("=")
        if name in NAMES:
            yield NAMES[name], value if equals else next(words, "")
        elif word.startswith("@"):
            yield "-optf", word[1:]
        elif prefix := next(filter(word.startswith, JOINED), ""):
            yield prefix, word.removeprefix(prefix)
        else:
            yield word, ""


def _items(text: str) -> list[str]:
    """A comma stays if it is escaped or between double quotes."""
    items = re.findall(r'(?:"[^"]*"|\\,|[^,])+', text)
    return [item.replace("\\,", ",") for item in items]
