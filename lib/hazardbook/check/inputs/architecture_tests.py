"""How source code tests the architecture, which says for which ones its code can differ.

Preprocessing a file for every architecture takes seconds. Most code only compares `__CUDA_ARCH__`
with a few numbers, and then one architecture on each side of those numbers is enough.
"""

import operator
import re
from collections.abc import Iterable
from typing import NamedTuple

from hazardbook.check.inputs.definitions import without_comments
from hazardbook.gpu.targets import number

# `__CUDA_ARCH__`, and the macros that libraries derive from it.
NAMES_AN_ARCHITECTURE = re.compile(r"(?<![A-Z])ARCH(?![A-Z])|\bNV_(?:IF|DISPATCH)_|_SM_?\d\d")
# These ask whether this is device code, and not which architecture it is for.
IS_DEVICE_CODE = re.compile(r"(?:\bifn?def|\bdefined)[\s(]+__CUDA_ARCH__\b")
# Nothing on either side binds more tightly than the comparison does.
COMPARISON = re.compile(
    r"(?m)(?:\b(?:el)?if|\(|&&|\|\|)\s*__CUDA_ARCH__\s*([<>]=?|[=!]=)\s*([1-9]\d{0,8})"
    r"(?=[ \t\r]*(?:\)|&&|\|\||$))"
)
ONLY_FOR_SM_90A = "__CUDA_ARCH_FEAT_SM90_ALL"
OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


class ArchitectureTest(NamedTuple):
    """A comparison such as `__CUDA_ARCH__ >= 800`, the macro of sm_90a, or else some other test."""

    kind: str = ""  # the operator or the macro
    value: int = 0

    def answer(self, arch: str) -> object:
        if self.kind in OPERATORS:
            return OPERATORS[self.kind](10 * number(arch), self.value)
        # A test that is not understood may give each architecture an answer of its own.
        return arch == "sm_90a" if self.kind == ONLY_FOR_SM_90A else arch


def architecture_tests(texts: Iterable[str]) -> frozenset[ArchitectureTest]:
    """The tests in source text that has not been preprocessed."""
    tests = set()
    for text in filter(NAMES_AN_ARCHITECTURE.search, texts):
        code = IS_DEVICE_CODE.sub("", without_comments(re.sub(r"\\\r?\n", "", text)))
        tests |= {ArchitectureTest(sign, int(value)) for sign, value in COMPARISON.findall(code)}
        if ONLY_FOR_SM_90A in code:
            tests.add(ArchitectureTest(ONLY_FOR_SM_90A))
        if NAMES_AN_ARCHITECTURE.search(COMPARISON.sub("", code).replace(ONLY_FOR_SM_90A, "")):
            tests.add(ArchitectureTest())
    return frozenset(tests)
