"""Failure records, as libraries print them and as people paste them."""

import itertools
import json
import random
import re

import pytest
from interleaved_logs import is_part_of
from tma_samples import (
    GOOD,
    OTHER,
    PRINTERS,
    REPORTED,
    causes,
    cutlass,
    flashinfer,
    read,
    reading,
    tilelang,
)

from hazardbook.tma.reading import BLOCK

FAILED = "Error: Failed to initialize the TMA descriptor"
EMPTY = GOOD._replace(shape=(64, 0, 5))


def codes(*parts):
    return [(seen.descriptor, seen.errors) for seen in reading(*parts).sightings]


def squeezed(line):
    return " ".join(line.split())


UNTIDY = {
    "as printed": lambda n, line: line,
    "Windows": lambda n, line: line.replace("\n", "\r\n"),
    "collapsed": lambda n, line: " ".join(line.split()) + "\n",
    "no-break spaces": lambda n, line: line.replace(" ", "\xa0"),
    "quoted": lambda n, line: f"> {line}",
    "double spaced": lambda n, line: f"{line}\n",
    "coloured": lambda n, line: f"\x1b[1;36m(Worker pid=77)\x1b[0;0m {line[:-1]}\x1b[0m\n",
    "timestamps": lambda n, line: f"2026-03-01T10:00:{n:02}.{n * 7919}Z [rank2]: {line}",
    "numbered": lambda n, line: f"{n + 95}:{line}",
    "Docker": lambda n, line: json.dumps({"log": line, "time": n}) + "\n",
    "counted": lambda n, line: f"{n + 95}: {line}",
    "counted in brackets": lambda n, line: f"[{n}] {squeezed(line)}\n",
    "hashes": lambda n, line: f"{n * 2654435761 % 2**32:08x} {squeezed(line)}\n",
    "suffixed": lambda n, line: f"{line[:-1]}\x1b[32m [repeated {n}x across cluster]\x1b[0m\n",
    "colours without escapes": lambda n, line: f"[36m(pid=7)[0m{line}",
    "key=value": lambda n, line: f"ts={n} rank=1 msg={json.dumps(line[:-1])} seq={n}\n",
    "JSON": lambda n, line: json.dumps({"at": n, "message": line[:-1], "pid": 4}) + "\n",
    "among other lines": lambda n, line: f"INFO hidden dim 4096, format 2\nINFO dim 7\n{line}",
}


@pytest.mark.parametrize("form", UNTIDY)
@pytest.mark.parametrize("printer", PRINTERS)
def test_untidy_logs_read_as_clean_ones(printer, form):
    lines = [UNTIDY[form](n, line) for n, line in enumerate(printer() * 3)]
    found = reading(lines)
    assert [(x.descriptor, x.errors, x.count) for x in found.sightings] == [(GOOD, [700], 3)]
    assert not found.damaged


WRAPPED = {
    "JSON": lambda text: json.dumps({"pid": 7, "message": text, "level": "error"}),
    "JSON twice": lambda text: json.dumps({"log": json.dumps({"message": text})}),
    "an array of entries": lambda text: json.dumps([{"m": x} for x in text.splitlines()]),
    "repr": lambda text: f"RuntimeError({text!r})",
    "syslog": lambda text: "host app[812]: " + text.replace("\n", "#012"),
    "one prefix": lambda text: f"(Worker pid=7) ERROR {text}",
    "one line": squeezed,
    "slashes": lambda text: text.replace("\n", " / "),
    "carriage returns": lambda text: text.replace("\n", "\r"),
}


@pytest.mark.parametrize("form", WRAPPED)
@pytest.mark.parametrize("printer", PRINTERS)
def test_records_inside_one_entry(printer, form):
    text = WRAPPED[form]("".join(printer() + printer(OTHER)))
    assert codes(text) == [(GOOD, [700]), (OTHER, [700])] and not reading(text).damaged


@pytest.mark.parametrize("printer", PRINTERS)
def test_any_lines_joined_and_any_suffix(printer):
    for seed in range(100):
        rng = random.Random(seed)
        ends = rng.choices([" ", "; ", " | ", " (see above)\n", "`\n", "\n"], k=20)
        lines = [line[:-1] + end for line, end in zip(printer(), ends, strict=False)]
        if printer in (cutlass, tilelang):  # whose aligned labels need no likeness of prefix
            assert codes(lines) == [(GOOD, [700])], seed
        else:
            (seen,) = reading(lines).sightings
            assert is_part_of(seen, GOOD) and seen.errors == [700], seed


