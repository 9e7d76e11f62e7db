import html
import os
import re
import shutil
import signal
import subprocess
from contextlib import nullcontext

import nbformat
import numpy as np
import pytest
from conftest import CARD, ROOT, command, run, running, snapshot, wait_for, write_case

import hazardbook
from hazardbook.cli import main
from hazardbook.errors import BadInput
from hazardbook.gpu import machine
from hazardbook.lab.cases import find_case
from hazardbook.lab.settings import RunSettings
from hazardbook.runs.notebooks import read
from hazardbook.runs.parameters import defaults
from hazardbook.runs.plan import checked_plan

CELLS = [
    ("parameters", "sizes = [1, 2]\nlabel = 'plain'"),
    ("limits", "from hazardbook import limits\nsizes = limits.integers('sizes', sizes, 1, 9)"),
    """
    import hazardbook
    lab = hazardbook.open_case("toy")
    lab.summary()
    runs = lab.sweep("runs", lab.trials.anywhere, n=sizes)
    print(label)

    @lab.claim("Squares add up.", reported="Unsaid.", evidence="model")
    def _(runs):
        return "confirmed", f"The sum is {runs.square.sum()}."
    """,
]


@pytest.fixture
def book(toy, tmp_path):
    write_case(tmp_path, "90_toy", *CELLS)
    return tmp_path / "results"


@pytest.mark.slow
def test_equal_runs_write_equal_files_with_no_paths(book, tmp_path):
    assert main(["reproduce", "toy"]) == 0
    first = (book / "notebooks/90_toy.ipynb").read_text()
    assert main(["reproduce", "toy", "-p", "sizes", "[2, 1]"]) == 0
    assert (book / "notebooks/90_toy.ipynb").read_text() == first
    assert str(tmp_path) not in first and "start_time" not in first
    page = (book / "html/90_toy.html").read_text()
    assert page.index("Unsaid.") < page.index("The sum is 5.")  # the summary was filled in
    assert 'href="90_toy.html"' in (book / "html/index.html").read_text()


@pytest.mark.slow
def test_changed_parameters_replace_nothing_and_stay_text(book):
    main(["reproduce", "toy"])
    before = snapshot(book)
    del before[book / "html/index.html"]
    assert main(["reproduce", "toy", "-p", "sizes", "3", "-p", "label", '<script>"\\{x}']) == 0
    assert before.items() <= snapshot(book).items()
    page = (book / "html/90_toy-explored.html").read_text()
    assert "The sum is 9." in page and "&lt;script&gt;&#34;\\{x}" in page and "<script" not in page


@pytest.mark.slow
def test_parameters_saved_in_a_chapter_are_an_exploration_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main(["copy"])
    path = tmp_path / "notebooks/01_barrier.ipynb"
    path.write_text(path.read_text().replace('"rows = 4096', '"rows = 8'))

    def explored(**given):
        plan = checked_plan(["barrier"], given, RunSettings())
        return plan.unusual[find_case("barrier")]

    assert explored() == ["rows"] and explored(rows=4096) == []
    path.write_text(path.read_text().replace('"hazardbook":', '"dropped":'))  # an older copy
    assert explored() == ["rows"]


@pytest.mark.slow
def test_a_saved_exploration_stores_nothing_even_on_a_gpu(book, tmp_path, monkeypatch):
    path = tmp_path / "notebooks/90_toy.ipynb"
    notebook = nbformat.read(path, 4)
    notebook.metadata.hazardbook = {"usual": {"sizes": [5]}}
    notebook.cells[2].source += "\nassert not lab._runner._settings.usual_parameters"
    nbformat.write(notebook, path)
    assert main(["reproduce", "toy"]) == 0
    assert [path.name for path in book.glob("notebooks/*")] == ["90_toy-explored.ipynb"]


@pytest.mark.slow
def test_a_kernel_that_dies_at_start_up_gets_a_line(book, tmp_path):
    (tmp_path / "ipykernel_launcher.py").write_text("raise ImportError('a broken environment')")
    done = run("reproduce", "toy")
    assert done.returncode == 1 and "Traceback" not in done.stdout + done.stderr
    assert "toy: failed: the notebook's kernel died: ImportError: a broken env" in done.stdout


