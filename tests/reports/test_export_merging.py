"""Merged and pruned code must do what its modules did, or else be refused."""

from textwrap import dedent

import pytest

from hazardbook.reports.export.merging import CannotMerge, merge
from hazardbook.reports.export.pruning import pruned


def merged(**modules):
    sources = {name: dedent(text) for name, text in modules.items()}
    sources["run"] = "from trials import arm\nresult = arm()"
    statements = pruned(merge("run", sources, {*sources, "package"}))
    return "\n".join(each.text for each in statements)


def result_of(text):
    exec(text, names := {})
    return names["result"]


def test_only_what_is_reached_stays_with_its_comments():
    text = merged(
        trials="""
            import math, json
            import helper
            # Why it is two.
            TWO = 2  # and no more
            def idle(): return json.dumps(helper.idle())
            def arm():
                idle = math.floor(TWO)  # a variable, and not the function
                return helper.double(idle)
            """,
        helper="""
            def double(x): return 2 * x
            def idle(): pass
            if __name__ == "__main__":
                idle()
            """,
    )
    assert result_of(text) == 4 and "# Why it is two.\nTWO = 2  # and no more" in text
    assert "def idle" not in text and "json" not in text and "helper" not in text


@pytest.mark.parametrize(
    ("trials", "helper", "result"),
    [
        ("N = 1\ndef arm(): return N, helper.get()", "N = 2\ndef get(): return N", (1, 2)),
        ("def arm():\n    n = helper.n()\n    return n", "def n(): return 3", 3),
        ("def arm(): return max(1, 2), helper.max()", "def max(): return 0", (2, 0)),
        ("N = helper.N\ndef arm(): return N", "N = 5", 5),
        ("from helper import a as b\ndef arm(a=1): return a, b", "a, c = 2, 3", (1, 2)),
        ("def arm(): return f'''é\n{helper.N} {helper.N=}'''", "N = 7", "é\n7 helper.N=7"),
        ("def arm(): return helper.A.N", "N = 4\nclass A:\n    N = N", 4),
        ("def arm(): return helper.N", "N = 1\nN = N + 1", 2),
        ("def arm(): return helper.B", "A = '''\n#if'''\nB = 1", 1),
        (
            "def arm(): return [*helper.ALL]",
            "ALL = {}\ndef add(f): ALL[f()] = f\n@add\ndef unnamed(): return 8",
            [8],
        ),
    ],
)
def test_names_keep_their_meanings(trials, helper, result):
    assert result_of(merged(trials=f"import helper\n{trials}", helper=helper)) == result


@pytest.mark.parametrize(
    "trials",
    [
        "import os\nos.environ['A'] = '1'\ndef arm(): pass",
        "from helper import *\ndef arm(): pass",
        "import package.inner\ndef arm(): pass",
        "def arm():\n    import helper",
        "import helper\ndef arm(): return getattr(helper, 'N')",
        "import helper\ndef arm(): helper.N = 2",
        "def arm(): return globals()['f']",
        "def arm():\n    global N\n    N = 1",
        "import circular\ndef arm(): pass",
        "import helper, math as json\ndef arm(): return json.pi, helper.f",
        "A = 1; B = 2\ndef arm(): return A",
    ],
)
def test_code_that_merging_could_change_is_refused(trials):
    with pytest.raises(CannotMerge):
        merged(trials=trials, helper="import json\nN = 1\nf = json.dumps", circular="import trials")


CHOOSES = """
def rare(): return "rare"
def choose(kind, loud=False):
    if kind == "rare":
        word = rare()
    elif kind in ("a", "b"):
        # The usual way.
        word = kind
    else:
        word = "other"
    if loud:
        return word.upper()
    return word
def through(kind): return choose(kind)
"""


@pytest.mark.parametrize(
    ("arm", "result", "gone", "kept"),
    [
        ("choose('a'), through('b')", ("a", "b"), ["rare", "other", "upper"], ["# The usual"]),
        ("choose('a', loud=True), choose('c', 1)", ("A", "OTHER"), ["rare", "word\n"], ["if kind"]),
        ("choose('a'), through('rare')", ("a", "rare"), ["upper"], ["elif"]),
        ("choose('ra' + 're')", "rare", ["upper"], []),
        ("choose(*['rare', True])", "RARE", [], []),
        ("choose('a', **{'loud': True})", "A", [], []),
        ("choose('a'), *map(choose, ['rare'])", ("a", "rare"), [], []),
    ],
)
def test_a_branch_goes_only_if_no_call_can_take_it(arm, result, gone, kept):
    text = merged(trials=f"{CHOOSES}def arm(): return {arm}")
    assert result_of(text) == result
    assert not [each for each in gone if each in text] and all(each in text for each in kept)


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ("n += 1\n    if n:\n        return [1]\n    return []", [1]),
        ("if n:\n        return [1]\n    return f(1)", [1]),
        ("if n:\n        yield 1\n    return", []),
        ("if not n:\n        return ['''\n        a''']", ["\n        a"]),
        ("for _ in 'a':\n        if n:\n            return [1]\n    return []", []),
        ("if n: return [1]\n    return []", []),
    ],
)
def test_pruning_leaves_awkward_branches_working(body, result):
    assert result_of(merged(trials=f"def f(n):\n    {body}\ndef arm(): return [*f(0)]")) == result


def test_a_check_that_raises_stays():
    trials = "def f(n):\n    if n > 9:\n        raise ValueError\n    return n\ndef arm(): f(1)"
    assert "raise ValueError" in merged(trials=trials)
