"""Where the time of the stored runs went: each case's sweeps, and the slowest of them."""

from pathlib import Path

from hazardbook.lab.cases import all_cases
from hazardbook.records import store

SLOWEST = 3

if __name__ == "__main__":
    for case in all_cases():
        for machine, record in store.load(Path("results"), case.name).items():
            seconds = {name: experiment.seconds for name, experiment in record.items()}
            slowest = sorted(seconds, key=lambda name: -seconds[name])[:SLOWEST]
            parts = ", ".join(f"{name} {seconds[name]:.0f}" for name in slowest)
            print(f"{case.name:12}{machine:18}{sum(seconds.values()):5.0f} s in sweeps: {parts}")
