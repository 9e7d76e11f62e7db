"""The kernels in examples/, where each rule has a file.

A heading starts each example, and says what the rule makes of it. The fixed kernel has what is in
FIX(...), and takes the second argument of OR(broken, fixed). A block has 128 threads, unless the
heading ends in "no bounds" or "block of N".
"""

import re
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).with_name("examples")
PRELUDE = (FOLDER / "prelude.cuh").read_text()
HELPERS, OPENING = re.split('(?=extern "C" __global__)', PRELUDE)
VARIANTS = {False: ["FIX(...)", "OR(a, b) a"], True: ["FIX(...) __VA_ARGS__", "OR(a, b) b"]}
HEADING = re.compile(r"(?m)^// (error|warning|note|sound): (.*)\n")


def kernel(body, threads=None, fixed=False, name="kernel"):
    """Without the helpers, so that one file can hold many."""
    bounds = f"__launch_bounds__({threads})" if threads else ""
    macros = "".join(f"#define {each}\n" for each in [f"BOUNDS {bounds}", *VARIANTS[fixed]])
    opening = OPENING.replace("kernel(", f"{name}(")
    return f"#undef BOUNDS\n#undef FIX\n#undef OR\n{macros}{opening}{body}\n}}\n"


def source(body, threads=None, fixed=False):
    return HELPERS + kernel(body, threads, fixed)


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

    def __str__(self):
        return f"{self.rule}: {self.title}"


def _read(path):
    parts = HEADING.split(path.read_text())[1:]
    return [Example(path.stem, *parts[n : n + 3]) for n in range(0, len(parts), 3)]


EXAMPLES = [example for path in sorted(FOLDER.glob("*.cu")) for example in _read(path)]