def test_fields_as_keys_in_any_order():
    keys = {"boxDim": [64, 16], "oobFill": 0, "globalDim": [64, 0], "format": 6, "dim": 2}
    for line in json.dumps(keys), " ".join(f"{key}={value}" for key, value in keys.items()):
        ((descriptor, _),) = codes(line)
        assert descriptor[:5] == (6, None, (64, 0), None, (64, 16))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"{FAILED} 999", [999]),
        (f"{FAILED} 715Traceback (most recent call last):", [715]),
        (f"{FAILED} 7002026-03-01 10:00:07 INFO", [700]),
        (f"It says `{FAILED} 801`, 3 times.", [801]),
        (f"{FAILED}. an illegal memory access was encountered", [700]),
        (f"{FAILED} due to tensor memory not completely freed", [721]),
        (f"{FAILED} due to operation not supported on global/shared address space", [717]),
        (f"{FAILED} due to a new kind of trouble", ["a new kind of trouble"]),
        (f"{FAILED} A_desc with error code 1", [1]),
        (f"{FAILED} A_desc: CUresult.CUDA_ERROR_INVALID_CONTEXT", [201]),
        (f"{FAILED} A_desc", []),
        (f"{FAILED} 0", []),
        (f"{FAILED} 12,11", []),
        ("cuTensorMapEncodeTiled (3D, 'Q') failed: CUresult=716", [716]),
    ],
)
def test_an_error_line_gives_its_code_alone_or_with_a_record(line, expected):
    (bare,) = reading(line).sightings
    assert bare.errors == expected and bare.causes and len(bare.missing) == 10
    assert codes(cutlass()[:-1], line) == [(GOOD, expected)]
    assert codes(line, "\n", flashinfer()[1:]) == [(GOOD, expected)]


@pytest.mark.parametrize("first", PRINTERS)
@pytest.mark.parametrize("second", PRINTERS)
def test_each_record_gets_its_own_code(first, second):
    assert codes(first(GOOD, 715), second(OTHER, 801)) == [(GOOD, [715]), (OTHER, [801])]


def test_a_repeated_scrap_is_dropped_and_a_new_code_is_not():
    assert codes(cutlass()[6:], cutlass(), f"{FAILED} 700\n", cutlass()[:5]) == [(GOOD, [700])]
    assert [errors for _, errors in codes(cutlass(), f"{FAILED} 999\n")] == [[700], [999]]


@pytest.mark.parametrize("printer", PRINTERS)
def test_dropped_lines_leave_the_rest_to_be_read(printer):
    lines = printer(EMPTY, 1)
    needed = [x for x in lines if "descriptor" in x or re.search(r"64\W+0\W+5|tileSh|blockS", x)]
    for seed in range(200):
        rng = random.Random(seed)
        kept = [line for line in lines if line in needed or rng.random() < 0.6]
        found = reading(kept)
        (seen,) = found.sightings
        assert is_part_of(seen, EMPTY) and not found.damaged, seed
        assert [cause.id for cause in seen.causes] == ["zero-extent"], seed


def test_each_dropped_field_is_named():
    names = ["dtype", "rank", *GOOD._fields[1:]]
    for lost, name in enumerate(names, start=1):
        first, second = reading(cutlass()[:lost], cutlass()[lost + 1 :], cutlass(OTHER)).sightings
        assert (first.missing, first.errors, second.descriptor) == ((name,), [700], OTHER)


def test_junk_past_an_unknown_rank_is_not_blamed():
    assert causes([line for line in flashinfer() if "tmaFormat" not in line]) == ["earlier-fault"]
    assert causes(flashinfer(EMPTY, "invalid argument")[:3:2]) == ["zero-extent"]


@pytest.mark.parametrize(
    ("line", "missing"),
    [
        ("gmem_address   0x7f00...1\n", "address"),
        ("gmem_address   0x7f01xxxx\n", "address"),
        ("gmem_address   0x7f0000001000error: killed\n", "address"),
        ("boxDim         0x7ffc00002e38\n", "box"),
        ("boxDim         (64,1\n", "box"),
        ("boxDim         \n", "box"),
    ],
)
def test_a_value_that_is_hidden_or_cut_is_missing(line, missing):
    (seen,) = reading(line if x[:6] == line[:6] else x for x in cutlass()).sightings
    assert seen.missing == (missing,) and is_part_of(seen, GOOD)


@pytest.mark.parametrize("printer", PRINTERS)
def test_a_null_pointer_and_a_single_axis(printer):
    line = GOOD._replace(address=0, shape=(64,), strides=(), box=(64,), element_strides=(1,))
    text = re.sub(r"Stride: 7.*", "Stride: ", "".join(printer(line))).replace("0x0", "(nil)")
    assert codes(text) == [(line, [700])]


