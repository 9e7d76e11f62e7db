"""The kernels in examples/, where each rule has a file.

A heading starts each example. Of a `pair`, the fixed kernel has what is in FIX(...), and takes the
second argument of OR(broken, fixed). A block has 128 threads, unless the heading ends in "no bounds"
or "block of N".
"""

import re
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).with_name("examples")
PRELUDE = (FOLDER / "prelude.cuh").read_text()
VARIANTS = {False: ["FIX(...)", "OR(a, b) a"], True: ["FIX(...) __VA_ARGS__", "OR(a, b) b"]}


class Example(NamedTuple):
    rule: str
    kind: str  # pair, broken or sound
    title: str
    body: str

    @property
    def threads(self):
        stated = re.search(r"block of (\d+)$", self.title)
        return None if self.title.endswith("no bounds") else int(stated[1]) if stated else 128

    def source(self, fixed=False):
        bounds = f"__launch_bounds__({self.threads})" if self.threads else ""
        macros = "".join(f"#define {each}\n" for each in [f"BOUNDS {bounds}", *VARIANTS[fixed]])
        return f"{macros}{PRELUDE}{self.body}\n}}\n"

    def __str__(self):
        return f"{self.rule}: {self.title}"


EXAMPLES = [
    Example(path.stem, *found)
    for path in sorted(FOLDER.glob("*.cu"))
    for found in re.findall(
        r"(?m)^// (pair|broken|sound): (.*)\n((?:(?!// \w+: ).*\n)*)", path.read_text()
    )
]
