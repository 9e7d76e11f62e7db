"""The detectors that follow data, on written and on recorded logs. They need no GPU."""

import itertools
import json
import lzma
import subprocess
from pathlib import Path

import pytest
from check_samples import needs_nvcc
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from test_streams_order import (
    BLOCKING,
    FREE,
    LEGACY,
    OTHER_BLOCKING,
    OTHER_FREE,
    fence,
    follow,
    over_before,
    streams,
    waits,
    weight,
    work,
)
from traces.record import replayed

from hazardbook.gpu import compiler
from hazardbook.streams.capture.modules import has_a_wait
from hazardbook.streams.detectors.races import DEFERRED_KEPT, overlap
from hazardbook.streams.events import NO_STREAM, BufferAccess, Call, GraphNode, MemoryBlock, Work

SEGMENT, SIZE = 2**40, 1024
X, Y = SEGMENT + SIZE, SEGMENT + 2 * SIZE
GRAPH = 7
LOGS = {
    title: log
    for path in sorted(ROOT.glob("tests/traces/*.json.xz"))
    for title, log in json.loads(lzma.decompress(path.read_bytes())).items()
}
CORRECT_BUT_NOT_PROVABLY = {
    "sound: odd and even",
    "sound: columns",
    "sound: a watched kernel beside small work",
    "sound: scattered to different places",
    "sound: gathered from the other half",
    "sound: chunks from one array to another",
    "sound: handed between threads",
    "sound: kernels that wait for each other",
    "sound: woken by a host function",
    "sound: a flag that a kernel sets",
    "sound: round trips in JAX",
    "sound: training in JAX",
    "sound: JAX reads what CuPy has written",
    "sound: columns of a tensor",
    "sound: threads that allocate",
}


def uses(writes, stream, line, address=X, size=SIZE, step=4, **more):
    access = BufferAccess(address, SEGMENT, address, address + size, writes, step, **more)
    return work(stream, line)._replace(accesses=(access,))


def writes(*given, **more):
    return uses(True, *given, **more)


def reads(*given, **more):
    return uses(False, *given, **more)


def pool(action, line, address=X):
    return Call(action, NO_STREAM, Work("", "a.py", line), block=MemoryBlock(address, SIZE, True))


def traced(*calls):
    return follow(calls, data=True)


def kinds(seen):
    return " ".join(sorted({hazard.kind for hazard in seen.hazards})) or "sound"


@pytest.mark.parametrize("title", LOGS)
def test_a_recorded_program_gets_its_answer(title):
    seen = traced(*replayed(LOGS[title]))
    assert seen.work and kinds(seen) == title.partition(":")[0]
    assert seen.found != title.startswith("sound")
    assert seen.failed == (seen.found or title in CORRECT_BUT_NOT_PROVABLY)
    seen.accept(*(each.id for each in [*seen.unjudged, *seen.unchecked]))
    assert seen.failed == seen.found


def test_gpu4pyscfs_recorded_race_names_the_writer_of_the_integrals():
    seen = traced(*replayed(LOGS["race reuse: GPU4PySCF"]))
    (race,) = (
        h for h in seen.hazards if "gemm" in h.later.name and "fill_int3c2e" in h.earlier.called
    )
    assert (race.kind, race.writers) == ("race", (True, False))
    assert (race.earlier.file, race.earlier.line) == ("df/int3c2e_bdiv.py", 278)
    assert [f.shares_data for f in seen.findings if "fill_int3c2e" in f.called] == [True]


@pytest.mark.parametrize("pair", [(FREE, OTHER_FREE), (BLOCKING, OTHER_BLOCKING), (FREE, BLOCKING)])
def test_a_race_names_both_kernels_and_the_allocation(pair):
    seen = traced(pool("allocate", 1), writes(pair[0], 2), reads(pair[1], 3))
    assert str(seen).splitlines()[:4] == [
        "a.py:3: race: two streams use the same memory",
        "    kernel2 at a.py:2 writes it",
        "    kernel3 at a.py:3 reads it on another stream, and nothing orders the two",
        "    it was allocated at a.py:1",
    ]


@pytest.mark.parametrize(
    "calls",
    [
        [reads(FREE, 1), reads(OTHER_FREE, 2)],
        [writes(FREE, 1, size=512), writes(OTHER_FREE, 2, X + 512, 512)],
        [writes(FREE, 1), *fence(FREE, OTHER_FREE), writes(OTHER_FREE, 2)],
        [writes(LEGACY, 1), writes(BLOCKING, 2)],
    ],
)
def test_correct_sharing_is_silent(calls):
    seen = traced(*calls)
    assert not (seen.hazards or seen.unjudged or seen.failed)


