"""Reading and replacing the records in `results/<machine>/<case>/`.

Replacing an experiment changes two files, so it takes three steps: write the CSV under a name
made from its checksum, replace run.json, rename the CSV. The second step is the commit. A reader
that finds the third undone reads the CSV under its first name.
"""

import fcntl
import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from hazardbook.files import locked, write_whole
from hazardbook.gpu.machine import Gpu
from hazardbook.lab.cases import SHIPPED
from hazardbook.records import format as form

NO_GPU = "no-gpu"


def machine_name(gpu: Gpu | None, label: str) -> str:
    return (gpu.folder if gpu else NO_GPU) + f"@{label}" * bool(label)


def without_label(machine: str) -> str:
    return machine.partition("@")[0]


@dataclass(frozen=True)
class Experiment:
    csv: str
    text_columns: list[str]
    parameters: dict[str, Any]
    date: str
    source_hash: str
    gpu: Gpu | None  # None on a machine without one
    software: dict[str, str]
    seconds: float  # that the sweep took, with its compiling

    @property
    def card(self) -> str:
        return self.gpu.name if self.gpu else "a machine with no GPU"

    @property
    def stamp(self) -> str:
        """Where and when it was made."""
        driver = f"driver {self.software['driver']}, " * bool(self.gpu)
        return f"{self.card} ({driver}CUDA {self.software['toolkit']}), {self.date}"

    def rows(self) -> pd.DataFrame:
        return self._decoded.copy()

    @cached_property
    def _decoded(self) -> pd.DataFrame:
        return form.decode(self.csv, self.text_columns)


Record = dict[str, Experiment]


def roots(results: Path) -> list[Path]:
    """Where machines are looked for. Experiments in a later folder hide those in an earlier."""
    return [*dict.fromkeys([(SHIPPED / "results").resolve(), results.resolve()])]


def load(results: Path, case: str) -> dict[str, Record]:
    """Each machine's record of a case."""
    machines: dict[str, Record] = {}
    for root in roots(results):
        for path in sorted(root.glob(f"*/{case}/run.json")):
            machines.setdefault(path.parents[1].name, {}).update(read(path.parent))
    return machines


def of_each_gpu(machines: dict[str, Record]) -> dict[str, Record]:
    """What needs no GPU holds for every one that lacks its own."""
    shared = machines.get(NO_GPU, {})
    return {name: shared | own for name, own in machines.items() if without_label(name) != NO_GPU}


def misplaced(results: Path) -> list[Path]:
    """Folders under `results` that hold records a level too high or too deep, or lack run.json."""
    depths = ["*/run.json", "*/*/*/run.json"]
    found = {results / run.relative_to(results).parts[0] for d in depths for run in results.glob(d)}
    unlisted = {csv.parent for csv in results.glob("*/*/[!.]*.csv")}
    return sorted(found | {folder for folder in unlisted if not (folder / "run.json").exists()})


def read(folder: Path) -> Record:
    with locked(folder, fcntl.LOCK_SH):
        run = form.read_run(folder / "run.json")
        gpu = run["gpu"] and Gpu(*(run["gpu"][key] for key in ("name", "sm", "sm_count", "memory")))
        record = {}
        for name, entry in run["experiments"].items():
            staged = _staged(folder, name, entry)
            path = staged if staged.exists() else folder / f"{name}.csv"
            csv = form.read_text(path)
            if form.checksum(csv) != entry["checksum"]:
                raise form.damaged(path, "it was cut short or edited after it was recorded")
            record[name] = Experiment(
                csv,
                entry["text_columns"],
                entry["parameters"],
                entry["date"],
                entry["source_hash"],
                gpu,
                entry.get("software", run["software"]),
                entry.get("seconds", 0),
            )
        return record


def save(folder: Path, name: str, experiment: Experiment) -> None:
    """Replace one experiment, whole or not at all, and keep the others."""
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder, fcntl.LOCK_EX):
        entries = _entries_to_keep(folder / "run.json", experiment.software)
        entries[name] = {
            "date": experiment.date,
            "seconds": experiment.seconds,
            "parameters": experiment.parameters,
            "source_hash": experiment.source_hash,
            "checksum": form.checksum(experiment.csv),
            "text_columns": experiment.text_columns,
        }
        run = {
            "format": form.VERSION,
            "gpu": experiment.gpu and asdict(experiment.gpu),
            "software": experiment.software,
            "experiments": entries,
        }
        try:
            write_whole(_staged(folder, name, entries[name]), experiment.csv)
            write_whole(folder / "run.json", json.dumps(run, indent=1) + "\n")
        finally:
            _tidy(folder)


def _tidy(folder: Path) -> None:
    """Give committed CSVs their names, and remove what this save or an earlier one abandoned."""
    path = folder / "run.json"
    for name, entry in form.read_run(path)["experiments"].items() if path.exists() else ():
        if (staged := _staged(folder, name, entry)).exists():
            staged.replace(folder / f"{name}.csv")
    for abandoned in [*folder.glob(".*.staged"), *folder.glob(".*.partial")]:
        abandoned.unlink()


def _entries_to_keep(path: Path, software: dict[str, str]) -> dict[str, Any]:
    """Earlier entries. One made with other software than today's carries its own versions."""
    if not path.exists():
        return {}
    run = form.read_run(path)
    for entry in run["experiments"].values():
        if entry.setdefault("software", run["software"]) == software:
            del entry["software"]
    return dict(run["experiments"])


def _staged(folder: Path, name: str, entry: dict[str, Any]) -> Path:
    return folder / f".{name}.{entry['checksum']}.staged"