def test_enumerations_by_name():
    names = ["format CU_TENSOR_MAP_DATA_TYPE_BFLOAT16\n", "swizzle CU_TENSOR_MAP_SWIZZLE_64B\n"]
    ((descriptor, _),) = codes(names[0], "boxDim [64, 8]\n", names[1])
    assert (descriptor.dtype, descriptor.swizzle) == (9, 2)


def test_tilelang_objects_before_it_calls_the_driver():
    lines = ["Invalid TMA descriptor arguments for tiled:\n", " [1] boxDim[0] is 48 * 16 bits\n"]
    narrow = GOOD._replace(box=(48, 16, 1), swizzle=1)
    assert causes(lines + tilelang(narrow)[1:]) == ["box-exceeds-swizzle"]


def test_deepgemm_prints_its_arguments_before_every_call():
    line = "Making TMA desc: global memory: 500 8, shared memory: 64 8, outer stride: {}, "
    line += "swizzle: 128 (base: 0), elem size: 2\n"
    assert (causes(line.format(500)), causes(line.format(512))) == (["stride-alignment"], [])


def test_a_record_across_two_blocks():
    text = "".join(cutlass())
    for before in range(0, len(text), 29):
        chatter = ("INFO shape=[4, 8]\n" * 100).ljust(BLOCK - before, "\n")
        assert codes(chatter, text.partition("\n")[2]) == [(GOOD, [700])]
    (seen,) = reading(json.dumps({"message": text * 2000})).sightings
    assert (seen.descriptor, seen.count) == (GOOD, 2000)


def shuffled(first, second, rng):
    queues = [list(first), list(second)]
    while queues := [queue for queue in queues if queue]:
        yield rng.choice(queues).pop(0)


@pytest.mark.parametrize(
    "form",
    [
        "[rank{}]: {}\n",
        "{}: {}\n",
        "(VllmWorker pid=8{}) {}\n",
        "[1,{}]<stderr>:{}\n",
        '{{"rank": {}, "message": "{}"}}\n',
        'msg="{1}" pid=8{0}\n',
    ],
)
@pytest.mark.parametrize("printer", PRINTERS)
def test_ranks_with_prefixes_are_told_apart(printer, form):
    records = [printer(GOOD, 700), printer(OTHER, 715)]
    ranks = [[form.format(n, line[:-1]) for line in lines] for n, lines in enumerate(records)]
    for seed in range(30):
        found = codes(shuffled(*ranks, random.Random(seed)))
        assert sorted(found) == [(GOOD, [700]), (OTHER, [715])], seed


@pytest.mark.parametrize("printer", PRINTERS)
def test_whole_lines_of_ranks_with_no_prefix_are_never_blended(printer):
    for seed in range(200):
        rng = random.Random(seed)
        ranks = [
            ["".join(lines[a:b]) for a, b in itertools.pairwise([0, *cuts, None])]
            for lines in (printer(GOOD) * 3, printer(OTHER) * 3)
            for cuts in [sorted(rng.sample(range(len(lines)), 3))]
        ]
        found = reading(shuffled(*ranks, rng))
        assert all(is_part_of(x, GOOD) or is_part_of(x, OTHER) for x in found.sightings), seed
        assert found.damaged or {GOOD, OTHER} <= {x.descriptor for x in found.sightings}, seed


@pytest.mark.parametrize("pieces", ["lines", "words"])
def test_mixed_ranks_never_make_a_descriptor_that_nobody_printed(pieces):
    ranks = [cutlass(GOOD), cutlass(OTHER)]
    if pieces == "words":
        ranks = [re.findall(r"\n?[A-Za-z][^\d(]*|0x\w+|\d+|.|\n", "".join(rank)) for rank in ranks]
    for seed in range(600):
        rng = random.Random(seed)
        cuts = [
            sorted([0, len(rank), *rng.sample(range(len(rank)), 1 + seed % 4)]) for rank in ranks
        ]
        bursts = [
            ["".join(rank[a:b]) for a, b in itertools.pairwise(cut)]
            for rank, cut in zip(ranks, cuts, strict=True)
        ]
        found = reading(shuffled(*bursts, rng), "\n", cutlass(REPORTED))
        *others, last = found.sightings
        assert all(is_part_of(x, GOOD) or is_part_of(x, OTHER) for x in others), seed
        assert last.descriptor == REPORTED and (found.damaged or len(others) >= 2), seed


def test_a_long_stretch_of_mixed_records_is_refused_to_its_end():
    pairs = zip(cutlass() * 100, cutlass(OTHER) * 100, strict=True)
    found, damaged = read(itertools.chain(*pairs), cutlass(REPORTED))
    assert found == [REPORTED] and damaged >= 190
