"""The `stream_data_trace` fixture, which pytest finds through the package's entry point."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack

import pytest

from hazardbook.errors import CouldNotCheck
from hazardbook.streams.capture.libraries import has_a_gpu
from hazardbook.streams.tracer import Trace, trace


@pytest.fixture
def stream_data_trace() -> Iterator[Trace]:
    """Trace the test, and fail it if it has a hazard or something that could not be checked.

    The test is skipped if there is no GPU. If there is one and it cannot be traced, it fails.
    """
    with ExitStack() as stack:
        try:
            seen = stack.enter_context(trace())
        except CouldNotCheck as reason:
            (pytest.fail if has_a_gpu() else pytest.skip)(f"could not check streams: {reason}")
        yield seen


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Judge the trace here: in the fixture's teardown, pytest would count a hazard as an error."""
    yield
    seen = getattr(item, "funcargs", {}).get("stream_data_trace")
    if isinstance(seen, Trace) and seen.failed:
        pytest.fail(seen.report("fixture"), pytrace=False)
