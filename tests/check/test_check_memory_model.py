"""What the rules about fences say beyond a severity: their advice, and what they cannot judge."""

import pytest
from check_examples import EXAMPLES, Example, module

from hazardbook.check import check
from hazardbook.check.judging import judge
from hazardbook.check.usage import Usage
from hazardbook.gpu import rig
from hazardbook.ir import ptx
from hazardbook.launches import KnownLaunch

pytestmark = pytest.mark.slow
RULES = ["missing-fence", "stale-load", "proxy-fence", "dependent-launch"]
# The fixed form of each of these examples does what these words of its message say.
ADVICE = {
    "a fence for the block only": "has only the scope of a block. Put __threadfence() directly",
    "a fence for the cluster before the grid's ticket": "has only the scope of a cluster",
    "a fence for shared memory before a ticket": "orders only shared memory",
    "a fence that only acquires before a ticket": "only acquires",
    "a proxy fence before a flag": "is only a proxy fence",
    "a fence for the GPU before a flag for the system": "Put __threadfence_system()",
    "no fence, and a reader in the same block": "Put __threadfence_block()",
    "no fence after a flag from the same block": "Put __threadfence_block()",
    "a ticket with a block's scope": "use atomics without _block",
    "an unlock by a plain store": "and make it an atomic",
    "a lock that is taken with no fence": "directly after taking the lock",
    "neither a fence nor a barrier": "also put a barrier",
    "a flag after a wait for a bulk store's source": "wait_group 0 without .read",
    "a fence before the wait for a bulk store": "Put __threadfence() after the wait",
    "a barrier that the last pass may skip": "Put a barrier between them",
    "a lock, no bounds": "Put __threadfence() directly after the wait. See",
    "a non-coherent load after a volatile poll, no bounds": "acquire load. Use an ordinary load",
    "a fence for shared memory before a bulk load of what threads wrote": "proxy.async.global",
    "a wait in one role only": "let this thread run the wait too",
    "a non-coherent load above the wait": "below the wait, and remove __ldg",
}
# For each of these, the kernel's code does not show whether it is right.
GAPS = {
    "a fence if the thread has written": (
        "missing-fence",
        """bool wrote = false;
        ROLLED for (int i = t; i < n; i += 128) if (y[i]) { x[i] = 1; wrote = true; }
        if (wrote) __threadfence();
        SYNC; if (t == 0) *flag = 1;""",
    ),
    "a flag for the bulk store of the pass before": (
        "missing-fence",
        """s[t] = x[t]; proxy_fence(); SYNC;
        if (t == 0) ROLLED for (int i = 0; i < n; ++i) {
          bulk_store(y + 128 * i, s, 512); ASM("cp.async.bulk.wait_group 1;" ::); release(x, i);
        }""",
    ),
    "an input or another block's data": (
        "stale-load",
        """if (blockIdx.x) { while (!*flag) {} s[t] = __ldcg(y + t) + x[t]; SYNC; y[t] = s[t ^ 1]; }
        else { y[t] = n; __threadfence(); SYNC; if (t == 0) *flag = 1; }""",
    ),
    "a map that is acquired when it has changed": (
        "proxy-fence",
        """int last = -1;
        ROLLED for (int i = 0; i < n; ++i) {
          if (y[i] != last) acquire_map((Map*)x);
          last = y[i]; ASM("cp.async.bulk.prefetch.tensor.1d.L2.global [%0, {0}];" :: "l"(x));
        }""",
    ),
    "a kernel that starts the next one early, and never waits": (
        "dependent-launch",
        'ASM("griddepcontrol.launch_dependents;" ::); y[t] = x[t];',
    ),
}
BLOCK_LOCK = """if (lane == 0) {
  while (atomicCAS(y, 0, 1)) {}
  __threadfence_block(); x[0] += blockIdx.x; __threadfence_block(); atomicExch(y, 0);
}"""


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    """The findings and the gaps of each kernel above, by its title."""
    examples = [*{e.title: e for e in EXAMPLES if e.title in ADVICE}.values()]
    examples += [Example(rule, "", title, body) for title, (rule, body) in GAPS.items()]
    builds = {f"k{n}": (example, False) for n, example in enumerate(examples)}
    path = tmp_path_factory.mktemp("kernels") / "a.ptx"
    path.write_text(rig.ptx(module(builds), "sm_90", "-lineinfo"))
    result = check(path, cache=False, jobs=1, select=RULES)
    return {
        example.title: [
            [each for each in listed if (each.kernel, each.rule) == (name, example.rule)]
            for listed in (result.findings, result.unjudged)
        ]
        for name, (example, _) in builds.items()
    }


def test_the_advice_is_what_cures_the_case(said):
    messages = {title: said[title][0][0].message for title in ADVICE}
    assert {title: text for title, text in messages.items() if ADVICE[title] not in text} == {}


def test_what_the_code_does_not_show_is_a_gap_and_no_finding(said):
    counts = {title: [*map(len, said[title])] for title in GAPS}
    assert counts == {title: [0, 1] for title in GAPS}


@pytest.mark.parametrize(("blocks", "severities"), [(1, set()), (2, {"error"})])
def test_a_fence_for_the_block_is_enough_in_a_launch_of_one_block(blocks, severities):
    parsed = ptx.parse(rig.ptx(module({"k": (Example("", "", "", BLOCK_LOCK), False)}), "sm_90"))
    usage = Usage((KnownLaunch("read", grid=(blocks, 1, 1)),))
    verdict = judge(ptx.lower(parsed, parsed.functions["k"]), usage, RULES)
    assert {finding.severity for finding in verdict.findings} == severities
