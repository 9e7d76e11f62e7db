"""Starting and stopping capture."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hazardbook.streams.capture import cupti, pools
from hazardbook.streams.capture.data import DataDecoder
from hazardbook.streams.capture.decode import Decoder
from hazardbook.streams.events import Call


@contextmanager
def listening(log: Callable[[Call], None], data: bool) -> Iterator[None]:
    """`log` is called from whichever thread made the call."""
    if not data:
        with cupti.subscribed(Decoder(log).select):
            yield
        return
    decoder = DataDecoder(log)
    with cupti.subscribed(decoder.select), pools.heard_by(decoder.hear_of):
        yield