@pytest.mark.slow
def test_a_closed_pipe_does_not_lose_the_report(book):
    with subprocess.Popen(command("reproduce", "toy"), stdout=-1, stderr=-1) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 0 and (book / "html/index.html").exists()


def test_a_read_only_folder_is_refused_before_anything_runs(book, monkeypatch, capsys):
    (book / "html").mkdir(parents=True)
    monkeypatch.setattr(
        os, "access", lambda path, _: path.name != "html"
    )  # root can write anywhere
    assert main(["reproduce", "toy"]) == 2
    out, err = capsys.readouterr()
    assert "results/html is read-only" in err and not out


def test_the_version_is_the_packages():
    assert run("--version").stdout == f"hazardbook {hazardbook.__version__}\n"


@pytest.mark.slow
def test_a_figure_is_drawn_again_when_its_code_or_rows_change(book, tmp_path):
    write_case(tmp_path, "90_toy", *CELLS, "lab.draw(lab.figures.plot)")
    (module := tmp_path / "notebooks/figures/toy.py").parent.mkdir()
    plot = "def plot(figure, runs):\n    open('drawn', 'a').write('x')\n    return {!r}"
    trial = tmp_path / "kernels/toy/trials.py"
    trial.write_text(trial.read_text().replace("os.getpid()", "0"))
    for title, sizes, drawn in [("A", 1, "x"), ("A", 1, "x"), ("B", 1, "xx"), ("B", 2, "xxx")]:
        module.write_text(plot.format(title))
        assert main(["reproduce", "toy", "-p", "sizes", str(sizes)]) == 0
        assert (tmp_path / "drawn").read_text() == drawn
        assert f'alt="{title}' in (book / "html/90_toy-explored.html").read_text()


@pytest.mark.slow
def test_one_failed_notebook_does_not_stop_the_others(book, tmp_path, capsys):
    write_case(tmp_path, "80_failing", "1 / 0")
    assert main(["reproduce", "failing", "toy"]) == 1
    assert "failing: failed: ZeroDivisionError" in capsys.readouterr().out
    index = (book / "html/index.html").read_text()
    assert "The failing notebook failed" in index and "Squares add up." in index


@pytest.mark.slow
def test_kernels_have_no_address_for_two_runs_to_contest(toy, tmp_path):
    notes = """
        from ipykernel import get_connection_info
        with open("addresses", "a") as file:
            print("{transport}://{ip}".format(**get_connection_info(unpack=True)), file=file)
        """
    write_case(tmp_path, "90_toy", notes)
    assert main(["reproduce", "toy"]) == main(["reproduce", "toy"]) == 0
    one, other = (tmp_path / "addresses").read_text().split()
    assert one != other and one.startswith("ipc://@")


