"""Acting on a library when a program imports it, or giving the program a stand-in for it."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType


@contextmanager
def when_imported(name: str, action: Callable[[], object]) -> Iterator[None]:
    """Calls `action` now if the module has been imported, or else as soon as it is."""
    if sys.modules.get(name):
        action()
        yield
    else:
        with asked_first(_ImportWatcher(name, action)):
            yield


@contextmanager
def asked_first(finder: MetaPathFinder) -> Iterator[None]:
    """Has imports ask this finder before Python's own."""
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


class StandInFinder(MetaPathFinder, Loader):
    """Answers each import of a module whose name matches, with what `stand_in` gives for it."""

    def __init__(self, names: re.Pattern[str], stand_in: Callable[[str], ModuleType]) -> None:
        self._names, self._stand_in = names, stand_in

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if self._names.fullmatch(name) else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._stand_in(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


class _ImportWatcher(MetaPathFinder, Loader):
    """Lets the usual loader run one module, and then calls an action."""

    def __init__(self, name: str, action: Callable[[], object]) -> None:
        self._name, self._action, self._is_searching = name, action, False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.loader:
            self._loader, spec.loader = spec.loader, self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        package, _, last = self._name.rpartition(".")
        if package:  # Python does this only after the loader has returned
            setattr(sys.modules[package], last, module)
        self._action()
