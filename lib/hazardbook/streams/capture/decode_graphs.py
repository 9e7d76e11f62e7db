"""Keeping track of graphs and their nodes, and logging what each launch of a graph does."""

import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from hazardbook.streams.capture import kernels, records
from hazardbook.streams.capture.graph_writes import accesses_of_nodes
from hazardbook.streams.capture.kernels import PointerUse, TracedKernel
from hazardbook.streams.capture.records import NodeKind, RawRecord, RecordKind
from hazardbook.streams.events import NO_STREAM, BufferAccess, Call, CallAction, GraphNode, Work

LAUNCHES_KEPT = 8  # for each graph. Most launches change the same memory as the one before
STREAM_ACTIONS: dict[int, CallAction] = {
    NodeKind.RECORD: "record",
    NodeKind.WAIT: "wait",
    NodeKind.HOST_FUNCTION: "call back",
}
# What a launch does, in order. A step is some accesses, or else an action with its event.
_Step = tuple[CallAction, int, tuple[BufferAccess, ...]]


@dataclass(eq=False)
class _Node:
    """A node with one set of parameters. Several graphs may share it."""

    id: int
    kind: int
    digest: int
    event: int
    kernel: TracedKernel | None
    work: Work
    uses: list[PointerUse]


@dataclass
class _ExecutableGraph:
    nodes: dict[int, _Node]  # by handle, each after all that it depends on
    after: list[tuple[int, ...]]  # for each node, the indices of those that it depends on
    disabled: set[int] = field(default_factory=set)
    launches: dict[bytes, tuple[tuple[GraphNode, ...], list[_Step]]] = field(default_factory=dict)
    is_read: bool = True