@pytest.mark.parametrize(
    ("calls", "doubt"),
    [
        ([writes(FREE, 1, step=8), writes(OTHER_FREE, 2, X + 4, step=8)], "the same part"),
        ([writes(FREE, 1, step=0), writes(OTHER_FREE, 2, X + 64, step=0)], "the same part"),
        ([uses(None, FREE, 1), reads(OTHER_FREE, 2)], "whether one of them writes"),
        ([reads(FREE, 1, sampled=True), reads(OTHER_FREE, 2)], "too large to check"),
        ([uses(None, FREE, 1), reads(FREE, 2)._replace(starts_early=True)], "one of them writes"),
        (
            [writes(FREE, 1, step=0), reads(FREE, 2, X + 64, step=0)._replace(starts_early=True)],
            "the same part",
        ),
        (
            [writes(FREE, 1), Call("sync stream", FREE, thread=1), reads(OTHER_FREE, 2)],
            "another host thread",
        ),
        ([writes(FREE, 1), Call("call back", FREE), reads(OTHER_FREE, 2)], "a host function"),
        (
            [
                writes(FREE, 1),
                *fence(FREE, LEGACY),
                Call("call back", BLOCKING),
                reads(OTHER_FREE, 2),
            ],
            "a host function",
        ),
    ],
)
def test_a_pair_that_cannot_be_judged_fails_but_is_no_hazard(calls, doubt):
    seen = traced(*calls)
    assert seen.failed and not seen.found
    assert doubt in str(seen) and seen.incomplete == "1 pair could not be judged"


def test_a_sampled_array_still_races_with_a_writer():
    assert kinds(traced(reads(FREE, 1, sampled=True), writes(OTHER_FREE, 2))) == "race"


@pytest.mark.parametrize(
    ("between", "found"),
    [
        ([], "reuse"),
        (fence(OTHER_FREE, FREE), "sound"),
        ([Call("record", OTHER_FREE, event=2), Call("pool's query", LEGACY, event=2)], "sound"),
    ],
)
def test_a_block_that_is_handed_out_while_it_is_read(between, found):
    read = pool("allocate", 1), reads(OTHER_FREE, 2), *between
    assert kinds(traced(*read, pool("free", 3), pool("allocate", 4), writes(FREE, 5))) == found


def test_a_host_function_casts_no_doubt_on_work_that_it_does_not_come_after():
    early, elsewhere = Call("call back", FREE), Call("call back", OTHER_FREE)
    assert kinds(traced(early, writes(FREE, 1), elsewhere, reads(OTHER_FREE, 2))) == "race"


@pytest.mark.parametrize("since", [0, DEFERRED_KEPT + 1])
def test_a_race_is_found_however_much_work_has_come_since(since):
    between = [writes(FREE, 2, Y)] * since
    assert kinds(traced(writes(FREE, 1), *between, reads(OTHER_FREE, 3))) == "race"


def test_a_new_allocation_of_the_drivers_has_no_past():
    anew = Call(
        "allocate", NO_STREAM, Work("", "a.py", 2), block=MemoryBlock(SEGMENT, 4 * SIZE, False)
    )
    assert kinds(traced(writes(FREE, 1), anew, reads(OTHER_FREE, 3))) == "sound"
    assert kinds(traced(writes(FREE, 1), anew, writes(FREE, 4), reads(OTHER_FREE, 3))) == "race"


def test_a_pool_that_waited_is_believed_though_its_blocks_size_is_not_known():
    polled = Call("record", FREE, event=2), Call("pool's query", LEGACY, event=2)
    anew = pool("allocate", 2)._replace(block=MemoryBlock(X, 0, True))
    assert kinds(traced(reads(FREE, 1), *polled, anew, writes(OTHER_FREE, 3, X + 64))) == "sound"


def test_a_pools_query_does_not_order_the_programs_own_work():
    polled = Call("record", FREE, event=2), Call("pool's query", LEGACY, event=2)
    assert kinds(traced(writes(FREE, 1), *polled, reads(OTHER_FREE, 2))) == "race"


BEGIN, END = (Call(f"{which} capture", NO_STREAM, event=GRAPH) for which in ("begin", "end"))
CAPTURED = writes(NO_STREAM, 2)._replace(action="capture", event=GRAPH)
TEMPORARY = BEGIN, pool("allocate", 1), CAPTURED, pool("free", 3), END
WORKSPACE = pool("allocate", 1), BEGIN, CAPTURED, END


@pytest.mark.parametrize(
    ("calls", "found"),
    [
        (TEMPORARY, "sound"),
        ([*TEMPORARY, pool("allocate", 4, Y)], "sound"),
        ([*TEMPORARY, pool("allocate", 4)], "graph"),
        ([BEGIN, pool("allocate", 1), END, BEGIN, CAPTURED, END, pool("free", 3)], "sound"),
        ([BEGIN, END, *WORKSPACE, pool("free", 3)], "graph"),
        (WORKSPACE, "sound"),
        ([*WORKSPACE, pool("free", 3)], "graph"),
    ],
)
def test_a_graph_whose_memory_has_changed_hands(calls, found):
    assert (
        kinds(
            traced(*calls, work(FREE, 9)._replace(nodes=(GraphNode(GRAPH, CAPTURED.work, (), ()),)))
        )
        == found
    )
    assert kinds(traced(*calls)) == "sound"


