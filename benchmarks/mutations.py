"""The operators that make mutants of a CUDA kernel, each by one small edit of its source.

An operator is applied at every site in device code where it fits. It never adds or removes a line,
so a mutant's lines have the numbers of its seed's.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple


class Edit(NamedTuple):
    """Puts `text` in place of the characters from `start` up to `end`."""

    start: int
    end: int
    text: str


Operator = Callable[[str], Iterator[Edit]]

# From the first line of a kernel or a device function to the brace in column 0 that ends it.
DEVICE_CODE = re.compile(r"(?ms)^__(?:global|device)__.*?^}")
FULL_MASK = "0xffffffff"
# What each atomic stores, given the word's `old` value and its operands `a` and `b`.
STORED = {
    "atomicAdd": "old + a",
    "atomicInc": "old >= a ? 0 : old + 1",
    "atomicExch": "a",
    "atomicCAS": "old == a ? b : old",
}


def closing(code: str, opening: int) -> int:
    """The position of the bracket that closes the one at `opening`."""
    depth = 0
    for at in range(opening, len(code)):
        depth += (code[at] in "([") - (code[at] in ")]")
        if not depth:
            return at
    raise ValueError(f"a bracket is not closed: {code[opening:]}")


def calls(code: str, names: str) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Where each call of these functions starts, and where its arguments start and end."""
    for call in re.finditer(rf"\b(?:{names})(?:<[^<>]*>)?\(", code):
        at, end = call.end(), closing(code, call.end() - 1)
        starts = [at]
        while at < end:
            starts += [at + 2] * code.startswith(", ", at)
            at = (closing(code, at) if code[at] in "([" else at) + 1
        ends = [*(start - 2 for start in starts[1:]), end]
        yield call.start(), list(zip(starts, ends, strict=True))


def joined(expression: str, more: str) -> str:
    is_arithmetic = re.fullmatch(r"[\w\s.*/%+\-()\[\]]*", expression)
    return f"{expression} {more}" if is_arithmetic else f"({expression}) {more}"


def deleting(names: str) -> Operator:
    """Leaves an empty statement in place of each call."""
    return lambda code: (Edit(start, spans[-1][1] + 1, "") for start, spans in calls(code, names))


def changing(names: str, position: int, *changes: str) -> Operator:
    """Appends each change, such as "+ 1", to one argument of each call."""

    def edits(code: str) -> Iterator[Edit]:
        for _, spans in calls(code, names):
            start, end = spans[position]
            yield from (Edit(start, end, joined(code[start:end], change)) for change in changes)

    return edits


def counts(code: str) -> Iterator[Edit]:
    yield from changing("mbarrier_init", 1, "+ 1", "- 1")(code)
    yield from changing("mbarrier_arrive_expect", 1, "+ 16", "- 16")(code)
    yield from changing("named_sync|named_arrive", 1, "+ 32", "- 32")(code)


def pending_copies(code: str) -> Iterator[Edit]:
    """Lets one more group of copies be unfinished after a wait."""
    yield from changing("__pipeline_wait_prior", 0, "+ 1")(code)
    for wait in re.finditer(r"_wait<([^<>]*)>", code):
        yield Edit(*wait.span(1), joined(wait[1], "+ 1"))


def masks(code: str) -> Iterator[Edit]:
    """A full mask loses half of its lanes, and any other mask becomes full."""
    for _, ((start, end), *_) in calls(code, r"__(?:shfl\w*|ballot|any|all)_sync"):
        yield Edit(start, end, "0x0000ffff" if code[start:end] == FULL_MASK else FULL_MASK)


def plain_atomics(code: str) -> Iterator[Edit]:
    for call in re.finditer("|".join(STORED), code):
        operands = "auto a, auto b" if call[0] == "atomicCAS" else "auto a"
        body = f"auto old = *word; *word = {STORED[call[0]]}; return old;"
        yield Edit(*call.span(), f"([](auto* word, {operands}) {{ {body} }})")


def shifted_indices(code: str) -> Iterator[Edit]:
    """Adds one to the last index of each access to an array through which threads can talk.

    That leaves out a kernel's inputs and outputs: the pointers to constants, unless they are cast
    from another array, and the arrays that are indexed at one place only and are not updated there.
    """
    inputs = re.findall(r"const [\w ]+\* (?:__restrict__ )?(\w+)\b(?! = reinterpret_cast)", code)
    for access in re.finditer(r"(\w+ )?\b(\w+)\[", code):
        start, end = access.end(), closing(code, access.end() - 1)
        while code[end + 1] == "[":
            start, end = end + 2, closing(code, end + 1)
        is_declaration = access[1] not in (None, "return ", "else ")
        is_cast = f"{access[2]} = reinterpret_cast" in code
        is_updated = re.match(r"\] [-+*/]=", code[end:])
        is_reused = is_cast or is_updated or len(re.findall(rf"\b{access[2]}\[", code)) > 1
        if is_reused and not is_declaration and access[2] not in inputs:
            yield Edit(start, end, joined(code[start:end], "+ 1"))


OPERATORS: dict[str, Operator] = {
    "Delete a barrier": deleting(r"__syncthreads|block\.sync|named_sync"),
    "Delete a `__syncwarp`": deleting("__syncwarp"),
    "Delete a fence": deleting(r"__threadfence\w*|fence_proxy_async"),
    "Delete a wait or a commit": deleting(r"\w+_wait|\w+_wait_prior|\w+_commit"),
    "Drop an arrival": deleting(r"\w+_arrive\w*"),
    "Change a count": counts,
    "Flip a parity": changing("mbarrier_wait", 1, "^ 1"),
    "Wait for fewer copies": pending_copies,
    "Change a mask": masks,
    "Make an atomic plain": plain_atomics,
    "Shift an index": shifted_indices,
}


def mutated(source: str) -> Iterator[tuple[str, str]]:
    """The operator's name and the source, for each mutant of a source."""
    for name, operator in OPERATORS.items():
        for function in DEVICE_CODE.finditer(source):
            before, code, after = source[: function.start()], function[0], source[function.end() :]
            for edit in operator(code):
                yield name, before + code[: edit.start] + edit.text + code[edit.end :] + after
