"""Versions of the parts of hazardbook that take measurements.

A record carries the version of each part that its trial used, and is stale once that number
differs from the one here. A record that carries none was made with version 1.
"""

from collections.abc import Collection
from typing import NamedTuple

from hazardbook.lab.trials import Trial

# Raise a number when the same trial could now give other rows. A change that only renames or
# rearranges code needs no new version. See "When hazardbook's own code changes" in docs/records.md.
VERSIONS = {
    "compiler": 1,
    "rig": 1,
    "trace": 4,
    "timeline": 1,
    "stress": 2,
    "guards": 2,
    "fft_plans": 1,
    "poison": 2,
    "residency": 1,
    "wait_log": 1,
    "shake": 1,
}
FIRST_VERSION = 1


class EntryPoints(NamedTuple):
    """The public names through which a trial uses an instrument, and the package that has them."""

    package: str
    names: set[str]


INSTRUMENTS = {
    "trace": EntryPoints("streams", {"trace"}),
    "timeline": EntryPoints("streams", {"timeline"}),
    "stress": EntryPoints("streams", {"stress"}),
    "guards": EntryPoints("streams", {"default_stream", "guard", "guard_gpu4pyscf"}),
    "fft_plans": EntryPoints("streams", {"separate_fft_plans"}),
    "poison": EntryPoints("memory", {"poison"}),
    "residency": EntryPoints("blocks", {"residency"}),
    "wait_log": EntryPoints("blocks", {"WaitLog"}),
    "shake": EntryPoints("shake", {"run"}),
}
WITH_THE_RECORDER = {"trace", "timeline", "stress", "poison"}  # these need its C compiled


def parts_used(trial: Trial, packages: Collection[str], names: Collection[str]) -> set[str]:
    """The parts that a trial uses, given the packages of hazardbook and the names in its code."""
    parts = {
        part
        for part, entry in INSTRUMENTS.items()
        if entry.package in packages and not entry.names.isdisjoint(names)
    }
    if trial.uses_gpu:
        return parts | {"compiler", "rig"}
    return parts | ({"compiler"} if {"nvrtc", "disassembler"} & {*trial.needs} else set())
