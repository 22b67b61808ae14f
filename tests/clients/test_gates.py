"""Tests a regression gate against a server whose time to first token is known."""

import pytest

from support import EXIT_FAILED, EXIT_INCONCLUSIVE, EXIT_PASSED, read_summary, run_benchmark

SPEC = {
    "source": {"kind": "random", "input_tokens": 16, "output_tokens": 2},
    "load": {"concurrency": 3, "requests": 15, "repeats": 5},
}
GATES = [{"metric": "ttft_ms.p50", "max_regression": "5%"}]
MAX_ATTEMPTS = 5


@pytest.mark.parametrize(
    ("first_token_ms", "exit_code", "verdict"), [(50, EXIT_PASSED, "pass"), (65, EXIT_FAILED, "fail")]
)
def test_a_gate_compares_ttft_with_a_baseline_of_50_ms(start_referee, tmp_path, first_token_ms, exit_code, verdict):
    baseline_url = start_referee(first_token_ms=50, gap_ms=1)
    candidate_url = start_referee(first_token_ms, gap_ms=1)
    # A stall of the machine rightly makes the gate inconclusive. Only that is retried, never a wrong verdict.
    for attempt in range(MAX_ATTEMPTS):
        baseline = tmp_path / f"base-{attempt}"
        candidate = tmp_path / f"new-{attempt}"
        run_benchmark(baseline, baseline_url, **SPEC)
        completed = run_benchmark(candidate, candidate_url, "--baseline", baseline, exit_code=None, gates=GATES, **SPEC)
        if completed.returncode != EXIT_INCONCLUSIVE:
            break
    assert completed.returncode == exit_code, completed.stdout + completed.stderr
    gates = read_summary(candidate)["gates"]
    assert [(gate["metric"], gate["verdict"]) for gate in gates] == [("ttft_ms.p50", verdict)]
