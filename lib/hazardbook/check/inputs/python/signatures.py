"""The types that a user states for a kernel, and what compiling a kernel for some types gives."""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from hazardbook.errors import BadInput

EXAMPLES = "'scan(float32[::1], int64)' or 'add(x_ptr=*fp16, BLOCK=1024)'"


class StatedSignature(NamedTuple):
    """Such as `scan(float32[::1], n=int64)`. It need not list every parameter."""

    pattern: str  # of kernels' names
    items: dict[int | str, Any]  # by position, or by the parameter's name

    @classmethod
    def of(cls, text: str) -> "StatedSignature":
        found = isinstance(text, str) and re.fullmatch(r"\s*([^()]*?)\s*\((.*)\)\s*", text, re.S)
        if not found:
            raise BadInput(f"a signature must be like {EXAMPLES}, not {text!r}")
        items: dict[int | str, Any] = {}
        for position, item in enumerate(_items(found[2])):
            named = re.fullmatch(r"(\w+)\s*=\s*(.*)", item, re.S)
            items |= {named[1]: named[2]} if named else {position: item}
        # Numba's own signatures start with the type of the result.
        return cls("*" if found[1] in ("", "void") else found[1], items)

    def by_name(self, kernel: str, parameters: Sequence[str], *more: str) -> dict[str, Any]:
        """`more` are the names that it may have besides the parameters."""
        names = dict(enumerate(parameters)) | {name: name for name in (*parameters, *more)}
        for key in self.items:
            if key not in names:
                what = key if isinstance(key, str) else f"number {key + 1}"
                raise BadInput(
                    f"the signature does not fit {kernel}({', '.join(parameters)}), which has no "
                    f"parameter {what}"
                )
        return {names[key]: value for key, value in self.items.items()}


def stated_for(kernel: str, texts: Iterable[str]) -> list[StatedSignature]:
    return [each for each in map(StatedSignature.of, texts) if fnmatchcase(kernel, each.pattern)]


class KernelBuild(NamedTuple):
    """A Numba or Triton kernel, compiled for one list of types and one architecture."""

    ptx: str
    parameters: tuple[str, ...] = ()  # a name for each of the PTX's, as Python would write it

    @property
    def symbol(self) -> str:
        return str(re.findall(r"\.entry\s+([\w$]+)", self.ptx)[0])


@dataclass
class KernelBuilds:
    """All that came of compiling one Numba or Triton kernel."""

    builds: list[KernelBuild] = field(default_factory=list)
    # The guesses that compiled, and those that did not. Each is by the parameters' names.
    guesses: list[dict[str, str]] = field(default_factory=list)
    rejected: list[dict[str, str]] = field(default_factory=list)
    failure: str = ""  # why it is skipped, if it is

    def guesses_in_words(self, kernel: str) -> str:
        first, said = self.guesses[0], []
        rejected = [each for each in self.rejected if each not in self.guesses]
        for words, those in ("also with", self.guesses), ("it does not compile with", rejected):
            changes = ([f"{n}={v}" for n, v in each.items() if first.get(n) != v] for each in those)
            said += [f"{words} {', '.join(each)}" for each in changes if each]
        guess = f"types were guessed for {kernel}, as if by {_as_option(kernel, first)}"
        return "; ".join([guess, *dict.fromkeys(said)])


def _as_option(kernel: str, types: dict[str, str]) -> str:
    listed = ", ".join(f"{name}={type}" for name, type in types.items())
    return f"--signature {shlex.quote(f'{kernel}({listed})')}"


def cannot_guess(kernel: str, guess: dict[str, str], error: str) -> str:
    return (
        f"it does not compile with the types that were guessed ({error}). State its types, by "
        f"correcting this guess: {_as_option(kernel, guess)}"
    )


def _items(text: str) -> list[str]:
    """The text is split at each comma that is outside all brackets."""
    items, depth = [""], 0
    for character in text:
        depth += (character in "([<") - (character in ")]>")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items if item.strip()]
