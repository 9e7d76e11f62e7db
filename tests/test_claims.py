"""The book's claims, costs and figure titles say only what their rows show.

Each test replays a chapter on the H100's rows, changes some of them, and judges a claim again.
"""

import re
from dataclasses import replace
from functools import partial
from itertools import product

import pytest
from built_book import MARKS
from conftest import CARD, ROOT, run_cells
from matplotlib.figure import Figure

from hazardbook.lab import checking, drawing, judging
from hazardbook.lab.cases import cases_in, find_case
from hazardbook.records import store
from hazardbook.runs.notebooks import read
from hazardbook.runs.parameters import defaults

pytestmark = MARKS
CASES = pytest.mark.parametrize("case", [case.name for case in cases_in(ROOT)])
ALL, DROP = "index == index", None
# For each claim: a verdict, and the sweep, the rows and the new values that must lead to it.
CHANGES = {
    "barrier": [
        ("threads_go_missing", "refuted", "divergence", "nall == 324", {"absent": 0}),
        ("unrolled_for_blackwell", "refuted", "sites", "arch == 'sm_90'", {"barriers": 9}),
        ("unrolled_for_blackwell", "untested", "sites", "arch != 'sm_90'", DROP),
        ("the_hang_travels", "not observed", "hangs", ALL, {"detail": "the host gave up"}),
        ("the_reports_rule", "confirmed", "finishes", "256 < nall < 1536", {"outcome": "stalled"}),
        ("the_narrower_rule", "refuted", "finishes", "nall == 650", {"outcome": "stalled"}),
        ("the_fix_is_right", "refuted", "checks", "nall == 7", {"outcome": "wrong"}),
        ("the_fix_is_right", "untested", "finishes", "variant == 'fixed'", DROP),
        ("the_tuned_scan_is_right", "refuted", "checks", "nall == 7", {"outcome": "wrong"}),
        ("tests_can_see_it", "confirmed", "checks", "nall == 7", {"outcome": "wrong"}),
        ("the_sanitizer_objects", "confirmed", "sanitizer", ALL, {"reports": 1}),
        ("the_sanitizer_objects", "untested", "sanitizer", ALL, {"reports": 0}),
        ("the_price", "untested", "timing", "variant == 'fixed'", DROP),
    ],
    "splitk": [
        ("blocks_are_switched", "confirmed", "asked", ALL, {"outcome": "ok"}),
        ("blocks_are_switched", "untested", "asked", ALL, {"outcome": "stalled"}),
        ("index_order", "refuted", "starts", "block == 0", {"us": 1000}),
        ("the_model_holds", "refuted", "edges", ALL, {"outcome": "ok"}),
        ("stock_is_safe", "refuted", "chains", "tiles == 8192", {"outcome": "stalled"}),
        ("stock_is_safe", "untested", "chains", "tiles > 16", DROP),
        ("eight_warps", "confirmed", "chains", ALL, {"outcome": "ok"}),
        ("eight_warps", "untested", "chains", "tiles > 16", DROP),
        ("eight_warps", "untested", "chains", "tiles * (slices - 1) >= capacity", DROP),
        ("a_smaller_gpu", "refuted", "small", ALL, {"outcome": "stalled"}),
        ("real_cutlass", "refuted", "real", "version == 'stock'", {"outcome": "stalled"}),
        ("dirt", "refuted", "dirty", ALL, {"outcome": "ok"}),
        ("dirt", "untested", "dirty", ALL, {"outcome": "wrong"}),
        ("shared_workspace", "not observed", "both", ALL, {"outcome": "ok"}),
        ("shared_workspace", "untested", "both", ALL, {"outcome": "wrong"}),
        ("the_ticket", "refuted", "chains", "order == 'ticket'", {"outcome": "stalled"}),
        ("the_ticket", "untested", "chains", "tiles > 16", DROP),
        ("repeatable", "refuted", "timing", "version == 'ticket'", {"distinct_results": 2}),
        ("repeatable", "untested", "timing", "slices > 1", DROP),
        ("repeatable", "not observed", "timing", "slices > 2", DROP),
        ("atomics_are_faster", "confirmed", "timing", "version == 'atomic'", {"ms": 0.001}),
        ("atomics_are_faster", "untested", "timing", "slices > 1", DROP),
        ("three_diagnoses", "refuted", "diagnoses", ALL, {"causes": "never started"}),
        ("the_price", "untested", "timing", "version == 'ticket'", DROP),
    ],
    "tma": [
        ("it_is_invalid", "confirmed", "again", ALL, {"accepted": False, "same_bytes": 0}),
        ("the_manual_is_right", "confirmed", "answers", ALL, {"driver": True, "manual": ""}),
        ("our_rules_are_right", "refuted", "answers", "driver", {"decodes": False}),
        ("our_rules_are_right", "refuted", "answers", "driver", {"bytes": "00" * 128}),
        ("the_box_limit", "refuted", "limit", ALL, {"largest_accepted": 1024}),
        ("the_pointer", "refuted", "alignment", ALL, {"alignment": 16}),
        ("clang_copies", "refuted", "clang", ALL, {"copied": False}),
        ("clang_copies", "untested", "nvrtc", ALL, {"copied": True}),
        ("it_was_the_stack", "refuted", "places", ALL, {"address": "0x7ffffff0"}),
        ("the_place_matters", "not observed", "from_stack", ALL, {"outcome": "ok"}),
        ("the_place_matters", "refuted", "loads", ALL, {"outcome": "wrong"}),
        ("the_fix_is_right", "refuted", "checks", "dtype == 3", {"outcome": "wrong"}),
        ("the_price", "untested", "by_place", "kernel == 'grid_constant'", {"outcome": "wrong"}),
    ],
    "stale-load": [
        ("it_can_be_stale", "not observed", "matrix", ALL, {"stale": 0}),
        ("it_can_be_stale", "untested", "matrix", "flag == 'volatile'", DROP),
        ("both_controls", "refuted", "matrix", ALL, {"outcome": "ok"}),
        ("both_controls", "untested", "matrix", "load == 'relaxed'", DROP),
        ("invalidation_protects", "refuted", "matrix", ALL, {"invalidates": True}),
        ("invalidation_protects", "untested", "matrix", ALL, {"outcome": "stalled"}),
        ("the_fallback", "refuted", "matrix", "load == 'volatile'", {"stale": 1}),
        ("dropped_before_hopper", "confirmed", "opcodes", ALL, {"sass": "LDG.E.128"}),
        ("dropped_before_hopper", "untested", "opcodes", "arch == 'sm_80'", DROP),
        ("not_valid", "confirmed", "versions", ALL, {"accepted": False}),
        ("the_loop_is_gone", "refuted", "polls", ALL, {"reloads": True}),
        ("the_pattern_breaks", "confirmed", "rings", ALL, {"stale": 1}),
        ("the_pattern_breaks", "untested", "attacks", ALL, {"stale": 0}),
        ("the_fallback_is_slow", "confirmed", "speeds", "load == 'volatile'", {"ms": 1000}),
        ("the_sanitizer_objects", "confirmed", "sanitizer", ALL, {"reports": 1}),
        ("the_sanitizer_objects", "untested", "sanitizer", ALL, {"stale": 0}),
        ("the_price", "untested", "speeds", "load == 'plain'", DROP),
    ],
    "streams": [
        ("only_non_blocking", "refuted", "toy", "stream == 'blocking'", {"outcome": "wrong"}),
        ("only_non_blocking", "untested", "toy", "stream != 'non-blocking'", DROP),
        ("only_non_blocking", "not observed", "toy", ALL, {"outcome": "ok"}),
        ("the_headline", "not observed", "racing", ALL, {"outcome": "ok"}),
        ("no_warning_at_all", "not observed", "racing", ALL, {"converged": False}),
        ("no_warning_at_all", "untested", "racing", ALL, {"outcome": "ok"}),
        ("the_control", "refuted", "on_cpu", ALL, {"energy": -76.0}),
        ("the_tracer_finds_it", "refuted", "traced", "arm == 'fenced'", {"site": "a.py:1"}),
        ("the_tracer_finds_it", "untested", "traced", ALL, {"work": 0}),
        ("one_site", "refuted", "fences", ALL, {"outcome": "wrong"}),
        ("one_site", "untested", "fences", ALL, {"outcome": "ok"}),
        ("cold_is_luck", "refuted", "cold", ALL, {"outcome": "wrong"}),
        ("cold_is_luck", "not observed", "cold", "state != 'warm'", {"outcome": "ok"}),
        ("cold_is_luck", "untested", "cold", ALL, {"outcome": "ok"}),
        ("the_load_waits", "refuted", "moments", ALL, {"start_ms": 1.0}),
        ("the_second_race", "refuted", "stressed", ALL, {"outcome": "wrong"}),
        ("the_second_race", "untested", "stressed", "bound", DROP),
        ("the_fix_is_right", "refuted", "wrapped", "repeat == 3", {"outcome": "wrong"}),
        ("the_fix_is_right", "untested", "racing", ALL, {"outcome": "ok"}),
        ("the_guard_is_exact", "refuted", "guarded", ALL, {"SCF": "runs"}),
        ("the_guard_is_exact", "untested", "guarded", "stream != 'non-blocking'", DROP),
        ("any_library", "refuted", "pytorch", ALL, {"tracer": ""}),
        ("stress_in_any_library", "refuted", "pytorch", "not fenced", {"caught": 9}),
        ("the_price", "untested", "price", ALL, DROP),
    ],
    "fft-plan": [
        ("it_goes_wrong", "not observed", "sizes", ALL, {"wrong": 0}),
        ("it_goes_wrong", "not observed", "sizes", "size > 4096", DROP),
        ("it_goes_wrong", "untested", "sizes", ALL, {"cached_plans": 2}),
        ("any_two_streams", "refuted", "streamed", "streams == 1", {"wrong": 1}),
        ("the_area_is_shared", "refuted", "scribbled", ALL, {"written_bytes": 0}),
        ("no_area_no_race", "refuted", "sizes", "size == 4096", {"wrong": 1}),
        ("it_is_only_luck", "not observed", "sizes", "held", {"wrong": 0}),
        ("the_fixes_are_right", "refuted", "proofs", "fix == 'wait on change'", {"wrong": 1}),
        ("the_helper_works", "refuted", "helped", "helper", {"wrong": 1}),
        ("the_helper_works", "untested", "helped", "function == 'rfft'", {"wrong": 0}),
        ("the_sanitizer_objects", "confirmed", "sanitizer", ALL, {"reports": 1}),
        ("the_tracer_finds_it", "refuted", "traced", ALL, {"found": "race"}),
        ("the_price", "untested", "prices", "fix == 'none'", DROP),
        ("the_price", "untested", "sizes", ALL, {"cached_plans": 2}),
    ],
    "graph-replay": [
        ("it_overwrites", "not observed", "replays", ALL, {"outcome": "ok"}),
        ("the_rule", "refuted", "replays", "between_bytes == 512", {"outcome": "ok"}),
        ("the_rule", "untested", "replays", "outcome == 'wrong'", DROP),
        ("it_holds_the_address", "refuted", "held", ALL, {"owner": "out"}),
        ("the_cousin", "refuted", "cousins", "recorded", {"outcome": "wrong"}),
        ("the_fixes_are_right", "refuted", "proofs", ALL, {"graph_is_right": False}),
        ("the_sanitizer_objects", "confirmed", "sanitizer", ALL, {"reports": 1}),
        ("the_sanitizer_objects", "untested", "sanitizer", ALL, {"outcome": "ok"}),
        ("the_tracer_finds_it", "refuted", "pytorch", ALL, {"found": ""}),
        ("the_price", "untested", "prices", "fixed", DROP),
    ],
    "layernorm": [
        ("only_multiples", "refuted", "blocked", "rows == 32", {"outcome": "wrong"}),
        ("only_multiples", "untested", "blocked", "outcome == 'wrong'", DROP),
        ("the_model_holds", "refuted", "sums", "rows == 20", {"lowest": 20}),
        ("so_does_llm_c", "refuted", "real", "rows == 24", {"outcome": "ok"}),
        ("the_fix_is_right", "refuted", "proofs", "rows == 20", {"outcome": "wrong"}),
        ("the_sanitizer_objects", "refuted", "sanitizer", ALL, {"reports": 0}),
        ("poison_finds_it", "not observed", "poisoned", ALL, {"verdict": "unaffected"}),
        ("the_price", "untested", "timing", "variant == 'fixed'", DROP),
    ],
    "stale-shared": [
        ("it_inherits", "not observed", "lefts", ALL, {"not_a_number": 0}),
        ("finite_is_harmless", "refuted", "lefts", "left == 'one'", {"bad": 1}),
        ("only_short_rows", "refuted", "lengths", "length == 1000", {"bad": 1}),
        ("only_short_rows", "untested", "lengths", "bad > 0", DROP),
        ("it_survives", "refuted", "betweens", "between == 'a sleep'", {"bad": 0}),
        ("the_fix_is_right", "refuted", "proofs", "length == 1", {"bad": 1}),
        ("the_sanitizer_objects", "confirmed", "sanitizer", ALL, {"reports": 1}),
        ("the_emulator_passes_the_fix", "untested", "lengths", "length < block_size", DROP),
        ("poison_finds_it", "refuted", "poisoned", "program == 'broken'", {"kernel": "other"}),
        ("the_price", "untested", "timing", "variant == 'fixed'", DROP),
    ],
    "dependent-launch": [
        ("the_old_build_is_wrong", "refuted", "builds", "build == 'sm_90'", {"wrong": 1}),
        ("even_with_no_trigger", "confirmed", "builds", ALL, {"wrong": 1}),
        ("every_stream", "not observed", "delays", "stream == 'legacy'", {"wrong": 0}),
        ("the_wait_is_gone", "refuted", "machine_code", ALL, {"waits": True}),
        ("restrict_hoists", "not observed", "restricted", ALL, {"wrong": 0}),
        ("the_fix_is_right", "refuted", "proofs", ALL, {"overlap": False}),
        ("the_sanitizer_objects", "confirmed", "sanitizer", ALL, {"reports": 1}),
        ("the_tracer_finds_it", "refuted", "traced", ALL, {"found": "overlap"}),
        ("the_price", "untested", "chains", ALL, {"outcome": "wrong"}),
    ],
    "scratch-reuse": [
        ("a_late_warp_loses", "refuted", "ours", "factors == 32", {"wrong": 1}),
        ("a_late_warp_loses", "refuted", "ours", "factors == 64", {"wrong": 0}),
        ("ours_as_it_is", "confirmed", "ours", ALL, {"wrong": 1}),
        ("so_does_implicit", "refuted", "solves", "variant == 'late and fixed'", {"wrong": 1}),
        ("so_does_implicit", "untested", "solves", "factors > 32", DROP),
        ("implicit_as_it_is", "confirmed", "solves", "variant == 'released'", {"wrong": 1}),
        ("implicit_as_it_is", "untested", "solves", "factors > 32", DROP),
        ("the_model_changes", "not observed", "models", ALL, {"other_lists": 0}),
        ("the_model_changes", "refuted", "models", ALL, {"outcome": "wrong"}),
        ("the_fixes_are_right", "refuted", "proofs", "variant == 'own_word'", {"wrong": 1}),
        ("delays_confirm_it", "refuted", "rounds", "delays == 'lanes'", {"wrong": 1}),
        ("the_price", "untested", "timing", "variant == 'barrier'", DROP),
    ],
    "offloaded-cache": [
        ("it_goes_wrong", "not observed", "installed", "stream == 'default'", {"wrong_tokens": 0}),
        ("it_goes_wrong", "untested", "installed", ALL, {"transformers": "5.20.0"}),
        ("the_new_wait_is_not_enough", "refuted", "other", "stream == 'default'", {"wrong": 1}),
        ("the_new_wait_is_not_enough", "not observed", "other", ALL, {"wrong": 0}),
        ("so_does_generate", "not observed", "generated", ALL, {"wrong": 0}),
        ("the_fix_is_right", "refuted", "other_proofs", "length == 500", {"wrong": 1}),
        ("the_fix_is_right", "untested", "proofs", "cache == 'on the GPU'", {"wrong": 1}),
        ("the_tracer_finds_it", "refuted", "other_traced", ALL, {"found": ""}),
        ("the_tracer_finds_it", "refuted", "traced", ALL, {"passed": False}),
        ("the_price", "untested", "proofs", "cache == 'fixed'", DROP),
    ],
    "same-random": [
        ("it_goes_wrong", "not observed", "drawn", "not held", {"wrong": 0}),
        ("the_new_interface_too", "not observed", "drawn", ALL, {"wrong": 0}),
        ("any_two_streams", "refuted", "streamed", "stream == 'one stream'", {"wrong": 1}),
        ("the_error_bar_is_too_small", "refuted", "estimates", "streams == 4", {"spread": 1.0}),
        ("the_fixes_are_right", "refuted", "proofs", "fix == 'take turns'", {"wrong": 1}),
        ("the_fixes_are_right", "refuted", "estimates", "streams == 4", {"spread": 2.0}),
        ("the_tracer_finds_it", "refuted", "traced", ALL, {"passed": False}),
        ("the_price", "untested", "prices", "fix == 'none'", DROP),
    ],
    "pinned-buffer": [
        ("it_goes_wrong", "not observed", "queued", "direction == 'download'", {"wrong": 0}),
        ("it_goes_wrong", "untested", "queued", "depth > 0", DROP),
        ("in_every_library", "refuted", "pytorch", "stream == 'default'", {"wrong": 0}),
        ("pageable_memory_hides_it", "refuted", "libraries", ALL, {"wrong": 1}),
        ("the_fixes_are_right", "refuted", "loops", "fix == 'two buffers'", {"wrong": 1}),
        ("the_fixes_are_right", "refuted", "libraries", "waits", {"wrong": 1}),
        ("the_tracer_finds_it", "refuted", "traced", "not waits", {"hazards": 1}),
        ("the_price", "untested", "loops", "fix == 'event'", DROP),
    ],
    "proxy-fence": [
        ("it_goes_wrong", "not observed", "sent", ALL, {"wrong": 0}),
        ("the_last_stores_are_missed", "refuted", "stale", "store == 15", {"zeros": 0}),
        ("the_last_stores_are_missed", "refuted", "stale", ALL, {"words": 9, "zeros": 9}),
        ("the_fix_is_right", "refuted", "placed", "variant == 'fixed'", {"wrong": 1}),
        ("the_place_matters", "not observed", "placed", "variant == 'too_early'", {"wrong": 0}),
        ("after_the_barrier", "refuted", "placed", "variant == 'sender_after'", {"wrong": 1}),
        ("the_sanitizer_objects", "confirmed", "sanitizer", ALL, {"reports": 1}),
        ("the_price", "untested", "timing", "variant == 'fixed'", DROP),
    ],
    "offset-overflow": [
        ("the_edges", "refuted", "added", "elements == 2**31 + 1", {"missed": 256}),
        ("the_edges", "untested", "added", "elements > 2**31", DROP),
        ("the_edges", "untested", "added", ALL, {"block_size": 96}),
        ("where_they_land", "refuted", "added", "offset == 'unsigned'", {"strays": 1}),
        ("so_does_cupy", "refuted", "sums", "width == 300", {"outcome": "ok"}),
        ("so_does_cupy", "not observed", "sums", ALL, {"outcome": "ok"}),
        ("the_fix_is_right", "refuted", "proofs", "elements == 2**32", {"outcome": "wrong"}),
        ("parts_are_right", "refuted", "sums", "fix == 'in parts'", {"outcome": "wrong"}),
        ("the_price", "untested", "timing", "bits == 64", DROP),
    ],
}
EACH = [(case, *change) for case, changes in CHANGES.items() for change in changes]


