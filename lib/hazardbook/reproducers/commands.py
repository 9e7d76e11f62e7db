"""The part of a `hazardbook run` command that names the code, so that it works from any folder."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

from hazardbook.check.inputs.flags import Flags, read_flags, split
from hazardbook.check.inputs.source import Source
from hazardbook.check.settings import CheckSettings
from hazardbook.cpu.programs import ARCH, is_cuda

# The settings that decide how a file is compiled, and the option of `run` for each.
OPTIONS = {
    "arch": "--arch",
    "build": "-p",
    "include": "-I",
    "define": "-D",
    "flags": "--flags",
    "ignore_flags": "--ignore-flags",
    "nvrtc": "--nvrtc",
    "signature": "--signature",
}


def compiler_settings(source: Source, arch: str, settings: CheckSettings) -> dict[str, Any]:
    """Those with which `run` gets the code that was checked for `arch`. All paths are absolute."""
    path, stated = source.path, settings.stated_archs
    if path.suffix.lower() == ".ptx":
        return {}
    given: dict[str, Any] = {"arch": [arch] * (arch != ARCH or bool({*stated} - {ARCH}))}
    if path.suffix.lower() == ".py" or is_cuda(path, settings) or source.database:
        by_nvrtc = settings.is_for_nvrtc(path) or any(f.part == "nvcc" for f in source.failures)
        given |= {
            "build": source.database and os.path.abspath(source.database),
            "include": [*map(os.path.abspath, settings.include)],
            "define": [*settings.define],
            "flags": _with_absolute_paths(settings.flags, settings.flags_folder.absolute()),
            "ignore_flags": [*settings.ignore_flags],
            "nvrtc": ["*"] * by_nvrtc,
            "signature": [*settings.signature] * (path.suffix.lower() == ".py"),
        }
    return {name: value for name, value in given.items() if value}


def options_for(given: dict[str, Any]) -> list[str]:
    """The words of a command line that gives those settings."""
    return [
        word
        for name, values in given.items()
        for value in (values if isinstance(values, list) else [values])
        for word in (OPTIONS[name], value)
    ]


def command_line(command: str, path: Path, options: list[str]) -> str:
    """`options` are pairs of words. They go before a Python file, as what follows is a script's."""
    words = []
    for option, value in zip(options[::2], options[1::2], strict=True):
        # After a space, argparse would take a value such as "-O3" for an option.
        words.append(option + ("=" if value.startswith("-") else " ") + _quoted(value))
    file = [_quoted(os.path.abspath(path))]
    ordered = words + file if path.suffix.lower() == ".py" else file + words
    return " ".join(["hazardbook", command, *ordered])


def _quoted(word: str) -> str:
    """A report escapes what cannot be printed, so that is written as bash and zsh would read it."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = re.sub(rb"[^\w/.-]", lambda byte: b"\\x%02x" % ord(byte[0]), os.fsencode(word))
    return f"$'{escaped.decode()}'"


def _with_absolute_paths(text: str, folder: Path) -> str:
    flags = read_flags(split(text), folder.joinpath)
    is_from_a_file = any(re.match(r"@|--?opt", word) for word in split(text))
    if not is_from_a_file and flags == read_flags(split(text), Path(os.devnull).joinpath):
        return text
    return shlex.join([*words_of(flags), *flags.unknown])


def words_of(flags: Flags) -> list[str]:
    """The options as nvcc takes them, but for the architectures."""
    words = [
        word for pair in flags.folders for word in ([f"-I{pair[1]}"] if pair[0] == "-I" else pair)
    ]
    words += [*flags.macros, *flags.nvcc]
    words += [word for header in flags.headers for word in ("-include", header)]
    words += [f"-Xcompiler=-imacros,{header}" for header in flags.macro_headers]
    return words + [f"-Xcompiler={option}" for option in flags.host]
