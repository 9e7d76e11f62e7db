"""How many of the `shared-race` examples go wrong on a GPU, as they are and with delays.

    PYTHONPATH=tests python benchmarks/delays.py --measure

Each broken example gets the launch that `check` prints for it, and its fixed form gets the same
one. A launch that could hang or fault the GPU is left out. With no option, this only fills
docs/shake.md.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from recording import NOT_MEASURED, record, recorded, share, table

from hazardbook.reports.publish import fill

BENCHMARK, PAGE = "delays", Path("docs/shake.md")


def measured(examples: Sequence[Any], repeat: int) -> dict[str, Any]:
    from check_examples import module

    from hazardbook.check.run import checked
    from hazardbook.check.settings import CheckSettings
    from hazardbook.cpu.programs import program_in_file
    from hazardbook.reproducers.errors import reproduce
    from hazardbook.shake.from_file import shake_request

    settings = CheckSettings(["sm_90a"], nvrtc=["*"], select=["shared-race"])
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("broken.cu", "fixed.cu")]
        for is_fixed, file in enumerate(files):
            file.write_text(module({f"k{n}": (e, bool(is_fixed)) for n, e in enumerate(examples)}))
        with checked(files[:1], settings) as (result, sources):
            found = reproduce(result, sources, settings)
        programs = [program_in_file(file, settings, None)[0] for file in files]
    requests = {each.seen.kernel: each.request for each in reversed(found)}

    def outcome(name: str, is_fixed: bool) -> dict[str, Any] | None:
        shaken = shake_request(requests[name], lambda: (programs[is_fixed], name), repeat=repeat)
        for fault in (found for found in shaken.findings if found.rule == "gpu-fault"):
            sys.exit(f"nothing more is launched, since this was not expected:\n{fault}")
        if not shaken.rounds:
            return None
        plain, *delayed = shaken.rounds
        aimed = [each for each in delayed if each.before]
        return {
            "as it is": plain.changed,
            "aimed": max((each.changed for each in aimed), default=0),
            "delayed": max(each.changed for each in delayed),
            "cost": max((each.cost for each in aimed), default=None),
        }

    figures: dict[str, Any] = {}
    for n, example in enumerate(examples):
        has_a_launch = (name := f"k{n}") in requests
        figures[example.title] = {
            "broken": outcome(name, False) if has_a_launch else None,
            "fixed": outcome(name, True) if has_a_launch and example.has_a_fix else None,
        }
    return figures


def row(machine: str, figures: dict[str, Any]) -> list[object]:
    broken, fixed = (
        [each[form] for each in figures.values() if each[form]] for form in ("broken", "fixed")
    )
    costs = [each["cost"] for each in broken if each["cost"]]

    def wrong(outcomes: list[dict[str, Any]], *rounds: str) -> str:
        return share(sum(any(map(each.get, rounds)) for each in outcomes), len(outcomes))

    return [
        machine,
        f"{len(broken)} of {len(figures)}",
        wrong(broken, "as it is"),
        wrong(broken, "as it is", "aimed"),
        wrong(broken, "as it is", "delayed"),
        f"{wrong(fixed, 'as it is', 'delayed')} of {len(fixed)}",
        f"{statistics.median(costs):.1f}, and at most {max(costs):.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measure", action="store_true")
    if parser.parse_args().measure:
        from check_examples import EXAMPLES

        races = [e for e in EXAMPLES if (e.rule, e.answer) == ("shared-race", "error")]
        record(BENCHMARK, measured(races, repeat=50))
    head = ["GPU", "Safe to launch", "Wrong as they are", "With aimed delays", "With any delays"]
    head += ["Fixed ones wrong", "Median cost of aimed delays"]
    rows = [row(*each) for each in recorded(BENCHMARK).items()]
    fill(PAGE, "make report: delays", table(head, rows) if rows else NOT_MEASURED)


if __name__ == "__main__":
    main()