def verdict(case, claim, **changed):
    """On the H100's rows, with some sweeps changed by a function."""
    judge, sweeps = run_cells(find_case(case)).judges[claim]
    sweeps = sweeps | {name: change(sweeps[name]) for name, change in changed.items()}
    return judging.judge_shown(judge, sweeps).verdict


@pytest.mark.parametrize(("case", "claim", "expected", "sweep", "where", "values"), EACH)
def test_other_rows_give_another_verdict(case, claim, expected, sweep, where, values):
    def change(measured):
        rows = measured.rows.copy()
        chosen = rows.eval(where)
        assert chosen.any()
        for column, value in (values or {}).items():
            rows.loc[chosen, column] = value
        return replace(measured, rows=rows if values else rows[~chosen])

    assert verdict(case, claim) != expected == verdict(case, claim, **{sweep: change})


@CASES
def test_no_claim_is_left_out(case):
    tried = {claim for claim, *_ in CHANGES[case]}
    claims = run_cells(find_case(case)).judges
    assert {name for name in claims if not name.startswith("the_check_")} == tried


@pytest.mark.parametrize(
    "case", [case.name for case in cases_in(ROOT) if "checked_today" in case.notebook.read_text()]
)
def test_the_checks_claims_judge_todays_checker(case, monkeypatch):
    assert verdict(case, "the_check_finds_it") == "confirmed"
    monkeypatch.setattr(checking, "check", partial(checking.check, exclude_kernels="*"))
    monkeypatch.setattr(checking, "_checked", checking._checked.__wrapped__)
    assert verdict(case, "the_check_finds_it") == "refuted"


