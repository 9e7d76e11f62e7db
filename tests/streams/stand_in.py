"""A small CUDA for programs that run on stand_in_driver.c. stand_in_running.py starts them.

"Device" memory is the host's, and a kernel is a Python function that runs at its launch.
"""

import ctypes
import itertools
import mmap
import struct
from contextlib import contextmanager
from ctypes import addressof, c_char_p, c_int, c_uint64, c_void_p

driver = ctypes.CDLL("libcuda.so.1")
MOST, PAGE, MIB = 256, mmap.PAGESIZE, 2**20
NAMES = list((c_char_p * MOST).in_dll(driver, "names"))
PINNED, DEVICE, UNIFIED = 1, 2, 4
LEGACY, BLOCKING, A, B, C, GREEN, OTHER_GREEN, BUSY = (
    0,
    0x11,
    0x112,
    0x113,
    0x114,
    0x315,
    0x316,
    0x517,
)
CONTEXT, GREEN_CONTEXT = 0x7000, 0x7100
OF_KERNEL, OF_COPY, OF_MEMSET, OF_HOST, OF_CHILD, OF_NOTHING, OF_WAIT, OF_RECORD = range(8)
mappings = (c_uint64 * 6 * MOST).in_dll(driver, "mappings")
capturing = (c_uint64 * MOST).in_dll(driver, "capturing")
_kept, _numbers, _slots = [], itertools.count(1), itertools.cycle(range(MOST))


class CallbackData(ctypes.Structure):
    _fields_ = (
        ("is_returning", c_int),
        *((name, c_void_p) for name in ("function", "slots", "status")),
        ("symbol", c_char_p),
        ("context", c_uint64),
        ("context_id", c_int),
    )


def variable(name):
    return c_uint64.in_dll(driver, name)


def words(*values):
    """The address of some words that are never freed."""
    _kept.append(array := (c_uint64 * len(values))(*(value % 2**64 for value in values)))
    return addressof(array)


def prepared(name, *slots, symbol=None, status=0):
    data = CallbackData(0, 0, words(*slots, 0), words(status), symbol, CONTEXT, 1)
    _kept.append(data)
    return data, c_void_p(words(NAMES.index(name.encode()), addressof(data)))


def call(name, *slots, effect=None, **more):
    data, heard = prepared(name, *slots, **more)
    driver.hear(heard)
    if effect:
        effect()
    data.is_returning = 1
    driver.hear(heard)


def reserve(size):
    _kept.append(memory := mmap.mmap(-1, size))
    return addressof(ctypes.c_char.from_buffer(memory))


def make_known(start, size, kind=DEVICE, reservation=None, is_registered=False):
    mappings[next(_slots)][:] = start, size, kind, *(reservation or (start, size)), is_registered
    return start


def allocate(size=PAGE, kind=DEVICE, at=None):
    address = at or reserve(size)
    name = "cuMemAlloc_v2" if kind == DEVICE else "cuMemHostAlloc"
    call(name, words(address), size, effect=lambda: make_known(address, size, kind))
    return address


def pinned(size=PAGE, at=None):
    return allocate(size, PINNED, at)


def free(address, name="cuMemFree_v2", size=0):
    def forget():
        for each in (each for each in mappings if each[0] == address):
            each[1] = 0

    call(name, address, size, effect=forget)


def change(address, size=PAGE):
    ctypes.memset(address, next(_numbers) % 255 + 1, size)


def read(address):
    return ctypes.string_at(address, 1)


class Kernel:
    """`body` gets the arguments, which are numbers, or tuples of words for structures."""

    def __init__(self, name, body, sizes=None, is_a_cukernel=False, module=0, built_for=90):
        self.name, self.body = name.encode(), body
        self.sizes = sizes or [8] * body.__code__.co_argcount
        _kept.append(text := ctypes.create_string_buffer(self.name))
        listed = [*self.sizes, *[0] * 8][:8]
        self.handle = words(
            addressof(text), len(self.sizes), *listed, is_a_cukernel, module, built_for
        )

    def parameters(self, arguments, grid=1, block=1, shared=0):
        """As in a launch's slots, but for the stream, and as in CUDA_KERNEL_NODE_PARAMS."""
        listed = words(
            *(words(*each) if isinstance(each, tuple) else words(each) for each in arguments)
        )
        return self.handle, grid | 1 << 32, 1 | block << 32, 1 | 1 << 32, shared, listed, 0

    def __call__(self, stream, *arguments, **shape):
        if capture := _captures.get(stream):
            return capture.add(stream, "cuLaunchKernel", self.node(*arguments), (*[0] * 5, stream))
        *head, listed, extra = self.parameters(arguments, **shape)
        effect = lambda: self.body(*arguments)  # noqa: E731
        call("cuLaunchKernel", *head, stream, listed, extra, symbol=self.name, effect=effect)

    def node(self, *arguments):
        return Node(OF_KERNEL, *self.parameters(arguments), run=lambda: self.body(*arguments))


