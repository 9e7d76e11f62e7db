"""The figures with controls that are drawn from a model end as the recorded runs did."""

import pytest
from built_book import MARKS
from conftest import run_cells

from hazardbook.lab.cases import find_case

pytestmark = MARKS


def test_the_model_of_two_streams_agrees_with_the_longest_delay():
    names = run_cells(find_case("streams")).names
    late = names["toy"].query("delay_ms == delay_ms.max() and stream.str.endswith('blocking')")
    drawn = [names["figures"].read_overtakes_write("none", kind, 8).outcome for kind in late.stream]
    assert drawn == late.outcome.tolist() and set(drawn) == {"ok", "wrong"}


def test_the_model_of_two_transforms_agrees_at_each_size_that_has_a_work_area():
    names = run_cells(find_case("fft-plan")).names
    lengths = names["lengths"].assign(length=lambda rows: rows.ms / rows.host_ms)
    # A transform that takes about as long as the host's call can go either way.
    clear = lengths.query("work_bytes > 0 and not 0.8 < length < 1.5")[["size", "length"]]
    runs, draw = names["sizes"].merge(clear), names["figures"].two_transforms
    drawn = [draw("none", run.held, run.length).outcome for run in runs.itertuples()]
    assert drawn == runs.outcome.tolist() and set(drawn) == {"ok", "wrong"}


@pytest.mark.parametrize(("sweep", "pool"), [("replays", "shared"), ("proofs", "private")])
def test_the_model_of_the_pool_agrees_on_which_arrays_are_overwritten(sweep, pool):
    names = run_cells(find_case("graph-replay")).names
    runs, draw = names[sweep].query("program == 'temporaries'"), names["figures"].blocks_of_the_pool
    sizes = (4 * runs.between_bytes // runs.array_bytes).clip(1, 8)
    drawn = [draw(pool, on, size).outcome for on, size in zip(runs.on, sizes, strict=True)]
    assert drawn and drawn == runs.outcome.tolist()


@pytest.mark.parametrize("sweep", ["builds", "proofs"])
def test_the_model_of_a_dependent_launch_agrees_for_each_build_and_policy(sweep):
    names = run_cells(find_case("dependent-launch")).names
    runs = names[sweep].query("triggers and policy != 'never'")
    draw, code = names["figures"].producer_and_consumer, names["machine_code"]
    drawn = [draw(code, run.policy, run.build, 8).outcome for run in runs.itertuples()]
    assert drawn and drawn == runs.outcome.tolist()