def test_the_models_claims_judge_todays_model(monkeypatch):
    names = run_cells(find_case("splitk")).names
    monkeypatch.setitem(names, "needs", {})
    monkeypatch.setitem(names, "predicted_need", lambda *_: 1)
    assert verdict("splitk", "the_model_holds") == verdict("splitk", "a_smaller_gpu") == "refuted"


def test_the_figure_of_split_k_stalls_where_the_scheduler_model_does():
    names = run_cells(find_case("splitk")).names
    for order, slots, tiles in product(["stock", "reversed"], range(1, 10), range(1, 4)):
        stalls = names["predicted_need"](order, tiles, names["figures"].SLICES) > slots
        scene = names["figures"].taking_turns(order, slots, tiles)
        assert scene.outcome == ("stalled" if stalls else "ok")


def test_the_figure_of_the_caches_agrees_with_every_measured_hand_off():
    names = run_cells(find_case("stale-load")).names
    assert set(names["matrix"].outcome) == {"ok", "wrong"}
    for run in names["matrix"].itertuples():
        scene = names["figures"].through_the_caches(run.flag, run.load, run.line)
        assert scene.outcome == run.outcome, run


def test_the_reports_addresses_are_read(monkeypatch):
    reported = run_cells(find_case("tma")).names["REPORTED"]
    monkeypatch.setitem(reported, "the report's fault", "0x7f7978800000")
    assert verdict("tma", "it_was_the_stack") == "refuted"


