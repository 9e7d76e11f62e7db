"""Seeded logs in which several ranks write their failure records to one file at once."""

import random
import re

from tma_samples import GOOD, OTHER, cutlass, flashinfer

from hazardbook import tma

FAILURES = [
    (GOOD, 700),
    (OTHER, 715),
    (GOOD._replace(dtype=9), 801),
    (GOOD._replace(shape=(64, 0, 5), address=0), 1),
    (GOOD._replace(box=(64, 384, 1)), 1),
    (GOOD._replace(strides=(1002, 6144)), 1),
    (OTHER._replace(box=(64, 8)), 1),
]
LABEL = r"\n?(?:l2Promotion|[A-Za-z][A-Za-z :]*) *"
# How a record is cut into single writes. The printers' own streams write pieces.
WRITES = {
    "lines": r".*\n",
    "pieces": rf"\n(?=Error|TMA)|{LABEL}|0x\w+|\d+|.|\n",
    "characters": r"(?s).",
}
FLASHINFER_PIECES = r" ?[A-Za-z][A-Za-z :]*|0x\w+|\d+| |\n"


def interleaved(seed, writes, printer=cutlass, chatter=False):
    """A log, and the failures that are in it. Each rank writes in bursts of random length."""
    rng = random.Random(seed)
    ranks = rng.choice([2, 2, 3, 4, 8])
    failures = rng.choices(FAILURES, k=ranks) if seed % 2 else [rng.choice(FAILURES)] * ranks
    pattern = FLASHINFER_PIECES if (printer, writes) == (flashinfer, "pieces") else WRITES[writes]
    queues = [re.findall(pattern, "".join(printer(*each))) * rng.randint(1, 2) for each in failures]
    if chatter:
        queues.append(["INFO a request has finished\n"] * 3)
    longest, log = len(queues[0]), []
    while queues := [queue for queue in queues if queue]:
        queue = rng.choice(queues)
        burst = rng.choice([1, 1, 2, rng.randint(1, longest), rng.randint(1, longest)])
        log += queue[:burst]
        del queue[:burst]
    return "".join(log), failures


def misreadings(report, failures):
    """What the report says that is true of none of the log's failures."""
    true = {(d, cause.id) for d, code in failures for cause in tma.diagnose(d, [code])}
    return [
        (seen.descriptor, cause.id)
        for seen in report.sightings
        for cause in seen.causes
        if not any(cause.id == cause_id and is_part_of(seen, d) for d, cause_id in true)
    ]


def is_part_of(seen, whole):
    """Lists are compared as far as both go, since a record with no rank keeps its padding."""
    return all(
        given in (None, true) or (isinstance(true, tuple) and given[: len(true)] == true)
        for given, true in zip(seen.descriptor, whole, strict=True)
    )
