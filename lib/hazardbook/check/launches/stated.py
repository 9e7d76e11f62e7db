"""Laying what the user states of a launch over the launches that were read or recorded."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from hazardbook.check.launches.source_types import Declaration
from hazardbook.check.names import short
from hazardbook.check.settings import CheckSettings
from hazardbook.errors import BadInput
from hazardbook.launches import KnownArgument, KnownLaunch


class StatedLaunches:
    """The settings `grid`, `block`, `shared` and `arg`, and what became of each argument."""

    def __init__(self, settings: CheckSettings) -> None:
        self._settings, self._used = settings, set[str]()
        self._misfits: dict[str, dict[str, str]] = {}  # by the argument, and then by the kernel

    def laid_over(
        self, launches: Sequence[KnownLaunch], kernel: str, parameters: Sequence[Declaration]
    ) -> list[KnownLaunch]:
        parts: dict[str, Any] = {
            part: value
            for part in ("grid", "block", "shared")
            for pattern, value in getattr(self._settings, part).items()
            if fnmatchcase(kernel, pattern)
        }
        arguments, buffers = self._arguments(kernel, parameters)
        if not (parts or arguments):
            return list(launches)
        return [
            _overlaid(launch, parts, arguments, buffers)
            for launch in launches or [KnownLaunch("stated")]
        ]

    def refuse_misfits(self) -> None:
        """Raises BadInput for an argument that fits none of the parameters that it names."""
        for key, misfits in self._misfits.items():
            if key not in self._used:
                kernel, why = min(misfits.items())
                raise BadInput(f"the argument {key} does not fit {short(kernel)}: {why}")

    def notices(self) -> Iterator[str]:
        for key, stated in self._settings.arg.items():
            for kernel, why in sorted(self._misfits.get(key, {}).items()):
                yield f"the argument {key} was not given to {short(kernel)}: {why}"
            if key not in self._used:
                hint = ". Where there is no source, give its position, counted from 1"
                hint *= not stated.parameter.isdecimal()
                yield f"the argument {key} matches no parameter of any kernel{hint}"

    def _arguments(
        self, kernel: str, parameters: Sequence[Declaration]
    ) -> tuple[dict[int, KnownArgument], list[int]]:
        """The stated arguments by their indices, and the sizes of their buffers."""
        arguments, buffers = {}, list[int]()
        for key, stated in self._settings.arg.items():
            if (index := stated.index_in(kernel, parameters)) is None:
                continue
            try:
                arguments[index], sizes = stated.encoded(parameters[index], len(buffers))
            except BadInput as reason:
                self._misfits.setdefault(key, {})[kernel] = str(reason)
                continue
            buffers += sizes
            self._used.add(key)
        return arguments, buffers


def _overlaid(
    launch: KnownLaunch,
    parts: dict[str, Any],
    arguments: dict[int, KnownArgument],
    buffers: list[int],
) -> KnownLaunch:
    known = dict(enumerate(launch.arguments))
    changes = [(getattr(launch, part), parts[part]) for part in parts.keys() - {"shared"}]
    changes += [(old.value, new.value) for n, new in arguments.items() if (old := known.get(n))]
    if any(old not in (None, new) for old, new in changes):
        # The program works these sizes out from the rest, so they would give false errors now.
        launch = launch._replace(grid=None, shared=None, buffers=())
        known = {n: each for n, each in known.items() if each and not each.pointers}
    for index, (value, pointers) in arguments.items():
        moved = (each._replace(buffer=each.buffer + len(launch.buffers)) for each in pointers)
        known[index] = KnownArgument(value, tuple(moved))
    return launch._replace(
        **parts,
        arguments=tuple(map(known.get, range(max(known, default=-1) + 1))),
        buffers=(*launch.buffers, *buffers),
        stated=frozenset([*parts, *arguments]),
    )