def test_a_hang_on_blackwell_says_nothing_of_older_gpus():
    def on_blackwell(sweep):
        return replace(sweep, experiment=replace(sweep.experiment, gpu=replace(CARD, sm=120)))

    assert verdict("barrier", "the_hang_travels", hangs=on_blackwell) == "untested"


@pytest.mark.parametrize(
    ("case", "claim", "rule", "kernel"),
    [
        ("barrier", "the_check_finds_it", "divergent-barrier", "fixed<256>"),
        ("splitk", "the_check_finds_it", "grid-wait", "atomic"),
        ("tma", "the_check_finds_it", "local-tensor-map", "grid_constant"),
        ("stale-load", "the_check_finds_it", "stale-load", "ring"),
        ("layernorm", "the_check_finds_it", "divergent-barrier", "fixed"),
        ("dependent-launch", "the_check_finds_it", "dependent-launch", "staged"),
    ],
)
def test_the_check_passes_a_fix_only_if_the_rule_judged_it(case, claim, rule, kernel, monkeypatch):
    checked = checking._checked

    def given(gap):
        monkeypatch.setattr(checking, "_checked", lambda ptx: checked(ptx) | {"unjudged": gap})
        return verdict(case, claim)

    assert given(f"{rule}:{kernel}") == given(f"*:{kernel}") == "untested"
    assert given(f"another-rule:{kernel}") == given("") == "confirmed"


