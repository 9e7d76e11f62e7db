"""The verdicts on each machine's stored rows, without running a notebook a second time.

They are cached under all that they depend on: the package, the case, and that machine's rows.
"""

import json
from dataclasses import asdict, replace
from pathlib import Path

from hazardbook.gpu.cache import keep, recall
from hazardbook.lab.cases import Case
from hazardbook.lab.claims import Claim
from hazardbook.records import format as form
from hazardbook.records import store
from hazardbook.reports.chapter import Chapter
from hazardbook.runs.settings import Settings

THE_LIST = ""  # stands in for a machine, in the entry that has the claims themselves
Keys = dict[str, object]


def judged(cases: list[Case], results: Path) -> dict[Case, list[Claim]]:
    wanted = {case: keys(case, results) for case in cases}
    known = {case: _recalled(wanted[case]) for case in cases}
    if unknown := [case for case in cases if known[case] is None]:
        from hazardbook.runs.execute import replay  # papermill is slow to import

        chapters = replay(unknown, Settings(str(results.resolve()), draw=False))
        for case, chapter in zip(unknown, chapters, strict=True):
            remember(chapter, wanted[case], keys(case, results))
            known[case] = chapter.judged()
    return {case: claims or [] for case, claims in known.items()}


def keys(case: Case, results: Path) -> Keys:
    common = case.code_hash()
    records = store.of_each_gpu(store.load(results, case.name))
    return {THE_LIST: common} | {
        machine: (common, {n: replace(e, csv=form.checksum(e.csv)) for n, e in record.items()})
        for machine, record in records.items()
    }


def remember(chapter: Chapter, before: Keys, after: Keys) -> None:
    """Keep a run's verdicts, but not on anything that changed while it ran."""
    claims = chapter.judged()
    for name in (name for name in before if before[name] == after.get(name)):
        if name == THE_LIST:
            keep(before[name], json.dumps([asdict(claim) for claim in claims]).encode())
        else:
            own = {c.text: asdict(c.machines[name]) for c in claims if name in c.machines}
            keep(before[name], json.dumps(own).encode())


def _recalled(wanted: Keys) -> list[Claim] | None:
    entries = {name: json.loads(recall(key) or "null") for name, key in wanted.items()}
    if None in entries.values():
        return None
    claims = entries.pop(THE_LIST)
    for claim in claims:
        text = claim["text"]
        claim["machines"] = {name: own[text] for name, own in entries.items() if text in own}
    return [Claim.from_json(claim) for claim in claims]
