"""The `poisoned` fixture, which pytest finds through the package's entry point."""

from collections.abc import Callable
from typing import Any

import pytest

from hazardbook.errors import CouldNotCheck
from hazardbook.memory.poisoning import poison
from hazardbook.streams.capture.libraries import has_a_gpu


@pytest.fixture
def poisoned() -> Callable[..., None]:
    """`poisoned(function)` fails the test if the function's result depends on stale memory.

    It also fails if it cannot tell. It skips the test only if there is no GPU.
    """

    def check(function: Callable[[], Any], **options: Any) -> None:
        try:
            result = poison(function, **options)
        except CouldNotCheck as reason:
            (pytest.fail if has_a_gpu() else pytest.skip)(f"could not poison memory: {reason}")
        if result.verdict != "unaffected":
            pytest.fail(str(result), pytrace=False)

    return check
