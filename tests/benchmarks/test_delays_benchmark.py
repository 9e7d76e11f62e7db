"""The benchmark of delays, on a pretend GPU."""

import delays
import pytest
from check_examples import EXAMPLES
from pretend_gpu import PretendGpu

TITLES = "no barrier after a write", "a flag cleared while it is tested"


@pytest.mark.slow
def test_a_safe_example_is_counted_and_one_that_races_on_a_branch_is_left_out(monkeypatch):
    PretendGpu(monkeypatch)
    examples = [each for each in EXAMPLES if each.rule == "shared-race" and each.title in TITLES]
    figures = delays.measured(examples, repeat=12)
    assert figures[TITLES[1]]["broken"] is None
    row = delays.row("pretend", figures)
    assert row[1:6] == ["1 of 2", "0 (0%)", "1 (100%)", "1 (100%)", "0 (0%) of 1"]