@pytest.mark.parametrize("for_both", ["broken", "fixed"])
def test_the_emulators_claim_needs_a_clean_fix_and_a_faulty_control(for_both, monkeypatch):
    figures = run_cells(find_case("stale-shared")).names["figures"]
    emulate = figures.uses_unwritten_word
    assert verdict("stale-shared", "the_emulator_passes_the_fix") == "confirmed"
    monkeypatch.setitem(
        figures.emulated_launches.__globals__,
        "uses_unwritten_word",
        lambda ptx, _, *sizes: emulate(ptx, for_both, *sizes),
    )
    assert verdict("stale-shared", "the_emulator_passes_the_fix") == "refuted"


# What each column would hold on a machine where the bug never occurs.
NO_BUG = dict.fromkeys(["wrong", "bad", "not_a_number", "stale", "stale_launches", "caught"], 0)
NO_BUG |= {"outcome": "ok", "detail": "", "mean": 1, "causes": ""}
NO_BUG |= {"verdict": "unaffected", "memory": ""}
NO_BUG |= dict.fromkeys(["wrong_tokens", "other_lists", "words", "zeros", "missed", "strays"], 0)
NO_BUG |= {"spread": 1.0, "share": 0.0, "most_in_common": 0}
NO_BUG |= {"lowest": lambda runs: runs.rows, "highest": lambda runs: runs.rows}
# The claims that may be confirmed there, besides those about the compiler or the driver. They deny
# the bug, or are about something else, or about a tool that reads the program and not its result.
TRUE_WITHOUT_THE_BUG = {
    "barrier": {"threads_go_missing", "the_tuned_scan_is_right"},
    "splitk": {"blocks_are_switched", "index_order", "eight_warps", "repeatable"},
    "tma": {"it_was_the_stack"},
    "stale-load": set(),
    "streams": {"the_control", "the_load_waits", "the_guard_is_exact"}
    | {"the_tracer_finds_it", "any_library"},
    "fft-plan": {"the_area_is_shared", "the_tracer_finds_it"},
    "graph-replay": {"it_holds_the_address", "the_tracer_finds_it"},
    "layernorm": {"the_sanitizer_objects"},
    "stale-shared": {"the_emulator_passes_the_fix"},
    "dependent-launch": {"the_tracer_finds_it"},
    "scratch-reuse": set(),
    "offloaded-cache": {"the_tracer_finds_it"},
    "same-random": {"the_tracer_finds_it"},
    "pinned-buffer": {"the_tracer_finds_it"},
    "proxy-fence": set(),
    "offset-overflow": set(),
}
# What a sentence looks like when it was filled in from no rows, or from no failures.
EMPTY_WORDS = r"(?<![\d,.])0 of 0\b|[Uu]p to 0\b(?!\.\d)|\b(nan|inf)\b|[=:] ?[.,]|\(\)|  "