class GraphDecoder:
    """Decodes the records about graphs."""

    def __init__(
        self, log: Callable[[Call], None], data: bool, kernels: dict[int, TracedKernel]
    ) -> None:
        self._log, self._follows_data, self._kernels = log, data, kernels
        self._ids = itertools.count(1)
        self._made: dict[int, _Node] = {}  # by handle. The driver uses its handles again
        self._described: defaultdict[int, dict[int, _Node]] = defaultdict(dict)  # by thread
        self._graphs: dict[int, _ExecutableGraph] = {}
        self._compiling: set[int] = set()  # the captures that torch.compile has begun

    def decode(self, record: RawRecord, call: Call) -> None:
        """`call` has the record's stream, work and thread."""
        kind, thread, _, _, first, second, payload = record
        graph = self._graphs.get(first)
        match kind:
            case RecordKind.BEGIN_CAPTURE:
                self._compiling |= {first} if second else set()
                self._log(Call("begin capture", NO_STREAM, event=first))
            case RecordKind.END_CAPTURE:
                self._compiling.discard(first)
                self._log(Call("end capture", NO_STREAM, event=first))
            case RecordKind.NEW_NODE | RecordKind.NODE:
                assert call.work
                handle, _, digest, _ = records.NODE.unpack_from(payload)
                node, is_new = self._made.get(handle), kind == RecordKind.NEW_NODE
                if is_new or not node or node.digest != digest or node.kind != NodeKind.WORK:
                    node = self._new_node(call.work, payload)
                (self._made if is_new else self._described[thread])[handle] = node
            case RecordKind.GRAPH:
                nodes, edges = self._described.pop(thread, {}), records.PAIR.iter_unpack(payload)
                self._graphs[first] = _sorted(nodes, list(edges) if second else [])
                self._graphs[first].is_read = bool(second)
                self._graphs[first].disabled = graph.disabled & nodes.keys() if graph else set()
            case RecordKind.UPDATE_NODE:
                ((handle, node),) = self._described.pop(thread).items()
                if graph and _changes(graph, handle):
                    graph.nodes[handle] = node
            case RecordKind.ENABLE_NODE if graph and _changes(graph, second):
                (graph.disabled.discard if any(payload) else graph.disabled.add)(second)
            case RecordKind.DESTROY_GRAPH:
                self._graphs.pop(first, None)
            case RecordKind.LAUNCH_GRAPH:
                self._launch(graph, call._replace(action="work", event=first), payload)

    def _new_node(self, work: Work, payload: bytes) -> _Node:
        _, kind, digest, kernel_or_event = records.NODE.unpack_from(payload)
        pointers = records.pointers_in(payload := payload[records.NODE.size :])
        if kernel := self._kernels.get(kernel_or_event):
            uses = kernel.uses(pointers)
        else:
            sides = zip(kernels.of_a_copy(payload), pointers, strict=True)
            uses = [PointerUse(access, pointer, frozenset()) for access, pointer in sides]
        node = _Node(next(self._ids), kind, digest, kernel_or_event, kernel, work, uses)
        # torch.compile frees the memory that its graphs use, and makes sure that nothing gets it.
        if uses and not self._compiling:
            accesses = tuple(use.access for use in uses)
            self._log(Call("capture", NO_STREAM, work, node.id, accesses=accesses))
            gone = weakref.finalize(node, self._log, Call("forget node", NO_STREAM, event=node.id))
            gone.atexit = False
        return node

    def _launch(self, graph: _ExecutableGraph | None, call: Call, payload: bytes) -> None:
        if self._follows_data and not (graph and graph.is_read and _has_only_read_nodes(graph)):
            assert call.work
            self._log(Call("not followed", NO_STREAM, call.work._replace(called="")))
        if not graph:
            return self._log(call)
        if payload not in graph.launches:
            if len(graph.launches) >= LAUNCHES_KEPT:
                graph.launches.clear()
            graph.launches[payload] = self._launch_of(graph, payload)
        nodes, ((_, _, accesses), *rest) = graph.launches[payload]
        self._log(call._replace(accesses=accesses, nodes=nodes))
        for action, event, accesses in rest:
            work = call.work if accesses else None
            self._log(Call(action, call.stream, work, event, call.thread, accesses))

    def _launch_of(
        self, graph: _ExecutableGraph, payload: bytes
    ) -> tuple[tuple[GraphNode, ...], list[_Step]]:
        """The nodes with their accesses, and the steps in which the launch's stream takes them."""
        # A graph can know a kernel by another handle than a plain launch does.
        watched = {(k.symbol, *k.parameters): k for k in self._kernels.values() if k.was_watched}
        described = []
        for handle, node in graph.nodes.items():
            if (kernel := node.kernel) and not kernel.was_watched:
                kernel = watched.get((kernel.symbol, *kernel.parameters), kernel)
            described.append((kernel, [] if handle in graph.disabled else node.uses))
        accesses = accesses_of_nodes(described, records.pointers_in(payload))
        nodes: list[GraphNode] = []
        steps: list[_Step] = []
        part: dict[BufferAccess, None] = {}
        for (handle, node), after, its in zip(
            graph.nodes.items(), graph.after, accesses, strict=True
        ):
            nodes.append(
                GraphNode(0 if handle in graph.disabled else node.id, node.work, after, its)
            )
            part |= dict.fromkeys(a._replace(writes=True) if a.changed else a for a in its)
            if action := STREAM_ACTIONS.get(node.kind):
                steps += [("touch", 0, tuple(part)), (action, node.event, ())]
                part = {}
        return tuple(nodes), [*steps, ("touch", 0, tuple(part))]


def _has_only_read_nodes(graph: _ExecutableGraph) -> bool:
    return all(node.kind != NodeKind.UNREAD for node in graph.nodes.values())


def _changes(graph: _ExecutableGraph, handle: int) -> bool:
    """Prepare for a change to a node, and return whether the node is known.

    After cuGraphExecUpdate it is not, since the program names it as it was in the first graph.
    """
    graph.launches.clear()
    graph.is_read &= handle in graph.nodes
    return handle in graph.nodes


def _sorted(nodes: dict[int, _Node], edges: list[tuple[int, int]]) -> _ExecutableGraph:
    """Put each node after those that it depends on.

    To the rest of the program, a launch is its nodes in this order. So an event is recorded as
    early as the edges allow, and is waited for as late.
    """
    before: dict[int, list[int]] = {handle: [] for handle in nodes}
    for source, target in edges:
        before[target].append(source)
    order = list(TopologicalSorter(before).static_order())
    waits = {h: {h} if nodes[h].kind == NodeKind.WAIT else set() for h in order}
    signals = {h: {h} if nodes[h].kind in STREAM_ACTIONS and not waits[h] else set() for h in order}
    for handle in order:
        waits[handle].update(*(waits[each] for each in before[handle]))
    for handle in reversed(order):
        for each in before[handle]:
            signals[each] |= signals[handle]
    order.sort(key=lambda handle: (len(waits[handle]), -len(signals[handle])))
    index = {handle: n for n, handle in enumerate(order)}
    after = [tuple(index[each] for each in before[handle]) for handle in order]
    return _ExecutableGraph({handle: nodes[handle] for handle in order}, after)
