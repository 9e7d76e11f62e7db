"""Starting and stopping the capture of one process for a trace."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from hazardbook.streams.capture import native, pools
from hazardbook.streams.capture.native import RecorderMode
from hazardbook.streams.capture.records import RecordKind


class CaptureOptions(NamedTuple):
    """What every process of a trace is told."""

    folder: str  # each process writes its log here
    data: bool
    launches: bool


@contextmanager
def capturing(options: CaptureOptions) -> Iterator[None]:
    """Record this process during the block. A child that it forks is recorded too."""

    def not_understood(pool: str) -> None:
        native.recorder().note_unchecked(RecordKind.UNKNOWN_POOL, os.fsencode(pool))

    mode = RecorderMode.DATA if options.data else RecorderMode.ORDER
    with (
        native.recording(mode, options.folder, options.launches),
        pools.hearing_pools(not_understood) if options.data else nullcontext(),
    ):
        yield
