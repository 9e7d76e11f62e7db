"""Making each Python process that the traced program starts join the trace.

Python imports a module called `sitecustomize` as it starts. Ours is in the folder `startup`, which
is put on PYTHONPATH. Any other process that uses a GPU is noticed by `recorder/witness.c`.
A program can give a child another environment, so the functions that start one are wrapped.
(An audit hook would slow the whole program, and could not be removed.)
"""

import _posixsubprocess
import atexit
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, wraps
from pathlib import Path
from types import ModuleType
from typing import Any

from hazardbook.streams.capture.native import CHILD_VARIABLE, compiled
from hazardbook.streams.capture.session import CaptureOptions, capturing

STARTUP = str(Path(__file__).with_name("startup"))
INJECTION, WITNESS = "CUDA_INJECTION64_PATH", "hazardbook-witness.so"
# A command that starts another with an empty environment, so that nothing of ours reaches it.
EMPTY_ENVIRONMENT = re.compile(r"(?<![\w.-])env\s+(-i?|--ignore-environment)\s")


@contextmanager
def capturing_children(options: CaptureOptions) -> Iterator[None]:
    """Processes that are started during the block get variables, by which they join."""
    Path(options.folder, WITNESS).write_bytes(compiled())
    os.environ.update(_variables(options, os.environ))
    try:
        with _watching_starts(options):
            yield
    finally:
        os.environ.pop(CHILD_VARIABLE, None)
        if os.environ.get(INJECTION, "").endswith(WITNESS):
            del os.environ[INJECTION]
        # The program may have changed PYTHONPATH too, so only our own folder is taken out.
        rest = [folder for folder in _python_path(os.environ) if folder != STARTUP]
        os.environ.pop("PYTHONPATH", None)
        os.environ.update({"PYTHONPATH": os.pathsep.join(rest)} if rest else {})


def join(given: list[object]) -> None:
    """Record this process, which is a child, until it exits."""
    until_exit, options = ExitStack(), CaptureOptions._make(given)
    until_exit.enter_context(capturing(options))
    until_exit.enter_context(_watching_starts(options))
    atexit.register(until_exit.close)


def _python_path(environment: Mapping[str, str]) -> list[str]:
    return path.split(os.pathsep) if (path := environment.get("PYTHONPATH")) else []


def _variables(options: CaptureOptions, environment: Mapping[str, str]) -> dict[str, str]:
    """Ours comes first, since Python imports only the first `sitecustomize` that it finds."""
    path = [STARTUP, *(folder for folder in _python_path(environment) if folder != STARTUP)]
    ours = {CHILD_VARIABLE: json.dumps(options), "PYTHONPATH": os.pathsep.join(path)}
    if (environment.get(INJECTION) or WITNESS).endswith(WITNESS):  # a profiler may be using it
        ours[INJECTION] = os.path.join(options.folder, WITNESS)
    return ours


@contextmanager
def _watching_starts(options: CaptureOptions) -> Iterator[None]:
    def prepare(command: Iterable[Any], given: Mapping[Any, Any] | None) -> dict[str, str] | None:
        """Returns the child's environment, which is None if it inherits this process's."""
        _note_if_untraced(options.folder, list(map(os.fsdecode, command)))
        if given is None:
            os.environ.update(_variables(options, os.environ))
            return None
        environment = {os.fsdecode(name): os.fsdecode(given[name]) for name in given}
        return environment | _variables(options, environment)

    def fork_exec(start: Callable[..., int], command: Any, *rest: Any) -> int:
        before, listed, after = rest[:4], rest[4], rest[5:]
        given = None if listed is None else dict(each.split(b"=", 1) for each in listed)
        if environment := prepare(command or (), given):
            listed = [os.fsencode(f"{name}={value}") for name, value in environment.items()]
        return start(command, *before, listed, *after)

    def execve(start: Callable[..., Any], path: Any, argv: Any, env: Any, **more: Any) -> Any:
        return start(path, argv, prepare(argv, env), **more)

    def execv(start: Callable[..., None], path: Any, argv: Any) -> None:
        prepare(argv, None)
        start(path, argv)

    def system(start: Callable[..., int], command: Any) -> int:
        prepare(["sh", "-c", command], None)
        return start(command)

    wrappers: list[tuple[ModuleType, str, Callable[..., Any]]] = [
        (_posixsubprocess, "fork_exec", fork_exec),  # which multiprocessing calls
        (subprocess, "_fork_exec", fork_exec),
        *((os, name, execve) for name in ("execve", "posix_spawn", "posix_spawnp")),
        (os, "execv", execv),
        (os, "system", system),
    ]
    with ExitStack() as undo:
        for module, name, wrapper in wrappers:
            undo.enter_context(_wrapped(module, name, wrapper))
        yield


@contextmanager
def _wrapped(module: ModuleType, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """After the block the wrapper does nothing, even if `from os import system` has kept it."""
    original = getattr(module, name)
    current: Callable[..., Any] = partial(wrapper, original)

    @wraps(original)
    def call(*arguments: Any, **more: Any) -> Any:
        return current(*arguments, **more)

    call.__module__ = module.__name__  # where pickle looks, as for `pool.map(os.system, lines)`
    setattr(module, name, call)
    try:
        yield
    finally:
        current = original
        setattr(module, name, original)


def _note_if_untraced(folder: str, command: list[str]) -> None:
    """The note is like the one that `sitecustomize` leaves."""
    if found := EMPTY_ENVIRONMENT.search(" ".join(command)):
        with (
            suppress(FileNotFoundError),  # this process has outlived the trace
            tempfile.NamedTemporaryFile(prefix="untraced-", dir=folder, delete=False) as note,
        ):
            note.write(os.fsencode(f"a command after env {found[1]}"))
