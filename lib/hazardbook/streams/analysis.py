"""Giving the log of each traced process to the detectors, and gathering what they find."""

from collections import Counter
from dataclasses import dataclass, field, replace

from hazardbook.launches import KnownLaunch
from hazardbook.streams.allocations import AllocationTable
from hazardbook.streams.detectors.branches import BranchDetector
from hazardbook.streams.detectors.graphs import GraphDetector
from hazardbook.streams.detectors.hazards import Hazard, HazardSet
from hazardbook.streams.detectors.legacy import LegacyStreamDetector, LegacyStreamUse
from hazardbook.streams.detectors.races import StreamRaceDetector
from hazardbook.streams.detectors.unchecked import REASONS, UncheckedDetector, UncheckedWork
from hazardbook.streams.events import Call
from hazardbook.streams.order import StreamOrder

ABOUT_NODES = ("begin capture", "capture", "end capture", "forget node")


@dataclass
class TraceResults:
    """What a trace has found by some moment. `Trace` describes the fields, and presents them."""

    work: int
    findings: list[LegacyStreamUse]
    hazards: list[Hazard]
    unjudged: list[Hazard]
    unchecked: list[UncheckedWork]
    not_followed: Counter[str]
    launches: dict[str, list[KnownLaunch]] = field(default_factory=dict)
    launches_left_out: Counter[str] = field(default_factory=Counter)
    log: list[Call] = field(default_factory=list)  # only if it was asked for


class TraceAnalysis:
    """The findings of all the processes. A mistake that several of them make is one finding."""

    def __init__(self, data: bool) -> None:
        self.work, self._follows_data = 0, data
        self.hazards, self.unchecked = HazardSet(), UncheckedDetector()
        self.legacy_uses: dict[tuple[str, int], LegacyStreamUse] = {}
        self.shares_data: dict[tuple[str, int], bool | None] = {}

    def results(self) -> TraceResults:
        unchecked = self.unchecked.unchecked
        shared = dict.fromkeys((each.work.file, each.work.line) for each in unchecked)
        shared |= self.shares_data
        otherwise = False if self._follows_data else None
        findings = [
            replace(use, shares_data=shared.get(line, otherwise))
            for line, use in self.legacy_uses.items()
            if use.may_overtake or use.may_be_overtaken_by
        ]
        hazards, not_followed = self.hazards, self.unchecked.not_followed.copy()
        return TraceResults(
            self.work, findings, hazards.certain, hazards.doubtful, unchecked, not_followed
        )


class ProcessAnalysis:
    """The detectors for one process, which has its own streams and addresses."""

    def __init__(self, whole: TraceAnalysis) -> None:
        self._whole, self._order, self._allocations = whole, StreamOrder(), AllocationTable()
        self._legacy = LegacyStreamDetector(self._order, whole.legacy_uses)
        self._races = StreamRaceDetector(
            self._order, self._allocations, whole.hazards, whole.shares_data
        )
        self._graphs = GraphDetector(self._allocations, whole.hazards)
        self._branches = BranchDetector(whole.hazards)

    def follow(self, call: Call) -> None:
        action, work = call.action, call.work
        if block := call.block:
            if self._graphs.pointers:
                self._graphs.follow_allocation(call, block)
            if action in ("allocate", "free"):
                self._allocations.follow(call, block, self._order.time)
                if not block.pooled:
                    self._races.forget(block)
            return
        self._order.follow(call)
        if work and action == "work":
            self._whole.work += 1
            self._legacy.add(call.stream, work)
            if call.nodes:
                self._graphs.launch(call.nodes, work)
                self._branches.launch(call.event, call.nodes, work)
            if call.accesses:
                self._races.add(call)
        elif action == "touch" and call.accesses:
            self._races.add(call)
        elif action == "host access":
            self._graphs.follow_host_access(call)
            self._races.add_host_access(call)
        elif action in ABOUT_NODES:
            self._graphs.follow(call, self._order.time)
        elif work and action in REASONS:
            self._whole.unchecked.add(call, work)
