"""The example kernels in examples/, where each rule of `check` has a file.

An example is the body of the kernel at the end of prelude.cuh. It starts with a heading such as
`// error: a title`, which gives the severity that the rule must report, or `sound` for none.

An example can also hold its own fix, which must be sound. The fixed form has the code that is in
FIX(...), and takes the second argument of OR(broken, fixed). A block has 128 threads, unless the
title ends in "no bounds" or "block of N".
"""

import re
from pathlib import Path
from typing import NamedTuple

from hazardbook.check import check

FOLDER = Path(__file__).with_name("examples")
PRELUDE = (FOLDER / "prelude.cuh").read_text()
HELPERS, OPENING = re.split('(?=extern "C" __global__)', PRELUDE)
VARIANTS = {False: ["FIX(...)", "OR(a, b) a"], True: ["FIX(...) __VA_ARGS__", "OR(a, b) b"]}
HEADING = re.compile(r"(?m)^// (error|warning|note|sound): (.*)\n")


def kernel(body, threads=None, fixed=False, name="kernel"):
    """One kernel's source without the prelude's helpers, so that one file can hold many."""
    bounds = f"__launch_bounds__({threads})" if threads else ""
    macros = "".join(f"#define {each}\n" for each in [f"BOUNDS {bounds}", *VARIANTS[fixed]])
    opening = OPENING.replace("kernel(", f"{name}(")
    return f"#undef BOUNDS\n#undef FIX\n#undef OR\n{macros}{opening}{body}\n}}\n"


def source(body, threads=None, fixed=False):
    return HELPERS + kernel(body, threads, fixed)


def module(builds):
    """One source for many kernels, since starting a compiler costs more than a kernel does.

    `builds` maps each kernel's name to its example, and whether it is the fixed form.
    """
    return HELPERS + "".join(
        kernel(example.body, example.threads, fixed, name)
        for name, (example, fixed) in builds.items()
    )


def builds_of(examples):
    """Each example as it is written, and also its fixed form if it has one, by kernel name."""
    forms = [(e, fixed) for e in examples for fixed in (False, True) if e.has_a_fix or not fixed]
    return {f"k{n}": form for n, form in enumerate(forms)}


def findings_by_kernel(path, builds, **options):
    """Checks a module. Gives each kernel's findings as a set of (severity, rule)."""
    result = check(path, cache=False, jobs=1, **options)
    assert (result.kernels, result.skipped) == (len(builds), [])
    found = {name: set() for name in builds}
    for finding in result.findings:
        if finding.is_routine and builds[finding.kernel][0].rule != finding.rule:
            continue  # most examples count in 32 bits
        found[finding.kernel].add((finding.severity, finding.rule))
    return found


def wrong_answers(builds, found):
    """The examples whose findings do not fit their headings, each with its findings."""
    return {
        f"{example}{' (fixed)' * fixed}": found[name]
        for name, (example, fixed) in builds.items()
        if not example.accepts(found[name], fixed)
    }


class Example(NamedTuple):
    rule: str
    answer: str
    title: str
    body: str

    @property
    def threads(self):
        stated = re.search(r"block of (\d+)$", self.title)
        return None if self.title.endswith("no bounds") else int(stated[1]) if stated else 128

    @property
    def has_a_fix(self):
        return bool(re.search(r"\b(FIX|OR)\(", self.body))

    def source(self, fixed=False):
        return source(self.body, self.threads, fixed)

    def relevant(self, found):
        """To be short, the other rules' examples let all blocks, and often all threads, write y."""
        return {each for each in found if each[1] != "global-race" or self.rule == "global-race"}

    def accepts(self, found, fixed):
        found = self.relevant(found)
        if fixed or self.answer == "sound":  # only the notes of other rules are allowed
            return all(severity == "note" and rule != self.rule for severity, rule in found)
        expected = self.answer, self.rule
        other_errors = {each for each in found if each[0] == "error"} - {expected}
        # A barrier that does not fit its threads can break other rules too.
        return expected in found and (self.rule == "barrier-count" or not other_errors)

    def __str__(self):
        return f"{self.rule}: {self.title}"


def _read(path):
    parts = HEADING.split(path.read_text())[1:]
    return [Example(path.stem, *parts[n : n + 3]) for n in range(0, len(parts), 3)]


EXAMPLES = [example for path in sorted(FOLDER.glob("*.cu")) for example in _read(path)]