@pytest.mark.slow
def test_ctrl_c_ends_the_worker_and_changes_nothing(book, tmp_path):
    main(["reproduce", "toy"])
    before, pid_file = snapshot(book), tmp_path / "pid"
    sleep = f"lab.sweep('nap', lab.trials.sleeps, pid_file={str(pid_file)!r})"
    write_case(tmp_path, "90_toy", *CELLS, sleep)
    with subprocess.Popen(
        command("reproduce", "toy"),
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_for(pid_file.exists)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().strip() == "hazardbook: interrupted"
    assert process.returncode == 130
    wait_for(lambda: not running(pid_file.read_text()))
    assert snapshot(book) == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("barier", "no case 'barier'"),
        ("barrier -p nal 324", "did you mean nall?"),
        ("barrier -p nall 0", "nall must be a whole number from 1"),
        ("barrier -p block_sizes 2000", "multiple of 32 from 32 to 1024"),
        ("barrier -p rows 1000000", "GiB of GPU memory"),
        ("barrier -p architectures sm_13", "must be one of"),
        ("barrier -p nall 1 -p nall 2", "given twice"),
        ("barrier -p nall", "expected 2 arguments"),
        ("streams -p molecule water.xyz", "molecule must be text like"),
        ("tma -p dump abc", "dump must hold the 128 bytes"),
        ("tma -p box [8,8,1]", "as wide as the 128B swizzle"),
        ("--replay --faults", "cannot go with"),
        ("--replay --gpu 0", "cannot go with"),
        ("--slurm h100 --gpu 0", "Slurm picks the card"),
        ("--slurm h100 --replace", "two jobs could then write one folder"),
        ("toy --results .", "would overwrite the cases' own notebooks"),
        ("--gpu first", "a card's number"),
        ("--label ../up", "letters, digits"),
        ("--slurm h100;h200", "GPU types such as"),
        ("--sbatch partition=gpu", "needs --slurm"),
        ("--results kernels/toy/trials.py/x", "a file is in the way"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(book, arguments, cause, capsys):
    assert main(["reproduce", *arguments.split()]) == 2
    out, err = capsys.readouterr()
    assert cause in err and err.count("\n") == 1 and not out
    assert not book.exists()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda root: write_case(root, "91_toy"), "are both the case toy"),
        (lambda root: (root / "kernels/toy/trials.py").unlink(), "trials.py is missing"),
        (lambda root: (root / "kernels/toy/trials.py").write_text("def x(:"), "toy/trials.py:1"),
        (lambda root: write_case(root, "90_toy", ("injected-parameters", "n = 1")), "earlier run"),
        (lambda root: write_case(root, "90_toy", ("parameters", "%time")), "as plain Python"),
    ],
)
def test_a_spoilt_case_is_named_before_any_other_runs(book, tmp_path, capsys, spoil, cause):
    spoil(tmp_path)
    assert main(["reproduce", "tma", "toy"]) == 2
    assert cause in capsys.readouterr().err and not book.exists()


@pytest.mark.slow
def test_a_copied_notebook_cannot_measure_the_case_that_it_came_from(book, tmp_path, capsys):
    write_case(tmp_path, "91_copy", *CELLS)
    assert main(["reproduce", "copy"]) == 2
    assert "the copy notebook calls open_case('toy')" in capsys.readouterr().err


@pytest.mark.slow
def test_records_in_the_wrong_place_are_pointed_out(book, capsys):
    for place in ("flat", "deep/h200/tma", "right/tma", "right/unlisted"):
        shutil.copytree(ROOT / "results/h200/tma", book / place)
    (book / "right/unlisted/run.json").unlink()
    assert main(["reproduce", "toy"]) == 0
    named = re.findall(r"Not read: results/(.*?)\. ", capsys.readouterr().out)
    assert named == ["deep", "flat", "right/unlisted"]


@pytest.mark.slow
def test_a_label_keeps_records_apart(book):
    assert main(["reproduce", "toy", "--store"]) == 0
    (plain,) = (run.parents[1] for run in book.glob("*/toy/run.json"))
    before = snapshot(plain)
    assert main(["reproduce", "toy", "--store", "--label", "r575.1", "-p", "sizes", "9"]) == 0
    assert snapshot(plain) == before
    assert "9,ok,81" in (book / f"{plain.name}@r575.1/toy/runs.csv").read_text()


