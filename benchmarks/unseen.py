"""`hazardbook check` on repositories that its rules had never seen. Needs no GPU.

    python benchmarks/unseen.py --first-try NAME CLONE 'ARGUMENTS'
    python benchmarks/unseen.py --after-tuning NAME CLONE 'ARGUMENTS'

unseen.toml lists the repositories. CLONE has one at its commit, and `check` gets ARGUMENTS there.
A first try is stored once, and is never replaced. Each run prints the errors that unseen.toml has
no label for. With no option, it prints those of the stored runs, and only fills docs/evidence.md.
"""

import argparse
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Any

from check_corpus import shown, timed
from recording import NOT_MEASURED, record, share, stored, table

from hazardbook.reports.publish import fill

PAGE, LISTED, ARCH = Path("docs/evidence.md"), Path(__file__).with_suffix(".toml"), "sm_90"
STAGES = {"unseen_first_try": "First try", "unseen_after_tuning": "After tuning"}
FIRST_TRY, AFTER_TUNING = STAGES
COLUMNS = "Kernels", "Fully checked", "Errors", "Real", "False", "Warnings", "CPU time"
ByName = dict[str, dict[str, Any]]  # what is listed or stored for each repository


def counted(result: dict[str, Any]) -> dict[str, Any]:
    """The figures of one JSON report. Each error is kept as its key in unseen.toml."""
    found = shown(result)
    return {
        "kernels": result["kernels"],
        "fully checked": result["fully_checked"],
        "files not fully read": len({each["file"] for each in result["failed"]}),
        "errors": [
            f"{PurePath(each.file).name}:{each.line} {each.rule}"
            for each in found
            if each.severity == "error"
        ],
        "warnings": sum(each.severity == "warning" for each in found),
    }


def measured(repository: dict[str, Any], clone: Path, arguments: str) -> dict[str, Any]:
    with TemporaryDirectory() as cache:
        result, seconds = timed(f"{arguments} --no-reproduce --arch {ARCH}", cache, clone)
    for each in (*result["failed"], *result["skipped"]):
        print(f"not checked, in {each['file']}: {each.get('kernel', '')} {each['reason']}")
    print(*(each for each in shown(result) if each.severity == "error"), sep="\n")
    return {"commit": repository["commit"], **counted(result), "seconds": seconds}


def tally(figures: dict[str, Any], labels: ByName) -> Counter[str]:
    counts = Counter({key: value for key, value in figures.items() if type(value) in (int, float)})
    for error in figures["errors"]:
        label = (
            "unlabelled" if error not in labels else "real" if labels[error]["real"] else "false"
        )
        counts.update(["errors", label])
    return counts


def cells(counts: Counter[str]) -> list[object]:
    return [
        counts["kernels"],
        share(counts["fully checked"], counts["kernels"]),
        counts["errors"],
        share(counts["real"], counts["errors"]),
        counts["false"],
        counts["warnings"],
        f"{counts['seconds']:.0f} s",
    ]


def tallies(runs: ByName, listed: ByName) -> dict[str, Counter[str]]:
    """Those of the repositories that have been run, in the order in which they are listed."""
    return {
        name: tally(runs[name], repository.get("labels", {}))
        for name, repository in listed.items()
        if name in runs
    }


def by_draw(title: str, runs: ByName, listed: ByName) -> str:
    """One stage with a row for each draw, since later draws meet rules that earlier ones tuned."""
    draws: dict[int, Counter[str]] = defaultdict(Counter)
    for name, counts in tallies(runs, listed).items():
        draws[listed[name].get("draw", 1)] += counts
    total = sum(draws.values(), Counter[str]())
    rows = [[f"Draw {draw}", *cells(counts)] for draw, counts in sorted(draws.items())]
    return table([title, *COLUMNS], [*rows, ["**All**", *cells(total)]])


def by_repository(runs: ByName, listed: ByName) -> str:
    rows, each = [], tallies(runs, listed)
    for name, counts in each.items():
        repository = listed[name]
        link = f"[{name}](https://github.com/{repository['github']}) ({repository['about']})"
        rows.append([link, repository.get("draw", 1), runs[name]["commit"], *cells(counts)])
    total = sum(each.values(), Counter[str]())
    remarks = {
        "Errors that have no label": total["unlabelled"],
        "Files that were not fully read": total["files not fully read"],
    }
    return table(["First try", "Draw", "Commit", *COLUMNS], rows) + "".join(
        f"\n{what}: {count}.\n" for what, count in remarks.items() if count
    )


def unlabelled(runs: ByName, listed: ByName) -> Iterator[tuple[str, str]]:
    for name, figures in runs.items():
        labels = listed[name].get("labels", {})
        yield from ((name, error) for error in figures["errors"] if error not in labels)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    mode = parser.add_mutually_exclusive_group()
    for stage, title in STAGES.items():
        option = f"--{title.lower().replace(' ', '-')}"
        mode.add_argument(option, dest=stage, nargs=3, metavar=("NAME", "CLONE", "ARGUMENTS"))
    args, listed = vars(parser.parse_args()), tomllib.loads(LISTED.read_text())
    for stage in filter(args.get, STAGES):
        name, clone, arguments = args[stage]
        if name not in listed:
            parser.error(f"{LISTED.name} has no {name}. It has {', '.join(listed)}")
        if not Path(clone).is_dir():
            parser.error(f"there is no folder {clone}")
        if stage == FIRST_TRY and name in stored(FIRST_TRY):
            parser.error(f"{name} has had its first try")
        if stage == AFTER_TUNING and name not in stored(FIRST_TRY):
            parser.error(f"{name} has not had its first try")
        record(stage, stored(stage) | {name: measured(listed[name], Path(clone), arguments)})
    runs = {title: figures for stage, title in STAGES.items() if (figures := stored(stage))}
    for name, error in sorted({pair for run in runs.values() for pair in unlabelled(run, listed)}):
        print(f'[{name}.labels] has no "{error}"')
    tables = [by_draw(title, figures, listed) for title, figures in runs.items()]
    tables.append(by_repository(stored(FIRST_TRY), listed))
    fill(PAGE, "make report: unseen", "\n".join(tables) if runs else NOT_MEASURED)


if __name__ == "__main__":
    main()