def without_the_bug(sweep):
    changes = {column: value for column, value in NO_BUG.items() if column in sweep.rows}
    return replace(sweep, rows=sweep.rows.assign(**changes))


def evidence(case):
    """The `evidence=` of each claim, by the name of its function."""
    code = "\n".join(cell.source for cell in read(find_case(case).notebook).cells)
    return {name: kind for kind, name in re.findall(r'(?s)evidence="(\w+)".*?\n *def (\w+)', code)}


@CASES
def test_a_run_without_the_bug_confirms_no_cause_and_no_fix(case):
    kinds, confirmed = evidence(case), set()
    for name, (judge, sweeps) in run_cells(find_case(case)).judges.items():
        judged = judging.judge_shown(judge, {n: without_the_bug(s) for n, s in sweeps.items()})
        assert not re.search(EMPTY_WORDS, judged.detail), (name, judged.detail)
        if judged.verdict == "confirmed" and kinds[name] not in ("compiler", "driver"):
            confirmed.add(name)
    assert confirmed == TRUE_WITHOUT_THE_BUG[case]


def test_a_cupy_without_the_bug_confirms_nothing():
    record = store.read(ROOT / "tests/released/cupy_14_3")  # f8745db's, from an H100
    for name, (judge, sweeps) in run_cells(find_case("fft-plan")).judges.items():
        theirs = {n: replace(sweep, rows=record[n].rows()) for n, sweep in sweeps.items()}
        assert judging.judge_shown(judge, theirs).verdict == "untested", name


