"""Collecting the distinct launches of each kernel, for `hazardbook trace --launches`."""

from collections import Counter, defaultdict

from hazardbook.launches import KnownArgument, KnownLaunch, KnownPointer
from hazardbook.streams.capture import records
from hazardbook.streams.capture.kernels import WORD, TracedKernel
from hazardbook.streams.events import Work

# A kernel that is given a step's number, say, has no end of distinct launches. Once a kernel has so
# many, a launch is kept only if its shape is new, and then only until it has twice as many.
LAUNCHES_KEPT = 256


class LaunchCollector:
    """The launches so far. Two are the same if they differ only in where their buffers lie."""

    def __init__(self) -> None:
        # By symbol. Each key is a launch without its place.
        self._launches: defaultdict[str, dict[KnownLaunch, KnownLaunch]] = defaultdict(dict)
        self._shapes: set[tuple[str, bytes]] = set()
        self.left_out: Counter[str] = Counter()

    @property
    def launches(self) -> dict[str, list[KnownLaunch]]:
        return {symbol: list(kept.values()) for symbol, kept in self._launches.items()}

    def add(self, kernel: TracedKernel, work: Work, pointer_count: int, payload: bytes) -> None:
        shape_end = records.SHAPE.size
        pointers_end = shape_end + pointer_count * records.POINTER.size
        shape = records.SHAPE.unpack(payload[:shape_end])
        pointers = records.pointers_in(payload[shape_end:pointers_end])
        arguments, buffers = _arguments(kernel, pointers, payload[pointers_end:])
        launch = KnownLaunch("recorded", "", shape[:3], shape[3:6], shape[6], arguments, buffers)
        kept, its_shape = self._launches[kernel.symbol], (kernel.symbol, payload[:shape_end])
        if launch in kept:
            return
        if len(kept) >= LAUNCHES_KEPT * (1 if its_shape in self._shapes else 2):
            self.left_out[kernel.symbol] += 1
            return
        self._shapes.add(its_shape)
        kept[launch] = launch._replace(place=f"{work.file}:{work.line}" if work.line else "")


def _arguments(
    kernel: TracedKernel, pointers: list[records.RecordedPointer], values: bytes
) -> tuple[tuple[KnownArgument, ...], tuple[int, ...]]:
    """The arguments, and the sizes of the buffers that they point into."""
    arguments, at = [], 0
    buffers: dict[tuple[int, int], int] = {}  # the index of each, by its start and its end
    for offset, size in kernel.parameters if values else ():
        value, known = bytearray(values[at : at + size]), []
        for pointer in (each for each in pointers if offset <= each.offset < offset + size):
            within = pointer.offset - offset
            buffer = buffers.setdefault((pointer.block_start, pointer.block_end), len(buffers))
            known.append(KnownPointer(within, buffer, pointer.address - pointer.block_start))
            value[within : within + WORD] = bytes(WORD)
        arguments.append(KnownArgument(bytes(value), tuple(known)))
        at += size
    return tuple(arguments), tuple(end - start for start, end in buffers)