class Node:
    def __init__(self, kind, *parameters, run=lambda: None):
        self.handle, self.run = words(kind, *parameters, *[0] * 32), run

    def set_from(self, other):
        def effect():
            ctypes.memmove(self.handle, other.handle, 8 * 33)
            self.run = other.run

        call("cuGraphKernelNodeSetParams_v2", self.handle, other.handle + 8, effect=effect)


def copy_node(target, source, size=PAGE):
    sides = ((0, 0, 0, 0, UNIFIED, 0, address, 0, 0, 0, 0) for address in (source, target))
    return Node(OF_COPY, *itertools.chain(*sides), size, 1, 1, run=lambda: _arrive(target, size))


def _arrive(target, size):
    """A real copy would not use the host's page tables, so only device memory is changed."""
    if any(target - each[0] in range(each[1]) and each[2] == DEVICE for each in mappings):
        change(target, size)


def copy(stream, target, source, size=PAGE):
    if capture := _captures.get(stream):
        return capture.add(
            stream, "cuMemcpyAsync", copy_node(target, source, size), (0, 0, 0, stream)
        )
    call("cuMemcpyAsync", target, source, size, stream, effect=lambda: _arrive(target, size))


def synchronize(stream):
    call("cuStreamSynchronize", stream)


def fence(first, then, event=0x900):
    if capture := _captures.get(first):
        return capture.join(first, then)
    call("cuEventRecord", event, first)
    call("cuStreamWaitEvent", then, event)


_captures = {}


class Graph:
    def __init__(self):
        self.handle, self.nodes, self._tails = words(*[0] * (2 + 3 * MOST)), [], {}
        self._words = (c_uint64 * (2 + 3 * MOST)).from_address(self.handle)

    def link(self, node, *after):
        self._words[2 + self._words[0]] = node.handle
        self._words[0] += 1
        for earlier in after:
            self._words[2 + MOST + self._words[1]] = earlier.handle
            self._words[2 + 2 * MOST + self._words[1]] = node.handle
            self._words[1] += 1
        self.nodes.append(node)
        return node

    def add_node(self, node, *after):
        call("cuGraphAddNode", words(node.handle), effect=lambda: self.link(node, *after))
        return node

    def add(self, stream, name, node, slots):
        def effect():
            self._tails[stream] = {self.link(node, *self._tails[stream])}
            variable("last_node").value = node.handle

        call(name, *slots, effect=effect)
        return node

    def join(self, first, then):
        self._tails[then] = self._tails.get(then, set()) | self._tails[first]
        _captures[then], capturing[then % MOST] = self, capturing[first % MOST]

    def run(self):
        for node in self.nodes:
            node.run()

    def instantiate(self):
        self.executable = words(0)
        call("cuGraphInstantiateWithFlags", words(self.executable), self.handle)
        return self

    def launch(self, stream=A):
        call("cuGraphLaunch", self.executable, stream, effect=self.run)


@contextmanager
def capture(stream=A):
    def begin():
        _captures[stream], capturing[stream % MOST], graph._tails[stream] = (
            graph,
            next(_numbers),
            set(),
        )

    def end():
        _captures.clear()
        ctypes.memset(capturing, 0, ctypes.sizeof(capturing))

    graph = Graph()
    call("cuStreamBeginCapture_v2", stream, effect=begin)
    yield graph
    call("cuStreamEndCapture", stream, words(graph.handle), effect=end)


def launch_that_may_overlap(kernel, stream, *arguments):
    handle, *shape, listed, extra = kernel.parameters(arguments)
    attribute = struct.unpack("9Q", struct.pack("i4xi60x", 6, 1))
    configuration = words(*shape, stream, words(*attribute), 1)
    call("cuLaunchKernelEx", configuration, handle, listed, extra, symbol=kernel.name)


writer = Kernel("writer", lambda x: change(x))
reader = Kernel("reader", lambda x: None, is_a_cukernel=True)
scale = Kernel("scale", lambda given, made: change(made))