def with_one_value(sweep, values, chosen):
    """The sweep as it would be if the list parameter `values` held only `chosen`."""
    for axis, asked in sweep.axes.items():
        if set(values) <= set(asked):
            kept = [value for value in asked if value == chosen or value not in values]
            rows = sweep.rows[sweep.rows[axis].isin(kept)]
            sweep = replace(sweep, rows=rows, axes=sweep.axes | {axis: kept})
    return sweep


def narrower_runs(case, sweeps):
    """The sweeps as they would be with each value of each list parameter by itself."""
    parameters = defaults(read(find_case(case).notebook))
    for name, values in parameters.items():
        for chosen in values if isinstance(values, list) else ():
            narrowed = {n: with_one_value(s, values, chosen) for n, s in sweeps.items()}
            if any(narrowed[n].axes != sweeps[n].axes for n in sweeps):
                yield f"{name} = [{chosen!r}]", narrowed


@CASES
def test_no_parameters_make_a_claim_talk_nonsense(case):
    for name, (judge, sweeps) in run_cells(find_case(case)).judges.items():
        for change, narrowed in narrower_runs(case, sweeps):
            said = judging.judge_shown(judge, narrowed).detail
            assert not re.search(EMPTY_WORDS, said), (name, change, said)


@CASES
def test_no_parameters_make_a_figures_title_talk_nonsense(case):
    for name, (plot, sweeps) in run_cells(find_case(case)).figures.items():
        healthy = {n: without_the_bug(sweep) for n, sweep in sweeps.items()}
        for change, these in [("no bug", healthy), *narrower_runs(case, sweeps)]:
            rows = {n: drawing.with_axes(sweep.rows, sweep.axes) for n, sweep in these.items()}
            said = plot(Figure(), **rows)
            assert not re.search(EMPTY_WORDS, said), (name, change, said)