@pytest.mark.parametrize(
    ("visible", "index", "chosen"),
    [(None, 2, "2"), ("4,6", 1, "6"), ("GPU-ab,GPU-cd", 0, "GPU-ab"), ("4,6", 2, ""), ("", 0, "")],
)
def test_a_card_is_chosen_among_those_allowed(monkeypatch, visible, index, chosen):
    environment = {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
    monkeypatch.setattr(machine.os, "environ", environment)
    monkeypatch.setattr(machine, "find_gpu", lambda: environment["CUDA_VISIBLE_DEVICES"] and CARD)
    with nullcontext() if chosen else pytest.raises(BadInput, match=f"no GPU {index} among"):
        machine.choose_gpu(index)
    assert environment["CUDA_VISIBLE_DEVICES"] == chosen


def test_a_damaged_record_is_refused_before_anything_runs(book, capsys):
    folder = shutil.copytree(next(ROOT.glob("results/*/barrier")), book / "mine/barrier")
    (folder / "hangs.csv").write_text("nall,outcome\n324,ok\n")
    before = snapshot(book)
    assert main(["reproduce", "barrier"]) == 2
    assert re.fullmatch(r"hazardbook: .*hangs.csv is damaged .*\n", capsys.readouterr().err)
    assert snapshot(book) == before


@pytest.fixture
def explored(tmp_path, monkeypatch):
    """Runs a chapter, and gives its page, having checked that the page makes sense."""
    monkeypatch.chdir(tmp_path)

    def page_of(*arguments):
        assert main(["reproduce", *arguments]) == 0
        (page,) = (path.read_text() for path in tmp_path.glob("results/html/*-explored.html"))
        text = re.sub(r'(?s)<details class="fold.*?</details>|src="[^"]*"', "", page)
        assert not re.search(r"(?i)\bnan\b|\b1 slices", text)
        return html.unescape(page)

    return page_of


@pytest.mark.parametrize(
    "arguments",
    [
        "barrier -p nall 324 -p block_sizes 64 -p architectures sm_90 -p check_up_to 1",
        "barrier -p nall [324,901] -p block_sizes [96,256] -p check_up_to 1200",
        "splitk -p block_sizes 256 -p slices 2 -p tile_counts 16 -p timed_slices 1",
        "splitk -p block_sizes [64,256] -p slices [3,4] -p timed_slices [2,3]",
        "stale-load -p loads cg -p flags acquire -p ring_bytes [4096,8192] -p block_sizes [64,96]",
        "streams -p stream_types blocking -p repeats 1 -p delays_us [0,7] -p width 2",
        "streams -p basis sto-3g -p stream_types non-blocking",
    ],
)
@pytest.mark.slow
def test_notebooks_survive_other_parameters(explored, arguments):
    assert "Replayed from" in explored("--replay", *arguments.split())


@pytest.mark.slow
def test_an_older_architecture_skips_the_loads_that_it_lacks(explored):
    others = "-p loads [aggressive,nc] -p flags volatile -p rounds 7 -p message_bytes 1024"
    assert "needs sm_80" in explored(
        "stale-load", "-p", "architectures", "[sm_75]", *others.split()
    )


@pytest.mark.slow
def test_a_pasted_dump_gets_the_commands_diagnosis(explored, tmp_path):
    notebook = read(find_case("tma").notebook)
    words = np.frombuffer(bytes.fromhex(defaults(notebook)["dump"]), "<u4").copy()
    words[9] = 6  # another extent
    lines = (
        f"{0x7FFDEDFFF5C0 + 16 * n:#x}:\t" + "\t".join(f"{word:#010x}" for word in four)
        for n, four in enumerate(words.reshape(-1, 4))
    )
    (tmp_path / "dump").write_text(dump := "(cuda-gdb) x/32x $UR8\n" + "\n".join(lines))
    main(["copy"])
    (cell,) = (cell for cell in notebook.cells if cell.metadata.get("tags") == ["parameters"])
    cell.source = re.sub("[0-9a-f]{256}", lambda _: dump, cell.source)
    nbformat.write(notebook, tmp_path / "notebooks/03_tma.ipynb")
    page = explored("tma", "--replay")
    diagnosis = run("tma", tmp_path / "dump").stdout
    assert "4, 7, 1" in diagnosis and diagnosis in page and "Replayed from" in page


@pytest.mark.slow
def test_a_pasted_failure_record_gets_the_commands_diagnosis(explored, tmp_path):
    record = "format 6 / globalDim (128, 0, 4) / boxDim (64, 8, 1)"
    (tmp_path / "log").write_text(record)
    others = "-p dtype float16 -p box [64,8,2] -p shape [9,9,9] -p box_bytes 4096 -p calls 100"
    page = explored("tma", "--replay", "-p", "dump", record, *others.split())
    diagnosis = run("tma", tmp_path / "log").stdout
    assert "zero-extent" in diagnosis and diagnosis in page
    assert "gives back" not in re.sub("(?s)<pre.*?</pre>", "", page)  # it has no bytes to compare
