"""Finding a whole launch that shows an error of `check` in the emulator.

The launch search of `check` runs one block, with no real memory. A command for `hazardbook run`
needs a grid, every argument, and buffers with sizes and contents. So each candidate is first run
with ample buffers, to see how much of them it uses. The exact command is then run as well, and only
a command that has shown the fault is ever given out.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, takewhile
from typing import NamedTuple

from hazardbook.check.analyses.kernel import Kernel
from hazardbook.check.findings import Finding, LaunchLead
from hazardbook.check.search.leads import lead_of
from hazardbook.check.search.slicing import Field
from hazardbook.cpu.emulation import Emulation, LaunchFailed
from hazardbook.cpu.parameters import KernelCall
from hazardbook.cpu.programs import ChosenProgram
from hazardbook.cpu.requested import LaunchRequest, RequestedLaunch
from hazardbook.emulator.events import MemoryAccess, Observer
from hazardbook.emulator.executable import Segment
from hazardbook.emulator.kernels import LARGEST_SHARED
from hazardbook.emulator.memory import Buffer
from hazardbook.emulator.threads import Mask
from hazardbook.emulator.violations import OverLimit
from hazardbook.errors import BadInput, CouldNotCheck
from hazardbook.ir import ptx
from hazardbook.ir.effects import Variable
from hazardbook.ir.instructions import own_place
from hazardbook.ir.ssa import Node
from hazardbook.reproducers.candidates import (
    DATA,
    Candidate,
    candidates,
    shortened,
    with_other_sizes,
)
from hazardbook.reproducers.inputs import KernelInputs

# What `run` calls the faults that each rule of `check` predicts. It cannot see those of the others.
RULES_OF_RUN = {
    "shared-race": ("shared-race", "deadlock"),
    "global-race": ("global-race",),
    "missing-fence": ("global-race", "shared-race"),
    "stale-load": ("global-race", "shared-race", "deadlock"),
    "divergent-barrier": ("divergent-barrier", "deadlock", "barrier-count", "warp-mask"),
    "barrier-count": ("barrier-count", "deadlock", "divergent-barrier"),
    "warp-mask": ("warp-mask", "deadlock"),
    "uninitialised-shared": ("uninitialised-shared",),
    "out-of-bounds": ("out-of-bounds",),
    "proxy-fence": ("proxy-fence",),
}
# Budgets, which the effort multiplies. They count an instruction once for each `THREADS` threads.
FOR_A_LAUNCH, FOR_A_FINDING, TO_START, THREADS = 40_000, 300_000, 3_000, 1024
RERUNS = 2  # about as many times as a launch is repeated, to put one race in each order
# An instruction of a tensor core, or an access to scattered pages, takes far longer than most.
LAUNCH_SECONDS, FINDING_SECONDS = 3, 10
TOO_LONG = "its launches take too long (--effort gives them more time)"
USUAL_BLOCK = 128
MOST_FLAWED = 16  # launches that show the fault, after which the best of them will do


class Shown(NamedTuple):
    """A launch, and the error of `run` that stands for the finding."""

    request: LaunchRequest
    finding: Finding
    strays: int  # the errors that `check` does not report, which made-up data may have caused

    @property
    def flaws(self) -> tuple[int, bool]:
        return self.strays, self.finding.changes_result is False


class NotShown(Exception):
    """No launch showed the finding. The message says why, as the end of a sentence."""


class _TooLong(Exception):
    """A launch has used up its budget."""


class LaunchFinder:
    """Looks for launches of one kernel. `reported` is all that `check` has found in it."""

    def __init__(self, chosen: ChosenProgram, reported: Sequence[Finding], effort: int) -> None:
        self._chosen, self._reported, self._effort = chosen, reported, effort
        program, name = chosen
        call = KernelCall(emulation := Emulation(), program.kernel(name), program.declarations)
        self._kernel = emulation.loaded(call.kernel)
        self._inputs = KernelInputs(self._kernel, call.parameters, program.declarations)
        self._too_long = set[LaunchLead]()
        self._seen: list[Shown] = []  # every error of the exact launches so far

    def find(self, error: Finding, deadline: float) -> Shown:
        """`deadline` is a time of this process, after which no further launch is started."""
        self._deadline = deadline
        self._work, self._obstacle, self._tried = 0, "", set[LaunchRequest]()
        # One launch often shows all of a kernel's errors.
        if earlier := [s for s in self._seen if not s.strays and stands_for(s.finding, error)]:
            return min(earlier, key=lambda each: each.flaws)
        flawed: list[Shown] = []
        for candidate in takewhile(self._is_affordable, self._candidates(error)):
            # A result that changes only in a block of another shape says little of this one.
            shapes = {each.request.launch.block for each in flawed if not each.strays}
            if shapes - {candidate.lead.block} or not (found := self._try(candidate, error)):
                continue
            # Other data may let a race change the result, or avoid errors that these data caused.
            # If they do not, other sizes are likelier to, so the data are varied only once.
            others = (candidate._replace(data=data) for data in (() if flawed else DATA))
            more = (self._try(each, error) for each in takewhile(self._is_affordable, others))
            for shown in filter(None, chain([found], more)):
                if not any(shown.flaws):
                    return shown
                flawed.append(shown)
            if len(flawed) >= MOST_FLAWED:
                break
        if flawed:
            return min(flawed, key=lambda each: each.flaws)
        if self._inputs.follows_stored_pointers:
            raise NotShown("the kernel reads pointers from memory, which --args cannot give it")
        tried = f"none of the {len(self._tried):,} launches that were tried went wrong here"
        elsewhere = ". The code that reads the data may be in another kernel"
        late = TOO_LONG * (time.process_time() > deadline)
        raise NotShown(
            self._obstacle or late or tried + elsewhere * (error.rule == "missing-fence")
        )

    def _is_affordable(self, _: Candidate) -> bool:
        return self._work < FOR_A_FINDING * self._effort and time.process_time() < self._deadline

    def _candidates(self, error: Finding) -> Iterator[Candidate]:
        """Further leads take time to find, and the launch that showed the error usually does."""
        own = [*candidates([error.lead] if error.lead else [], self._inputs)]
        yield from own[: len(own) // 2]
        yield from candidates(self._leads(error), self._inputs)
        yield from own[len(own) // 2 :]

    def _leads(self, error: Finding) -> list[LaunchLead]:
        assert error.found_in
        program = ptx.lower(self._kernel.module, self._kernel.function)
        kernel = Kernel(program, error.found_in.usage, self._effort)
        places = {own_place(site.places) for site in error.sites}
        lines, positions = {p.line for p in places if p}, {site.position for site in error.sites}

        def is_a_site(node: Node) -> bool:
            return own.line in lines if (own := own_place(node.shown)) else node.line in positions

        leads = [*map(lead_of, kernel.runs_towards(is_a_site))]
        if not leads:  # then the emulator will say what it cannot run
            block = kernel.shape or (kernel.max_threads or USUAL_BLOCK, 1, 1)
            leads = [LaunchLead(kernel.launches[0], block, (1, 1, 1), (0, 0, 0), block[0], (), ())]
        by_shape = {lead.block: lead for lead in sorted(leads, key=_usual_sizes)}.values()
        return [*leads, *(other for lead in by_shape for other in with_other_sizes(lead))]

    def _most_shared(self, candidate: Candidate) -> int:
        if (known := candidate.lead.known.shared) is not None:
            return known
        variables = (node.effect for node in self._kernel.code.having(Variable))
        is_dynamic = any(
            isinstance(v, Variable) and v.space == "shared" and not v.size for v in variables
        )
        return (LARGEST_SHARED - self._kernel.size_of("shared")) * is_dynamic

    def _try(self, candidate: Candidate, error: Finding) -> Shown | None:
        if candidate.lead in self._too_long:
            shorter = shortened(candidate.lead)
            return shorter and self._try(candidate._replace(lead=shorter), error)
        ample = candidate.request(self._inputs, self._most_shared(candidate))
        if ample in self._tried:
            return None
        self._tried.add(ample)
        try:
            found, sizes, shared = self._run(ample, error, both_orders=False)
            if candidate.lead.known.shared is not None:
                shared = candidate.lead.known.shared
            exact = candidate.request(self._inputs, shared, sizes)
            return found and self._run(exact, error, both_orders=True)[0]
        except _TooLong:
            self._too_long.add(candidate.lead)
            self._obstacle = TOO_LONG
            return self._try(candidate, error) if self._is_affordable(candidate) else None
        except (BadInput, CouldNotCheck) as refusal:
            self._obstacle = str(refusal)
            return None

    def _run(
        self, request: LaunchRequest, error: Finding, *, both_orders: bool
    ) -> tuple[Shown | None, dict[Field | Variable, int], int]:
        """Also gives the bytes that it used of each buffer, and of dynamic shared memory."""
        meter = _Meter(FOR_A_LAUNCH * self._effort, LAUNCH_SECONDS * self._effort)
        emulation = Emulation(observers=[meter], both_orders=both_orders, quiet=True)
        self._work += TO_START
        try:
            requested = RequestedLaunch(emulation, request, lambda: self._chosen)
            with suppress(LaunchFailed):
                requested.run()
        except CouldNotCheck:
            if meter.is_spent:
                raise _TooLong from None
            raise
        finally:
            self._work += meter.work
        ends = {buffer.start: end for buffer, end in meter.ends.items() if buffer.space == "global"}
        sizes: dict[Field | Variable, int] = {
            Field(holder, at): ends.get(address, 0)
            for holder, at, address in requested.call.pointers
            if isinstance(holder, int)
        }
        errors = [each for each in emulation.result.findings if each.severity == "error"]
        self._work += RERUNS * meter.work * sum(bool(each.effect) for each in errors)
        same = [each for each in errors if stands_for(each, error)]
        strays = sum(not any(stands_for(e, known) for known in self._reported) for e in errors)
        self._seen += [Shown(request, each, strays) for each in errors] * both_orders
        return Shown(request, same[0], strays) if same else None, sizes, meter.dynamic_shared


def _usual_sizes(lead: LaunchLead) -> int:
    """How many of its arguments have not been changed to turn a branch."""
    return sum(int.from_bytes(data, "little") == lead.size for _, data in lead.arguments)


def stands_for(seen: Finding, predicted: Finding) -> bool:
    """Is a finding of `run` the fault that one of `check` is about?"""
    is_alike = seen.rule in RULES_OF_RUN.get(predicted.rule, ())
    return is_alike and not _lines(seen).isdisjoint(_lines(predicted))


def _lines(found: Finding) -> set[object]:
    return {own_place(site.places) or site.outline for site in found.sites}


class _Meter(Observer):
    """Notes how much of each buffer a launch uses, and ends the launch if it takes too long."""

    def __init__(self, budget: int, seconds: float) -> None:
        self.ends: dict[Buffer, int] = defaultdict(int)
        self.work, self._budget, self._deadline = 0, budget, time.process_time() + seconds

    @property
    def is_spent(self) -> bool:
        return self.work > self._budget or time.process_time() > self._deadline

    @property
    def dynamic_shared(self) -> int:
        shared = ((b.variable, end) for b, end in self.ends.items() if b.space == "shared")
        return max((end for variable, end in shared if variable and not variable.size), default=0)

    def accessed(self, access: MemoryAccess) -> None:
        buffer = access.buffer
        end = int((access.offsets % buffer.pitch).max()) + access.width
        self.ends[buffer] = max(self.ends[buffer], end)

    def executed(self, segment: Segment, active: Mask) -> None:
        self.work += (len(segment.steps) + 2) * math.ceil(len(active) / THREADS)
        if self.is_spent:
            raise OverLimit("it takes too long")
