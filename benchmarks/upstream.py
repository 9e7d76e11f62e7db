"""Stores what `run` and `check` said of other projects' code, and fills docs/upstream.md from that.

    hazardbook run ... --json | python benchmarks/upstream.py llm.c dev/cuda/softmax_forward.cu:288
    hazardbook check ... --json | python benchmarks/upstream.py --search LightGBM

upstream.toml lists the projects, their bugs, and a launch for each place of a bug. This script
compiles and launches nothing: it reads the report of a command that you have run in your own
checkout. The report of `run --gpu` is stored under the card's name. With no arguments, it only
fills the page.
"""

import argparse
import csv
import io
import json
import re
import sys
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from recording import NOT_MEASURED, record, recorded, share, stored, table
from unseen import counted, tally, unlabelled

from hazardbook.gpu import machine
from hazardbook.records.machines import NO_GPU, machine_name
from hazardbook.reports.publish import fill
from hazardbook.shake.results import GpuRound

RUNS, SEARCHES, TRACES = "upstream", "upstream_search", "trace_projects"
PAGE, LISTED = Path("docs/upstream.md"), Path(__file__).with_suffix(".toml")
AS_IT_IS, WITH_DELAYS, EMULATED, UNCHANGED, NOT_RUN = CLASSES = (
    "Went wrong on a GPU as it is",
    "Went wrong on a GPU with delays",
    "Went wrong only in the emulator",
    "Breaks a rule, and changed no result",
    "Not run",
)
Table = dict[str, Any]  # of upstream.toml, or of stored figures


class Verdict(NamedTuple):
    """What some stored results show of a bug."""

    rank: str  # one of the classes
    said: str


def launches(project: Table) -> dict[str, str]:
    """The arguments of `hazardbook run` for each place of the project's bugs."""
    every = (
        each for bug in project.get("bugs", {}).values() for each in bug.get("runs", {}).items()
    )
    return {place: " ".join(launch.split()) for place, launch in every}


def outcome(result: Table) -> Table:
    """What is stored of one JSON report."""
    errors = [each for each in result["findings"] if each["severity"] == "error"]
    reasons = [each["reason"] for each in (*result["failed"], *result["skipped"])]
    not_run = " ".join(reason.partition("\n")[0] for reason in reasons)
    return {
        "errors": [
            {"place": PurePath(each["file"]).name + f":{each['line']}" * bool(each["line"])}
            | {key: each[key] for key in ("rule", "changes_result", "effect")}
            for each in errors
        ],
        "not run": re.sub(r"(?<!\S)/\S*/", "", not_run),  # without this machine's folders
        "gpu": result.get("gpu", ""),
        "rounds": result.get("rounds", []),
    }


def store_run(name: str, project: Table, place: str, result: Table) -> None:
    """A result is shown only while the project's commit and the launch stay as they were."""
    if bool(gpu := machine.find_gpu()) != ("rounds" in result):
        sys.exit("pass --gpu to `hazardbook run` on a machine that has one, and only there")
    figures = recorded(RUNS).get(machine_name(gpu, ""), {})
    its = outcome(result) | {"commit": project["commit"], "launch": launches(project)[place]}
    record(RUNS, figures | {name: figures.get(name, {}) | {place: its}})


def store_search(name: str, project: Table, result: Table) -> None:
    files = len({each["file"] for each in result["files"]})
    figures = {"commit": project["commit"], "files": files, **counted(result)}
    record(SEARCHES, stored(SEARCHES) | {name: figures})


def in_the_emulator(its: Table, place: str, rule: str) -> Verdict:
    """`its` is the stored outcome of the command for `place`."""
    own = [e for e in its["errors"] if PurePath(place).name == e["place"]]
    if not own:
        reason = its["not run"] or "the launch showed no error there."
        return Verdict(NOT_RUN, f"In the emulator: {reason}")
    error = max(own, key=lambda each: (bool(each["changes_result"]), each["rule"] == rule))
    said = f"The emulator reports `{error['rule']}`. {error['effect']}".strip()
    others = defaultdict(list)
    for each in (each for each in its["errors"] if each not in own):
        others[each["rule"]].append(f"`{each['place']}`")
    also = "; ".join(f"`{other}` at {', '.join(places)}" for other, places in others.items())
    said += f" It also reports {also}." * bool(also)
    return Verdict(EMULATED if error["changes_result"] else UNCHANGED, said)


