"""Fill in the tables of docs/speed.md, and the README's line, from records and benchmarks.

Each table comes from the function that is named in its `<!-- make report: NAME -->` comment.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from recording import recorded, table

from hazardbook.lab.cases import all_cases
from hazardbook.lab.claims import Judgement
from hazardbook.records import store
from hazardbook.records.machines import NO_GPU
from hazardbook.reports.compare.timings import paired
from hazardbook.reports.publish import fill

H100, H200, CUDA_12 = "h100-80gb-hbm3", "h200", "h100-80gb-hbm3@cuda12"
RECORDS = {
    case.name: store.load(Path("results"), case.name, case.shipped_records) for case in all_cases()
}
SLOWEST = 5  # how many sweeps to list
TIMED_CHAPTERS = slice(5, 10)  # chapters 6 to 10 each have a target of their own


def title(machine: str) -> str:
    first = next(iter(RECORDS["barrier"][machine].values()))
    return Judgement("", "", "", card=first.card).title(machine)


def marked(text: str, met: bool) -> str:
    """A figure, in bold if it missed its target."""
    return text if met else f"**{text}**"


def seconds(measured: float, target: float) -> list[str]:
    """The Target and Measured cells for a time."""
    return [f"{target:g} s", marked(f"{measured:g} s", measured <= target)]


def full_run() -> str:
    runs = recorded("full_run")
    here = runs[NO_GPU]

    def row(what: str, machine: str, figure: str, target: float = 0) -> list[object]:
        measured = runs[machine][figure]
        timed = seconds(measured, target) if target else ["", f"{measured:g} s"]
        return [what, len(runs[machine]["chapters"]), *timed]

    rows = [
        row(f"On the {title(H100)}", H100, "cold", 300),
        row("With no GPU", NO_GPU, "cold"),
        row("With no GPU, a second time", NO_GPU, "again", 40),
        row("Then `compare` of the H100 and H200", NO_GPU, "compare", 2),
        ["Then `export` of a case", 1, *seconds(here["export"], 2)],
    ]
    return table(["Run", "Chapters", "Target", "Measured"], rows)


def slowest() -> str:
    sweeps = [(case, name) for case, machines in RECORDS.items() for name in machines[H100]]
    times = {
        (case, name): [RECORDS[case][m][name].seconds for m in (H100, H200)]
        for case, name in sweeps
    }
    longest = sorted(times, key=times.__getitem__, reverse=True)[:SLOWEST]
    rows = [
        [f"{case}, `{name}`", *(f"{s:.0f} s" for s in times[case, name])] for case, name in longest
    ]
    return table(["Sweep", title(H100), title(H200)], rows)


def chapters() -> str:
    """The total time of each chapter's sweeps, for the chapters that have a target."""

    def total(case: str, machine: str) -> list[str]:
        return seconds(round(sum(each.seconds for each in RECORDS[case][machine].values()), 1), 30)

    cases = list(RECORDS)[TIMED_CHAPTERS]
    rows = [[case, *total(case, H100), total(case, H200)[1]] for case in cases]
    return table(["Chapter", "Target", title(H100), title(H200)], rows)


def kernels() -> str:
    def rows(machine: str, case: str, name: str) -> Any:
        return RECORDS[case][machine][name].rows()

    def scan(machine: str, against: str) -> float:
        ms = (
            rows(machine, "barrier", "benchmark").query("neighbours == 120").set_index("variant").ms
        )
        return float(ms[against] / ms["tuned"])

    def tma(machine: str) -> float:
        driver = rows(machine, "tma", "yardsticks").set_index("how").gb_per_s["memcpy"]
        return float(rows(machine, "tma", "by_swizzle").gb_per_s.max() / driver)

    share, times = "{:.0%}".format, "{:.2f} ×".format
    goals: list[tuple[str, str, Callable[[str], str]]] = [
        (
            "The tuned scan's speed, against the read-and-scatter bound",
            "90%",
            lambda m: marked(share(s := scan(m, "bound")), s >= 0.9),
        ),
        ("The tuned scan's speed, against the fixed scan", "", lambda m: times(scan(m, "fixed"))),
        (
            "The best TMA copy, against the driver's copy",
            "90%",
            lambda m: marked(share(s := tma(m)), s >= 0.9),
        ),
    ]
    found = [[what, target, measure(H100), measure(H200)] for what, target, measure in goals]
    return table(["What", "Target", title(H100), title(H200)], found)


def noise() -> str:
    rows = []
    for case, machines in RECORDS.items():
        if CUDA_12 not in machines:
            continue
        both = machines[CUDA_12].keys() & machines[H100].keys()
        timings = [
            t for name in both for t in paired(machines[H100][name], machines[CUDA_12][name])
        ]
        if timings:
            rows.append([case, f"{sum(timing.changed for timing in timings)} of {len(timings)}"])
    return table(["Case", "Timings that the rule calls changed"], rows)


def tracer() -> str:
    data, order = recorded("trace_data")[H100], recorded("trace_memory")[H100]
    plain = data["set_up_ms"]["untraced"]

    def set_up(way: str, target: float) -> list[str]:
        ratio = data["set_up_ms"][way] / plain
        return [f"{target:g} ×", marked(f"{ratio:.2f} × its {plain:.0f} ms", ratio <= target)]

    def memory(run: dict[str, Any]) -> list[str]:
        return [
            "flat",
            f"{run['mib'][0]:g} MiB after the first fifth, and {run['mib'][-1]:g} at the end",
        ]

    launch = f"{max(order['traced_us']):g} µs, against {order['untraced_us']:g} untraced"
    rows = [
        ["The set-up, with order alone", *set_up("order", 2)],
        ["The set-up, with data", *set_up("data", 2)],
        ["The set-up, with data, as it races", *set_up("racing", 2)],
        ["A launch, with order alone", "", launch],
        ["A watched launch", "", f"{data['watched_us']:g} µs"],
        ["Peak memory, with order alone", *memory(order)],
        ["Peak memory, with data", *memory(data)],
    ]
    return table(["What", "Target", title(H100)], rows)


def instruments() -> str:
    rate = recorded("sweep_rate")[H100]
    swept, each = rate["in one process"], rate["a process each"]
    rows = [
        [
            "A sweep, against a process for each trial",
            f"{swept:,} trials a second, against {each:g}",
        ],
    ]
    for what, run in recorded("offline")[NO_GPU].items():
        rows.append([what, f"{run['seconds']:g} s in {run['mib']} MiB"])
    return table(["What", "Measured"], rows)


def headline() -> str:
    runs = recorded("full_run")
    card, here = runs[H100], runs[NO_GPU]
    return (
        f"From cold caches the {len(card['chapters'])} chapters take {card['cold']:.0f} s on "
        f"an H100. With no GPU they take {here['cold']:.0f} s on two cores, "
        f"and {here['again']:.0f} s the second time.\n"
    )


if __name__ == "__main__":
    for block in (full_run, slowest, chapters, kernels, noise, tracer, instruments):
        fill(Path("docs/speed.md"), f"make report: {block.__name__}", block())
    fill(Path("README.md"), "make report: speed", headline())
