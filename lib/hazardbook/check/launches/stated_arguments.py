"""The arguments that the user states, as in `--arg 'scan*:n=20'`."""

import math
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from hazardbook.check.launches.argument_syntax import BufferAlias, BufferRequest, parse_arguments
from hazardbook.check.launches.encoding import ArrayArgument, encode
from hazardbook.check.launches.source_types import Declaration
from hazardbook.errors import BadInput
from hazardbook.launches import KnownArgument, KnownPointer

EXAMPLES = "n=20, 3=0.5, bias=null, 'x=float[256]' or 'scan*:n=20'"
STATES_CONTENTS = re.compile(r"(?i)\]\s*=|\.npy\b")
LARGEST_BUFFER = 2**48  # bytes


class StatedArgument(NamedTuple):
    """A value for one parameter, in each kernel that has that parameter."""

    kernels: str  # a pattern of their names
    parameter: str  # its name, or its position counted from 1
    value: Any  # as `parse_arguments` gives it

    def index_in(self, kernel: str, parameters: Sequence[Declaration]) -> int | None:
        """Which of a kernel's parameters it is for, if any."""
        named = (n for n, p in enumerate(parameters) if self.parameter in (p.name, str(n + 1)))
        return next(named, None) if fnmatchcase(kernel, self.kernels) else None

    def encoded(self, parameter: Declaration, first: int) -> tuple[KnownArgument, list[int]]:
        """Its bytes, and the sizes of its buffers, which are numbered from `first`.

        Raises BadInput if it does not fit the parameter.
        """
        data, pointers = encode(_with_arrays(self.value), parameter.type, parameter.name)
        known = tuple(KnownPointer(each.at, n) for n, each in enumerate(pointers, first))
        return KnownArgument(data, known), [each.array.size for each in pointers]


def stated_arguments(given: Any) -> dict[str, StatedArgument]:
    """From texts such as "n=20", or from a table such as {"n": 20}. The keys are like "n"."""
    if isinstance(given, Mapping):
        given = [f"{key}={'null' if value is None else value}" for key, value in given.items()]
    stated: dict[str, StatedArgument] = {}
    for text in map(str, given if isinstance(given, list | tuple) else [given]):
        key, _, value = (part.strip() for part in text.partition("="))
        kernels, _, parameter = key.rpartition(":")
        if not (value and re.fullmatch(r"[^\W\d]\w*|[1-9][0-9]*", parameter)):
            raise BadInput(f"for an argument, expected {EXAMPLES}, not {text!r}")
        stated.pop(key, None)  # the last one counts
        try:
            stated[key] = StatedArgument(kernels or "*", parameter, _value(value))
        except BadInput as reason:
            raise BadInput(f"in the argument {key}, {reason}") from None
    return stated


def _value(text: str) -> Any:
    if STATES_CONTENTS.search(text):
        raise BadInput(
            "give only the buffer's size, as in float[256]: check makes up what it holds"
        )
    if len(values := parse_arguments(text)) != 1:
        raise BadInput(f"expected one value, not {text!r}")
    _with_arrays(values[0])
    return values[0]


def _with_arrays(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_with_arrays, value))
    if isinstance(value, BufferAlias):
        raise BadInput("only run takes @. For check, two pointers into one buffer need --launches")
    if not isinstance(value, BufferRequest):
        return value
    assert value.type and value.shape is not None
    if (size := math.prod(value.shape) * value.type.size) > LARGEST_BUFFER:
        raise BadInput(f"no GPU has room for a buffer of {size:,} bytes")
    return ArrayArgument(0, size, value.type)
