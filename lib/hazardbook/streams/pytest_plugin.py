"""The fixtures, which pytest finds through the package's entry point."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack

import pytest

from hazardbook.errors import CouldNotCheck
from hazardbook.streams.tracer import Trace, trace


@pytest.fixture
def stream_trace() -> Iterator[Trace]:
    """Fail the test if it puts unordered work on the legacy stream. Skips where it cannot check."""
    yield from _traced(data=False)


@pytest.fixture
def stream_data_trace() -> Iterator[Trace]:
    """Fail the test if its streams race on memory. Skips where it cannot check."""
    yield from _traced(data=True)


def _traced(data: bool) -> Iterator[Trace]:
    with ExitStack() as stack:
        try:
            seen = stack.enter_context(trace(data=data))
        except CouldNotCheck as reason:
            pytest.skip(f"could not check streams: {reason}")
        yield seen


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Judge here and not in the fixture's teardown, so that a finding is a failure."""
    yield
    given = getattr(item, "funcargs", {})
    seen = given.get("stream_trace") or given.get("stream_data_trace")
    if isinstance(seen, Trace) and seen.failed:
        pytest.fail(str(seen), pytrace=False)
