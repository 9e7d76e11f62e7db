"""The ordering logic, with no GPU."""

import gzip
import itertools
import json
import pickle

import pytest
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

from hazardbook.streams.analysis import ProcessAnalysis, TraceAnalysis
from hazardbook.streams.events import Call, Stream, Work
from hazardbook.streams.tracer import Trace

LEGACY = Stream(1, 0, "legacy")
BLOCKING, OTHER_BLOCKING = Stream(1, 10, "blocking"), Stream(1, 11, "blocking")
FREE, OTHER_FREE = Stream(1, 20, "non-blocking"), Stream(1, 21, "non-blocking")
ELSEWHERE = Stream(2, 30, "non-blocking")


def work(stream, line):
    return Call("work", stream, Work(f"kernel{line}", "a.py", line))


def fence(first, then):
    return [Call("record", first, event=1), Call("wait", then, event=1)]


def follow(calls, data=False):
    """A host's wait for a stream or a device is logged in two steps, and written here as one."""
    whole, marks = TraceAnalysis(data), {"sync stream": "mark", "sync device": "mark device"}
    seen = Trace(data, whole.results)
    seen.process = ProcessAnalysis(whole)
    for call in calls:
        if call.action in marks:
            seen.process.follow(call._replace(action=marks[call.action], event=-1))
            call = call._replace(action="sync event", event=-1)
        seen.process.follow(call)
    return seen


def test_both_directions_are_reported_with_an_example():
    (found,) = follow([work(FREE, 1), work(LEGACY, 2), work(FREE, 3), work(LEGACY, 2)]).findings
    assert (found.line, found.names, found.count) == (2, ["kernel2"], 2)
    assert (found.may_overtake.line, found.may_be_overtaken_by.line) == (1, 3)


@pytest.mark.parametrize(("first", "then"), [(LEGACY, FREE), (FREE, LEGACY)])
def test_what_orders_two_streams(first, then):
    def races(*between):
        return bool(follow([work(first, 1), *between, work(then, 2)]).findings)

    assert races()
    assert not races(*fence(first, then))
    assert not races(Call("sync stream", first))
    assert not races(Call("sync device", LEGACY))
    assert not races(Call("record", first, event=1), Call("sync event", LEGACY, event=1))
    assert not races(*fence(first, OTHER_FREE), *fence(OTHER_FREE, then))
    assert not races(*fence(first, BLOCKING), *fence(BLOCKING, then))
    assert races(*fence(then, first))
    assert races(*reversed(fence(first, then)))
    assert races(Call("sync stream", then))
    assert races(Call("sync device", ELSEWHERE))


@pytest.mark.parametrize("other", [BLOCKING, ELSEWHERE])
def test_blocking_streams_and_other_gpus_are_not_reported(other):
    assert not follow([work(other, 1), work(LEGACY, 2), work(other, 3)]).findings


def test_the_legacy_stream_waits_for_a_blocking_stream_that_is_gone():
    gone = *fence(FREE, BLOCKING), Call("destroy stream", BLOCKING)
    assert not follow([work(FREE, 1), *gone, work(LEGACY, 2)]).findings


def over_before(calls):
    """For each call, those that are over before it, from an explicit graph."""
    before, host, events = [], set(), {}
    for n, (action, stream, _, event, *_) in enumerate(calls):
        behind = set(host)
        for m, earlier in enumerate(calls[:n]):
            kinds = {stream.kind, earlier.stream.kind}
            queued = earlier.action in ("work", "record", "wait")
            if queued and (earlier.stream == stream or kinds == {"legacy", "blocking"}):
                behind |= before[m] | {m}
        if action == "wait":
            behind |= events.get(event, set())
        before.append(behind)
        if action == "record":
            events[event] = behind
        host |= {
            "sync stream": behind,
            "sync event": events.get(event, set()),
            "sync device": set(range(n)),
        }.get(action, set())
    return before


def unordered_by_brute_force(calls):
    before, lines = over_before(calls), set()
    for (m, a), (n, b) in itertools.combinations(enumerate(calls), 2):
        racing = {a.stream.kind, b.stream.kind} == {"legacy", "non-blocking"}
        if a.work and b.work and racing and m not in before[n]:
            lines.add((a.work.line, "later") if a.stream == LEGACY else (b.work.line, "earlier"))
    return lines


streams = st.sampled_from([LEGACY, BLOCKING, OTHER_BLOCKING, FREE, OTHER_FREE])
orderings = st.sampled_from(["record", "wait"] * 3 + ["sync stream", "sync event", "sync device"])
waits = st.builds(lambda *given: Call(*given), orderings, streams, st.none(), st.integers(1, 2))
programs = st.lists(st.builds(work, streams, st.integers(1, 4)) | waits, min_size=6, max_size=24)


@pytest.mark.slow
@settings(max_examples=500)
@given(programs)
def test_the_clocks_agree_with_brute_force(calls):
    findings = follow(calls).findings
    lines = {(found.line, "earlier") for found in findings if found.may_overtake}
    lines |= {(found.line, "later") for found in findings if found.may_be_overtaken_by}
    assert lines == unordered_by_brute_force(calls)


def weight(seen):
    order, legacy, races = seen.process._order, seen.process._legacy, seen.process._races
    held = order._tails, order._events, order._finished, legacy._lines, legacy._contexts
    return len(pickle.dumps([held, races._segments, seen.hazards]))


def test_clocks_do_not_grow_with_streams_that_are_done():
    def size(count):
        streams = [Stream(1, 1000 + n, "non-blocking") for n in range(count)]
        steps = ("sync stream", "destroy stream")
        calls = (
            call
            for each in streams
            for call in (work(each, 1), *fence(each, FREE), *(Call(s, each) for s in steps))
        )
        return len(follow(calls).process._order._tails[FREE])

    assert size(2000) == size(20)


def test_memory_does_not_grow_with_launches():
    def size(rounds):
        calls = (
            call
            for n in range(rounds)
            for call in (
                work(LEGACY, n % 7),
                work(FREE, 9),
                Call("record", FREE, event=n),
                Call("forget", LEGACY, event=n),
            )
        )
        return weight(follow(calls))

    assert size(20_000) < size(2_000) + 50


def recorded(name):
    """The order of the calls in GPU4PySCF's set-up, as a GPU gave it."""
    with gzip.open(ROOT / f"tests/traces/{name}.json.gz") as file:
        for action, stream, done, event in json.load(file):
            yield Call(action, Stream(*stream), done and Work(*done), event)


def test_the_recorded_set_up_has_the_race():
    findings = follow(recorded("non-blocking")).findings
    (culprit,) = (found for found in findings if found.called.startswith("fill_int3c2e in "))
    assert (culprit.file, culprit.line) == ("df/int3c2e_bdiv.py", 278)
    assert culprit.may_overtake.name == "cuMemsetD8Async"
    reader = culprit.may_be_overtaken_by
    assert "gemm_f64" in reader.name and (reader.file, reader.line) == ("df/df.py", 595)
    assert len({(found.file, found.line) for found in findings}) == 10


@pytest.mark.parametrize("name", ["blocking", "fenced"])
def test_the_recorded_cures_are_silent(name):
    seen = follow(recorded(name))
    assert seen.work > 2000 and not seen.findings
