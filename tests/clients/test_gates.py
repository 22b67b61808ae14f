"""A regression gate, against a server whose time to the first token is known."""

import pytest

from support import run, summary

SPEC = {
    "source": {"kind": "random", "input_tokens": 16, "output_tokens": 2},
    "load": {"concurrency": 3, "requests": 15, "repeats": 5},
}
GATES = [{"metric": "ttft_ms.p50", "max_regression": "5%"}]
INCONCLUSIVE = 4


@pytest.mark.parametrize(("first_token_ms", "code", "verdict"), [(50, 0, "pass"), (65, 1, "fail")])
def test_against_a_baseline_of_50_ms(referee, tmp_path, first_token_ms, code, verdict):
    before, after = referee(50, 1), referee(first_token_ms, 1)
    # A stall of this machine rightly makes the gate inconclusive. Only that is tried again, never a wrong verdict.
    for attempt in range(5):
        base, new = tmp_path / f"base-{attempt}", tmp_path / f"new-{attempt}"
        run(base, before, **SPEC)
        done = run(new, after, "--baseline", base, code=None, gates=GATES, **SPEC)
        if done.returncode != INCONCLUSIVE:
            break
    assert done.returncode == code, done.stdout + done.stderr
    assert [(gate["metric"], gate["verdict"]) for gate in summary(new)["gates"]] == [("ttft_ms.p50", verdict)]
