"""How `memory.poison` reasons, with a model of a program in place of the GPU."""

import itertools

import pytest

from hazardbook import memory
from hazardbook.memory import poisoning
from hazardbook.memory.filling import MemoryFill

FILLS = [MemoryFill("fresh", "first", "a.py", 1)]
FILLS += [MemoryFill("shared", f"kernel{line}", "a.py", line) for line in range(2, 12)]


@pytest.fixture
def poison(monkeypatch):
    """The function is given the word of each fill."""

    class Modelled:
        fills, launches, unfilled = len(FILLS), len(FILLS) - 1, 0

        def __init__(self, pattern, poisoned):
            self.words = [pattern * (n < poisoned) for n in range(len(FILLS))]
            self.last_poisoned = FILLS[min(poisoned, len(FILLS)) - 1]

        def __call__(self, function):
            return function(self.words)

    monkeypatch.setattr(poisoning, "FilledCall", Modelled)
    monkeypatch.setattr(poisoning, "_prove_that_fills_arrive", lambda: None)
    monkeypatch.setattr(poisoning.libraries, "require_gpu_and_cupy", lambda: None)
    return memory.poison


@pytest.mark.parametrize("first", range(1, len(FILLS)))
def test_the_first_fill_that_matters_is_named(poison, first):
    found = poison(lambda words: words[first] + words[-1])
    assert str(found) == (
        f"a.py:{first + 1}: affected: kernel{first + 1} reads shared memory that it did not write "
        "(pattern 0xffffffff)"
    )


def test_a_fresh_block_is_named_by_its_allocation_and_its_first_user(poison):
    found = poison(lambda words: words[0])
    assert (found.memory, found.line, found.kernel) == ("fresh", 1, "first")


def test_every_pattern_is_tried(poison):
    assert poison(lambda words: int(words[3] == 1)).pattern == 1
    assert poison(lambda words: int(words[3] == 2)).verdict == "unaffected"


def test_what_was_not_filled_is_not_called_unaffected(poison):
    poisoning.FilledCall.unfilled = 2
    assert str(poison(lambda _: 0)).startswith("partly checked: the same result")
    assert poison(lambda words: words[1]).verdict == "affected"


@pytest.mark.parametrize("odd_call", range(1, 5))
def test_one_odd_result_is_not_blamed_on_memory(poison, odd_call):
    calls = itertools.count()
    assert poison(lambda _: int(next(calls) == odd_call)).verdict == "not repeatable"


@pytest.mark.parametrize("patterns", [[], [0], [2**32], [1.5]])
def test_bad_patterns_are_refused(patterns):
    with pytest.raises(ValueError, match="patterns must be"):
        memory.poison(int, patterns=patterns)
