"""How many planted bugs `hazardbook check` reports. Needs no GPU.

    python benchmarks/mutants.py --measure                    # store the figures
    python benchmarks/mutants.py --explain FOLDER [SEED...]   # list what check gets wrong

A seed is a correct kernel in benchmarks/seeds. mutations.py makes its mutants, and mutant_oracle.py
says which have a real fault. --explain stores nothing. It leaves each mutant's source in
FOLDER, and a second run with that folder reuses the compiler's and the oracle's answers.
With no option, only docs/evidence.md is filled in.
"""

import argparse
import json
import re
import shutil
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from mutant_oracle import LAUNCH, Answer, answer
from mutations import OPERATORS, mutated
from recording import NOT_MEASURED, record, share, stored, table
from tqdm import tqdm

from hazardbook.check import check
from hazardbook.check.inputs.targets import read_ptx
from hazardbook.check.settings import CheckSettings
from hazardbook.cpu.programs import CompiledProgram
from hazardbook.gpu.cache import remembered
from hazardbook.reports.publish import fill

BENCHMARK, PAGE = "mutants", Path("docs/evidence.md")
SEEDS, ARCH = Path(__file__).parent / "seeds", "sm_90"
UNCHANGED = "None: the seeds"  # stands for the operator
COLUMNS = {
    "Kernels": "kernels",
    "Real": "real",
    "Reported": "real, reported",
    "As errors": "real, error",
    "Harmless": "harmless",
    "False warnings": "harmless, warning",
    "False errors": "harmless, error",
    "Unclear": "unclear",
}
Figures = dict[str, dict[str, int]]  # the counts that COLUMNS names, for each operator


@dataclass
class Mutant:
    """One version of a seed, and what is said of it. Version 0 is the seed itself."""

    name: str  # of its kernel
    operator: str
    source: str
    first_line: int = 0  # in the file that holds all versions of its seed
    oracle: Answer = field(default_factory=lambda: Answer("unclear", []))
    # The errors and warnings of `check`: the message for each severity, rule and line.
    findings: dict[tuple[str, str, int], str] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)  # why `check` did not check all of it

    @property
    def severity(self) -> str | None:
        return min((severity for severity, _, _ in self.findings), default=None)  # error is first


def versions(seed: Path) -> list[Mutant]:
    source = seed.read_text()
    return [
        Mutant(name := f"{seed.stem}_{n}", operator, re.sub(rf"\b{seed.stem}\b", name, text))
        for n, (operator, text) in enumerate([(UNCHANGED, source), *mutated(source)])
    ]


def write_together(mutants: Sequence[Mutant], path: Path) -> None:
    """Each is in a namespace of its own, so that one compilation does. Launches are left out."""
    text = "".join(re.findall(r"(?m)^#include .*\n", mutants[0].source))
    for mutant in mutants:
        text += f"namespace in_{mutant.name} {{\n"
        mutant.first_line = text.count("\n") + 1
        text += LAUNCH.sub("", mutant.source) + "}\n"
    path.write_text(text)


def ask_oracle(mutants: Sequence[Mutant], path: Path) -> None:
    source, ptx = read_ptx(path, CheckSettings(), ARCH)

    def answers() -> bytes:
        program = CompiledProgram(source, ptx)
        return json.dumps([answer(program.kernel(m.name), m.source) for m in mutants]).encode()

    kept = remembered((BENCHMARK, ptx, LAUNCH.findall(mutants[0].source)), answers)
    for mutant, each in zip(mutants, json.loads(kept), strict=True):
        mutant.oracle = Answer(*each)
    if faults := mutants[0].oracle.faults:
        sys.exit(f"the seed {path.stem} is not correct: {faults[0]}")


def ask_check(families: Sequence[Sequence[Mutant]], paths: Sequence[Path]) -> None:
    """A mutant keeps only the findings that its seed does not have."""
    result = check(*paths, arch=ARCH, keep_going=True)
    for failed in result.failed:
        print(failed.reason, file=sys.stderr)
    named = {f"in_{mutant.name}": mutant for family in families for mutant in family}
    for found in result.findings:
        if found.severity != "note":
            mutant = named[found.kernel.partition("::")[0]]
            is_its_own = found.line and Path(found.file).suffix == ".cu"
            line = (found.line or 0) - mutant.first_line + 1 if is_its_own else 0
            mutant.findings[found.severity, found.rule, line] = found.message
    gaps = [(each.kernel, f"{each.rule}: {each.reason}") for each in result.unjudged]
    for kernel, reason in (*gaps, *((each.kernel, each.reason) for each in result.skipped)):
        named[kernel.partition("::")[0]].gaps.append(reason)
    for seed, *mutants in families:
        for mutant in mutants:
            mutant.findings = {k: v for k, v in mutant.findings.items() if k not in seed.findings}


