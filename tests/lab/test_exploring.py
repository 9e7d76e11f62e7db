"""What a reader meets in JupyterLab: help, the columns' meanings, new names and new wordings."""

import inspect
import subprocess
import sys
from types import SimpleNamespace

import pytest
from built_book import GROUP
from conftest import CARD, ROOT, run_cells

from hazardbook import open_case
from hazardbook.errors import BadInput
from hazardbook.lab import columns, summary
from hazardbook.lab.cases import cases_in, find_case
from hazardbook.records import store

TRIAL = '''@trial(needs=[])
def explained(n: int, fill: np.ndarray = np.zeros(3), *, fast=True, **more) -> Row:
    """Its own words."""
    return {}
'''


def test_a_trial_has_its_own_docstring_arguments_and_source(toy):
    with (toy / "trials.py").open("a") as file:
        file.write(f"\nimport no_such_library\n\n{TRIAL}")
    trials = open_case("toy").trials
    assert trials.explained.__doc__ == "Its own words."
    assert f"def explained{inspect.signature(trials.explained)}:" in TRIAL
    assert inspect.getsource(trials.explained) == TRIAL
    assert trials.explained.needs == []
    assert {"explained", "square"} <= {*dir(trials)}
    with pytest.raises(BadInput, match=r"lab\.sweep"):
        trials.square(2)


@pytest.mark.slow
def test_ipythons_help_shows_the_trial_and_imports_no_gpu_library():
    script = """
import sys, hazardbook
from IPython import InteractiveShell
shell = InteractiveShell.instance()
shell.user_ns["trials"] = hazardbook.open_case("barrier").trials
print(shell.object_inspect_text("trials.hangs"), shell.object_inspect_text("trials.hangs", 1))
assert not {"cupy", "numba"} & {*sys.modules}
"""
    said = subprocess.check_output([sys.executable, "-c", script], text=True)
    for part in ("trials.hangs(nall", "where it should hang", "barrier/trials.py", "HANGS"):
        assert part in said
    assert "stand_in" not in said


def declare(text):
    (file := find_case("toy").columns).parent.mkdir(exist_ok=True)
    file.write_text(text)


def test_meanings_are_shown_with_the_rows_and_head_tables(toy, card, shown):
    card(CARD)
    open_case("toy", store=True).sweep("first", open_case("toy").trials.square, n=2)
    declare("""["*"]\nn = ["side", "m"]\n[first]\nsquare = ["area", "m²", "<b>Flat."]
[second]\nsquare = ["volume", "m³"]""")
    lab = open_case("toy", replay=True)
    rows = lab.sweep("first", lab.trials.square, n=2)
    assert "Stale" not in shown[-1]["text/plain"]
    html = rows[rows.n == 2].head()[["square"]]._repr_html_()
    assert "<table" in html and "area (m²). &lt;b&gt;Flat." in html and "side" not in html
    lab.sweep("second", lab.trials.square, n=2)
    for tabulate, heading in [
        (lambda first: first, "area (m²)"),
        (lambda first, second: first, "square"),
    ]:
        shown.clear()
        lab.table(tabulate)
        html = "".join(bundle["text/html"] for bundle in shown)
        assert ">side (m)<" in html and f">{heading}<" in html


@pytest.mark.parametrize("text", ["[", "runs = 3", "[runs]\nn = 'side'", "[runs]\nn = ['side']"])
def test_a_mistake_in_the_meanings_names_the_file(toy, text):
    declare(text)
    with pytest.raises(BadInput, match=r"toy\.toml"):
        columns.meanings(find_case("toy").columns, "runs")


@pytest.mark.slow
@pytest.mark.parametrize("case", cases_in(ROOT), ids=lambda case: case.name)
@GROUP
def test_every_column_of_the_book_has_a_meaning(case):
    records = store.load(ROOT / "results", case.name).values()
    unexplained = {
        f"{name}.{column}"
        for name, _ in run_cells(case).trials
        for record in records
        for column in (record[name].columns if name in record else ())
        if column not in columns.meanings(case.columns, name)
    }
    assert sorted(unexplained) == []


def test_a_recorded_point_is_found_under_a_new_name(toy, card, shown):
    card(CARD)
    lab = open_case("toy", store=True)
    in_a_cell = lab.trial(needs=[])(lambda n: {"cube": n**3})
    lab.sweep("small", lab.trials.square, n=[1, 2])
    lab.sweep("large", lab.trials.square, n=[8, 9])
    lab.sweep("cubes", in_a_cell, n=9)
    lab = open_case("toy", replay=True)
    assert lab.sweep("mine", lab.trials.square, n=2).square.tolist() == [4]
    assert lab.sweep("mine", lab.trials.square, n=9).square.tolist() == [81]
    assert lab.sweep("mine", in_a_cell, n=9).cube.tolist() == [729]
    assert lab.sweep("mine", lab.trials.anywhere, n=9).outcome.tolist() == ["missing"]


def test_so_is_one_in_a_record_that_does_not_name_its_trial(shown):
    lab = open_case("barrier", replay=True)
    rows = lab.sweep("mine", lab.trials.divergence, nall=324, block_size=256)
    assert rows.absent.tolist() == [188] and "Replayed from NVIDIA" in shown[-1]["text/plain"]


def judge(lab, text, name="holds"):
    cell = f"@lab.claim({text!r}, evidence='model')\ndef {name}():\n    return 'confirmed', ''"
    exec(cell, {"lab": lab})


def summarised(lab, shown):
    shown.clear()
    lab.summary()
    lines = "\n".join(bundle["text/plain"] for bundle in shown).splitlines()
    return [line.split()[1] for line in lines if line.startswith("confirmed")]


def test_a_reworded_claim_replaces_its_old_wording(toy, shown):
    lab = open_case("toy")
    for text, name in [("Old", "first"), ("Other", "_"), ("More", "_"), ("New", "first")]:
        judge(lab, text, name)
    assert summarised(lab, shown) == ["New", "Other", "More"]


def test_in_jupyterlab_a_claim_is_known_by_its_cell(toy, shown, monkeypatch):
    lab = open_case("toy")
    for cell, claims in [("a", ["Old", "Beside"]), ("b", ["Other"]), ("a", ["New", "Beside"])]:
        shell = SimpleNamespace(parent_header={"metadata": {"cellId": cell}})
        monkeypatch.setattr(summary, "get_ipython", lambda shell=shell: shell)
        for text in claims:
            judge(lab, text)
    assert summarised(lab, shown) == ["New", "Beside", "Other"]