def on_a_gpu(its: Table, card: str) -> Verdict:
    if not its["gpu"]:
        return Verdict(NOT_RUN, f"On {card}: {its['not run'].partition('. To launch')[0]}.")
    rounds = [GpuRound(**each) for each in its["rounds"]]
    said = [f"On {its['gpu']}:", *map(str, rounds)]
    ranks = [WITH_DELAYS if each.delays else AS_IT_IS for each in rounds if each.changed]
    if any(error["rule"] == "gpu-fault" for error in its["errors"]):
        said.append("The launch faulted.")
        ranks.append(WITH_DELAYS if rounds else AS_IT_IS)  # the first round has no delays
    return Verdict(min(ranks, key=CLASSES.index, default=UNCHANGED), " ".join(said))


def in_the_book(chapter: Table) -> Iterator[Verdict]:
    """From a chapter's rows, which are runs of the project's own code.

    `only` chooses among the rows. If a row stands for many runs, `count` names their column.
    `delayed` says that sleeps were added to the code.
    """
    link = f"[{chapter['title']}](../results/published/{chapter['notebook']})"
    only, count = chapter.get("only", {}).items(), chapter.get("count")
    for path in sorted(Path("results").glob(f"*/{chapter['rows']}")):
        rows = [row for row in csv.DictReader(io.StringIO(path.read_text())) if only <= row.items()]
        wrong = sum(int(row["wrong"]) if count else row["outcome"] == "wrong" for row in rows)
        runs = sum(int(row[count]) if count else 1 for row in rows)
        said = f"the result was wrong in {wrong:,} of the {runs:,} {count or 'launches'} of {link}"
        rank = UNCHANGED if not wrong else WITH_DELAYS if chapter.get("delayed") else AS_IT_IS
        yield Verdict(rank, f"On {path.parts[1]}, {said}.")


def in_a_loop(package: str) -> Iterator[Verdict]:
    """From trace_projects.py, in which a sleep on the GPU stands for a model's work."""
    for card, figures in recorded(TRACES).items():
        its = figures[package]
        said = (
            f"On {card}, {its['wrong']} of {its['steps']} steps were given another batch's data. "
            f"When the host waited for each step, {its['wrong with waits']} were."
        )
        yield Verdict(WITH_DELAYS if its["wrong"] else UNCHANGED, said)


def verdicts(by_machine: Table, place: str, rule: str) -> list[Verdict]:
    """What each machine stored for one command."""
    cards = {card: its for card, its in by_machine.items() if card != NO_GPU}
    if not (emulated := by_machine.get(NO_GPU) or next(iter(cards.values()), None)):
        return [Verdict(NOT_RUN, "This command has not been run.")]
    found = [in_the_emulator(emulated, place, rule), *map(on_a_gpu, cards.values(), cards)]
    if not cards:
        found.append(Verdict(NOT_RUN, "This launch has not been made on a GPU."))
    return found