@pytest.mark.parametrize(
    ("case", "sweep", "the_fix"),
    [
        ("barrier", "timing", "variant == 'fixed'"),
        ("splitk", "timing", "version == 'ticket'"),
        ("tma", "by_place", "kernel == 'grid_constant'"),
        ("stale-load", "speeds", "load == 'plain'"),
        ("stale-load", "copies", "load == 'plain'"),
        ("fft-plan", "prices", "fix == 'plan per stream'"),
        ("graph-replay", "prices", "fixed"),
        ("layernorm", "timing", "variant == 'fixed'"),
        ("stale-shared", "timing", "variant == 'fixed'"),
        ("dependent-launch", "chains", "policy == 'never'"),
        ("scratch-reuse", "timing", "variant != 'broken'"),
        ("offloaded-cache", "proofs", "cache == 'fixed'"),
        ("same-random", "prices", "fix != 'none'"),
        ("pinned-buffer", "loops", "fix != 'none'"),
        ("proxy-fence", "timing", "variant == 'fixed'"),
        ("offset-overflow", "timing", "bits == 64"),
    ],
)
def test_a_cost_states_its_worst_measured_size(case, sweep, the_fix):
    judge, sweeps = run_cells(find_case(case)).judges["the_price"]
    measured = sweeps[sweep].rows
    sizes = measured.index[measured.eval(the_fix)]
    assert len(sizes) > 1
    for size in sizes:
        rows = measured.assign(ms=measured.ms.mask(measured.index == size, 1000 * measured.ms))
        said = judging.judge_shown(judge, sweeps | {sweep: replace(sweeps[sweep], rows=rows)})
        numbers = re.findall(r"([\d.]+)(?: times as slow| µs a kernel)", said.detail)
        assert max(map(float, numbers), default=0) > 100, said.detail


# What a trial needs if it runs the library that its chapter is about, or else its sweep's name.
LIBRARIES = {
    "splitk": "module:cutlass_library",
    "streams": "module:gpu4pyscf",
    "fft-plan": "library:cufft",
    "layernorm": "program:nvcc",
    "scratch-reuse": "module:implicit",
    "offloaded-cache": "module:transformers",
    "same-random": "library:curand",
    "offset-overflow": "sums",
}


@CASES
def test_the_library_is_the_evidence_exactly_where_it_ran(case):
    ran = run_cells(find_case(case))
    theirs = {name for name, trial in ran.trials if LIBRARIES.get(case) in (name, *trial.needs)}
    for name, kind in evidence(case).items():
        if kind != "compiler":
            library_ran = bool(theirs & ran.judges[name][1].keys())
            assert (kind in ("library", "modified")) == library_ran, name