def judged(seeds: Sequence[Path], folder: Path) -> list[list[Mutant]]:
    """The versions of each seed, with the answers of the oracle and of `check`."""
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy2(SEEDS / "ptx.cuh", folder)
    families, paths = [*map(versions, seeds)], [folder / seed.name for seed in seeds]
    for family, path in tqdm([*zip(families, paths, strict=True)], "oracle", disable=None):
        write_together(family, path)
        ask_oracle(family, path)
    ask_check(families, paths)
    return families


def counted(families: Sequence[Sequence[Mutant]]) -> Figures:
    figures = {operator: Counter[str]() for operator in (*OPERATORS, UNCHANGED)}
    for mutant in (mutant for family in families for mutant in family):
        kind, counts = mutant.oracle.kind, figures[mutant.operator]
        counts.update(["kernels", kind])
        if mutant.severity:
            counts.update([f"{kind}, reported", f"{kind}, {mutant.severity}"])
        elif mutant.gaps:
            counts[f"{kind}, only partly checked"] += 1
    return {operator: dict(sorted(counts.items())) for operator, counts in figures.items()}


def summary(figures: Figures) -> str:
    of_mutants = {operator: counts for operator, counts in figures.items() if operator != UNCHANGED}
    total = sum(map(Counter, of_mutants.values()), Counter[str]())
    rows = of_mutants | {"**All mutants**": total, UNCHANGED: figures[UNCHANGED]}
    real, reported = total["real"], total["real, reported"]
    return (
        f"Of the {real} real mutants, `check` reports **{share(reported, real)}**, and "
        f"**{share(total['real, error'], real)}** as errors. Of the {real - reported} that it "
        f"misses, it calls {total['real, only partly checked']} only partly checked.\n\n"
    ) + table(
        ["Operator", *COLUMNS],
        ([name, *(row.get(key, 0) for key in COLUMNS.values())] for name, row in rows.items()),
    )


def explained(family: Sequence[Mutant], folder: Path) -> Iterator[str]:
    """Each version that is missed, is only warned of, or is falsely reported, with its edit."""
    seed = family[0]
    for mutant in family:
        (path := folder / f"{mutant.name}.cu").write_text(mutant.source)
        match mutant.oracle.kind, mutant.severity:
            case "real", None:
                yield f"MISSED {path}: {mutant.operator}"
            case "real", "warning":
                yield f"ONLY A WARNING {path}: {mutant.operator}"
            case "harmless", str(severity):
                yield f"FALSE {severity.upper()} {path}: {mutant.operator}"
            case _:
                continue
        before = seed.source.replace(seed.name, mutant.name).splitlines()
        for n, (old, new) in enumerate(zip(before, mutant.source.splitlines(), strict=True), 1):
            if old != new:
                yield f"  {n} - {old.strip()}\n  {n} + {new.strip()}"
        yield from (f"  oracle: {fault}" for fault in mutant.oracle.faults[:2])
        for (level, rule, line), message in mutant.findings.items():
            yield f"  check: line {line}: {level}: {rule}: {message}"
        yield from (f"  partly checked: {gap}" for gap in mutant.gaps)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--measure", action="store_true")
    mode.add_argument("--explain", nargs="+", metavar=("FOLDER", "SEED"))
    args, seeds = parser.parse_args(), {path.stem: path for path in sorted(SEEDS.glob("*.cu"))}
    if args.explain:
        folder, names = Path(args.explain[0]), args.explain[1:] or [*seeds]
        if unknown := [name for name in names if name not in seeds]:
            parser.error(f"there is no seed {unknown[0]}. The seeds are {', '.join(seeds)}")
        families = judged([seeds[name] for name in names], folder / "together")
        shutil.copy(SEEDS / "ptx.cuh", folder)
        for family in families:
            sys.stdout.writelines(f"{line}\n" for line in explained(family, folder))
        print(f"\n{summary(counted(families))}")
        return
    if args.measure:
        with TemporaryDirectory() as scratch:
            record(BENCHMARK, counted(judged([*seeds.values()], Path(scratch))))
    figures = stored(BENCHMARK)
    fill(PAGE, "make report: mutants", summary(figures) if figures else NOT_MEASURED)


if __name__ == "__main__":
    main()