@pytest.mark.parametrize(("address", "found"), [(X, "overlap"), (Y, "sound")])
def test_a_kernel_that_overlaps_its_producer_with_no_wait(address, found):
    assert (
        kinds(traced(writes(FREE, 1), reads(FREE, 2, address)._replace(starts_early=True))) == found
    )


@pytest.mark.parametrize("arch", ["sm_90", "sm_120"])
@pytest.mark.parametrize("assembled", [False, True])
def test_a_wait_is_found_in_the_code_of_its_own_kernel_alone(arch, assembled):
    ptx = compiler.ptx(ROOT / "kernels/dependent-launch/pair.cu", arch)
    image = compiler.assemble(ptx, arch) if assembled else ptx.encode()
    found = [has_a_wait(image, name) for name in ("consume", "produce", "cons")]
    assert found == [True, False, None]


@pytest.mark.slow
@needs_nvcc
@pytest.mark.parametrize(
    ("built_for", "options", "expected"),
    [
        ([80, 90, 120], ["-no-compress"], [True, False]),
        ([80], ["-no-compress"], [None, None]),
        ([90], ["-Xfatbin", "-compress-all"], [None, None]),
    ],
)
def test_a_fatbins_wait_is_read_from_whole_cubins_for_hopper_or_later(
    tmp_path, built_for, options, expected
):
    codes = [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in built_for]
    source = ROOT / "kernels/dependent-launch/pair.cu"
    command = ["nvcc", "-fatbin", f"-I{Path(compiler.__file__).parent}", *codes, *options]
    subprocess.run([*command, source, "-o", tmp_path / "k"], check=True)
    image = (tmp_path / "k").read_bytes()
    assert [has_a_wait(image, name) for name in ("consume", "produce")] == expected


programs = st.lists(
    st.builds(uses, st.booleans(), streams, st.integers(1, 4), st.sampled_from([X, Y])) | waits,
    min_size=6,
    max_size=24,
)


@pytest.mark.slow
@settings(max_examples=400)
@given(programs)
def test_races_agree_with_brute_force(calls):
    before = over_before(calls)
    racing = {
        frozenset((a.work.line, b.work.line))
        for (m, a), (n, b) in itertools.combinations(enumerate(calls), 2)
        if a.work and b.work and m not in before[n]
        if a.accesses[0].pointer == b.accesses[0].pointer
        if a.accesses[0].writes or b.accesses[0].writes
    }
    seen = traced(*calls)
    assert {frozenset(line for _, line in h.lines) for h in seen.hazards} == racing
    assert not seen.unjudged


def test_memory_does_not_grow_with_launches_that_race():
    def size(launches):
        return weight(traced(*(writes((FREE, OTHER_FREE)[n % 2], n % 6) for n in range(launches))))

    assert size(18_000) == size(3_000)


axes = st.tuples(st.integers(0, 12), st.integers(1, 4), st.integers(1, 6))


@settings(max_examples=300)
@given(axes, axes)
def test_two_strided_views_are_said_to_meet_or_not_only_if_that_is_so(one, other):
    def seen_and_true(first, count, stride):
        touched = range(start := X + 4 * first, start + 4 * stride * count, 4 * stride)
        return BufferAccess(start, SEGMENT, start, touched[-1] + 1, True, 4 * stride), set(touched)

    (a, in_a), (b, in_b) = seen_and_true(*one), seen_and_true(*other)
    assert overlap(a, b) in ("maybe", "yes" if in_a & in_b else "no")


@settings(max_examples=200)
@given(
    st.lists(
        st.tuples(st.booleans(), st.sampled_from([X, Y]), st.sets(st.integers(0, 6))), max_size=7
    )
)
def test_the_branches_of_a_graph_agree_with_brute_force(described):
    nodes, before = [], []
    for n, (is_a_write, address, after) in enumerate(described):
        call, after = uses(is_a_write, FREE, n, address), tuple(m for m in after if m < n)
        nodes.append(GraphNode(n, call.work, after, call.accesses))
        before.append({*after}.union(*(before[m] for m in after)))
    racing = {
        (m, n)
        for (m, a), (n, b) in itertools.combinations(enumerate(described), 2)
        if m not in before[n] and a[1] == b[1] and (a[0] or b[0])
    }
    seen = traced(work(FREE, 9)._replace(nodes=tuple(nodes)))
    assert {(hazard.earlier.line, hazard.later.line) for hazard in seen.hazards} == racing


def test_the_lines_that_race_with_one_are_listed_under_it():
    seen = traced(writes(FREE, 1), writes(FREE, 2), reads(OTHER_FREE, 3))
    assert str(seen).count(": race:") == 1 and len(seen.hazards) == 2
    assert "likewise with kernel1 at a.py:1" in str(seen)
