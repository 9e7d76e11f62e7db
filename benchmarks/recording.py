"""Stores and loads the benchmarks' figures, in results/speed/BENCHMARK/MACHINE.json."""

import json
import os
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hazardbook.files import write_whole

FOLDER = Path("results/speed")
NOT_MEASURED = "This has not been measured.\n"


def cpu_seconds() -> float:
    """The CPU time so far of the commands that this process has run, and of all their children."""
    times = os.times()
    return times.children_user + times.children_system


def record(benchmark: str, figures: dict[str, Any], label: str = "") -> None:
    """Store this machine's figures for a benchmark, with the date and the software's versions."""
    # Imported late: a command that a benchmark starts would inherit this process's peak memory.
    from hazardbook.gpu import machine
    from hazardbook.lab.concurrency import cores
    from hazardbook.records.machines import machine_name

    name = machine_name(machine.find_gpu(), label)
    about = {"date": datetime.now(UTC).date().isoformat(), "cores": cores()}
    text = json.dumps(about | {"software": machine.software(), "figures": figures}, indent=1)
    write_whole(FOLDER / benchmark / f"{name}.json", text + "\n")
    print(benchmark, name, figures)


def recorded(benchmark: str) -> dict[str, Any]:
    """The stored figures of a benchmark, by the name of the machine."""
    paths = sorted(FOLDER.glob(f"{benchmark}/*.json"), key=lambda path: ("@" in path.stem, path))
    return {path.stem: json.loads(path.read_bytes())["figures"] for path in paths}


def stored(benchmark: str) -> dict[str, Any]:
    """The stored figures of a benchmark that is the same on every machine. They may be empty."""
    return next(iter(recorded(benchmark).values()), {})


def share(part: int, whole: int) -> str:
    """Such as "9 (75%)". It is rounded down, so that a near miss of a target shows as one."""
    return f"{part:,} ({100 * part // whole}%)" if whole else "0"


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table."""
    lines = [head, ["---"] * len(head), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