def entry(name: str, project: Table, bug: Table, machines: Table) -> tuple[str, str]:
    """The class of a bug, and its text."""
    found = [*in_the_book(bug["chapter"])] if "chapter" in bug else []
    found += in_a_loop(bug["traced"]) if "traced" in bug else []
    newest = "still has it" if bug["in_newest"] else "no longer has it"
    about = f"`{bug['rule']}`, in {link(name, project)} {project['commit']}."
    about += f" The newest source, {project['newest']}, {newest}."
    parts = [f"### {name}: {bug['title']}", about, bug["wrong"].strip(), bug.get("report", "")]
    parts += [" ".join(each.said for each in found)]
    parts.append(bug.get("launch", "").strip())
    parts += [f"    {bug['command']}"] if "command" in bug else []
    for place in bug.get("runs", {}):
        launch = launches(project)[place]
        by_machine = {
            card: its
            for card, figures in machines.items()
            if (its := figures.get(name, {}).get(place))
            if (its["commit"], its["launch"]) == (project["commit"], launch)
        }
        found += (own := verdicts(by_machine, place, bug["rule"]))
        parts += [f"**`{place}`.** {' '.join(each.said for each in own)}"]
        parts += [f"    hazardbook run {launch}"]
    rank = min((each.rank for each in found), key=CLASSES.index, default=NOT_RUN)
    return rank, "\n\n".join(filter(None, parts))


def link(name: str, project: Table) -> str:
    return f"[{name}](https://github.com/{project['github']})"


def sections(listed: Table, machines: Table) -> str:
    texts, names = defaultdict(list), defaultdict[str, dict[str, int]](dict)
    unreported = Counter[str]()
    for name, project in listed.items():
        for bug in project.get("bugs", {}).values():
            rank, text = entry(name, project, bug, machines)
            texts[rank].append(text)
            names[rank][name] = 0
            unreported[rank] += "report" not in bug
    rows = [[rank, len(texts[rank]), unreported[rank], ", ".join(names[rank])] for rank in CLASSES]
    parts = [table(["What happened", "Bugs", "With no report upstream", "Projects"], rows).strip()]
    for rank in CLASSES:
        parts += [f"## {rank}", *(texts[rank] or ["None so far."])]
    return "\n\n".join(parts) + "\n"


def searched(listed: Table, searches: Table) -> str:
    rows = []
    for name, figures in searches.items():
        counts = tally(figures, listed[name].get("labels", {}))
        fully = share(counts["fully checked"], counts["kernels"])
        read = [link(name, listed[name]), figures["commit"], counts["files"], counts["kernels"]]
        rows.append([*read, fully, *(counts[key] for key in ("errors", "real", "false"))])
    head = ["Project", "Commit", "Files", "Kernels", "Fully checked", "Errors", "Real", "False"]
    return table(head, rows) if rows else NOT_MEASURED


def traced(machines: Table) -> str:
    rows = [
        [
            f"{package} {its['version']}",
            f"`{its['part']}`",
            ", ".join(f"`{hazard}`" for hazard in its["hazards"]) or "nothing",
            its["not judged"],
            f"{its['wrong']} of {its['steps']}",
            card,
        ]
        for card, figures in machines.items()
        for package, its in figures.items()
    ]
    head = ["Library", "What ran", "`trace` reports", "Not judged", "Wrong steps", "GPU"]
    return table(head, rows) if rows else NOT_MEASURED


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--search", action="store_true")
    parser.add_argument("name", nargs="?", metavar="PROJECT")
    parser.add_argument("place", nargs="?", metavar="PLACE")
    args, listed = parser.parse_args(), tomllib.loads(LISTED.read_text())
    if args.name or args.search:
        if not (project := listed.get(args.name)):
            parser.error(f"name one of the projects: {', '.join(listed)}")
        if not (args.search or args.place in launches(project)):
            parser.error(f"name one of its places: {', '.join(launches(project))}")
        try:
            result = json.load(sys.stdin)
        except ValueError:
            parser.error("the standard input is not the output of --json")
        if args.search:
            store_search(args.name, project, result)
        else:
            store_run(args.name, project, args.place, result)
    for name, error in unlabelled(stored(SEARCHES), listed):
        print(f'[{name}.labels] has no "{error}"')
    fill(PAGE, "make report: upstream", sections(listed, recorded(RUNS)))
    fill(PAGE, "make report: upstream search", searched(listed, stored(SEARCHES)))
    fill(PAGE, "make report: upstream traces", traced(recorded(TRACES)))


if __name__ == "__main__":
    main()
