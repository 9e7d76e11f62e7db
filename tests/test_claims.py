"""Every claim of the book can come out otherwise, and does so on the rows that should make it."""

from dataclasses import replace
from functools import partial

import pytest
from conftest import CARD, ROOT, run_cells

from hazardbook.lab import checking, judging
from hazardbook.lab.cases import cases_in, find_case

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
        ("the_price", "untested", "timing", "nall in (324, 900)", DROP),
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
        ("atomics_are_faster", "confirmed", "timing", "version == 'atomic'", {"ms": 0.001}),
        ("atomics_are_faster", "untested", "timing", "slices > 1", DROP),
        ("three_diagnoses", "refuted", "diagnoses", ALL, {"causes": "never started"}),
        ("the_price", "untested", "timing", "slices > 1", DROP),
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
        ("it_goes_wrong", "untested", "sizes", ALL, {"cached_plans": 2}),
        ("any_two_streams", "refuted", "streamed", "streams == 1", {"wrong": 1}),
        ("the_area_is_shared", "refuted", "scribbled", ALL, {"written_bytes": 0}),
        ("no_area_no_race", "refuted", "sizes", "size == 4096", {"wrong": 1}),
        ("it_is_only_luck", "not observed", "sizes", "held", {"wrong": 0}),
        ("the_fixes_are_right", "refuted", "proofs", "fix == 'wait on change'", {"wrong": 1}),
        ("the_helper_works", "refuted", "helped", "helper", {"wrong": 1}),
        ("the_sanitizer_objects", "confirmed", "sanitizer", ALL, {"reports": 1}),
        ("the_tracer_finds_it", "refuted", "traced", ALL, {"found": "race"}),
        ("the_price", "untested", "prices", "fix == 'none'", DROP),
    ],
    "graph-replay": [
        ("it_overwrites", "not observed", "replays", ALL, {"outcome": "ok"}),
        ("the_rule", "refuted", "replays", "between_bytes == 512", {"outcome": "ok"}),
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
        ("it_survives", "refuted", "betweens", "between == 'a sleep'", {"bad": 0}),
        ("the_fix_is_right", "refuted", "proofs", "length == 1", {"bad": 1}),
        ("the_sanitizer_objects", "confirmed", "sanitizer", ALL, {"reports": 1}),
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


@pytest.mark.parametrize("case", cases_in(ROOT), ids=lambda case: case.name)
def test_no_claim_is_left_out(case):
    tried = {claim for claim, *_ in CHANGES[case.name]}
    assert run_cells(case).judges.keys() - {"the_check_finds_it"} == tried


@pytest.mark.parametrize(
    "case",
    ["barrier", "splitk", "tma", "stale-load", "layernorm", "stale-shared", "dependent-launch"],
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


def test_the_reports_addresses_are_read(monkeypatch):
    reported = run_cells(find_case("tma")).names["REPORTED"]
    monkeypatch.setitem(reported, "the report's fault", "0x7f7978800000")
    assert verdict("tma", "it_was_the_stack") == "refuted"


def test_a_hang_on_blackwell_says_nothing_of_older_gpus():
    def on_blackwell(sweep):
        return replace(sweep, experiment=replace(sweep.experiment, gpu=replace(CARD, sm=120)))

    assert verdict("barrier", "the_hang_travels", hangs=on_blackwell) == "untested"
