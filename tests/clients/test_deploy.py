"""Validates the Kubernetes manifests, and validates and runs the CI jobs that `docs/ci.md` shows."""

import os
import re
from string import Template

import pytest
import yaml

from support import (
    EXIT_FAILED,
    EXIT_INCONCLUSIVE,
    EXIT_PASSED,
    INFERLAB,
    ROOT,
    find_tool,
    read_summary,
    run_command,
    write_spec,
)

GITHUB_WORKFLOW = ".github/workflows/perf.yml"
GITLAB_CONFIG = ".gitlab-ci.yml"


def documented_yaml(name):
    """Returns the YAML block of `docs/ci.md` whose first line is a comment with the file name `name`."""
    page = (ROOT / "docs/ci.md").read_text()
    (block,) = re.findall(rf"^```yaml\n(# {re.escape(name)}\n.*?)^```", page, re.MULTILINE | re.DOTALL)
    return block


def test_kubernetes_validate_accepts_the_manifests(tmp_path):
    names = ["shards-job.yaml", "merge-job.yaml"]
    for name in names:
        text = Template((ROOT / "deploy" / name).read_text()).substitute(IMAGE="image", SHARDS=4, START_AT=1800000000)
        (tmp_path / name).write_text(text)
    completed = run_command(find_tool("kubernetes-validate"), "--strict", *names, cwd=tmp_path)
    # The validator also exits with 0 for a kind that it has no schema for.
    assert completed.stdout.count(" passed for resource job/") == len(names), completed.stdout


def test_actionlint_accepts_the_workflow():
    assert run_command(find_tool("actionlint"), "-", input=documented_yaml(GITHUB_WORKFLOW)).stdout == ""


def test_gitlabs_schema_accepts_the_job(tmp_path):
    (tmp_path / GITLAB_CONFIG).write_text(documented_yaml(GITLAB_CONFIG))
    flags = ["--builtin-schema=vendor.gitlab-ci", "--regex-variant=nonunicode"]
    assert "ok" in run_command(find_tool("check-jsonschema"), *flags, tmp_path / GITLAB_CONFIG).stdout


def test_the_documented_spec_is_valid(tmp_path):
    (tmp_path / "perf.yaml").write_text(documented_yaml("perf.yaml"))
    assert run_command(INFERLAB, "validate", tmp_path / "perf.yaml", exit_code=None).returncode == EXIT_PASSED


@pytest.mark.parametrize("name", [GITHUB_WORKFLOW, GITLAB_CONFIG])
def test_a_jobs_script_saves_a_baseline_and_then_compares_with_it(name, start_referee, tmp_path):
    config = yaml.safe_load(documented_yaml(name))
    if name == GITLAB_CONFIG:
        (script,) = config["perf"]["script"]
    else:
        (script,) = [step["run"] for step in config["jobs"]["perf"]["steps"] if step.get("id") == "benchmark"]
    gates = yaml.safe_load(documented_yaml("perf.yaml"))["gates"]
    (tmp_path / "start-server.sh").symlink_to(find_tool("true"))
    path = os.pathsep.join([os.path.dirname(INFERLAB), os.environ["PATH"]])
    env = {**os.environ, "PATH": path, "GITHUB_OUTPUT": str(tmp_path / "output")}

    def run_job(first_token_ms, requests=10):
        load = {"concurrency": 10, "requests": requests}
        write_spec(tmp_path / "perf.yaml", start_referee(first_token_ms, gap_ms=1), load=load, gates=gates)
        completed = run_command("bash", "-e", "-c", script, cwd=tmp_path, env=env, exit_code=None)
        assert (tmp_path / "results/junit.xml").exists(), completed.stderr
        # The next job has a new checkout.
        results = (tmp_path / "results").rename(tmp_path / f"results-{first_token_ms}")
        summary = read_summary(results)
        is_new_baseline = (tmp_path / "baseline").exists() and read_summary(tmp_path / "baseline") == summary
        assert is_new_baseline == summary["fit_for_baseline"]
        return completed, summary

    # Four requests cannot fill ten streams.
    invalid_job, summary = run_job(first_token_ms=2, requests=4)
    assert invalid_job.returncode == EXIT_INCONCLUSIVE
    assert summary["fit_for_baseline"] is False

    baseline_job, summary = run_job(first_token_ms=1)
    assert baseline_job.returncode == EXIT_PASSED
    assert summary["gates"] == []
    assert "no baseline" in baseline_job.stdout

    slower_job, summary = run_job(first_token_ms=500)
    assert len(summary["gates"]) == len(gates)
    # A stall of the machine rightly makes a gate inconclusive.
    assert (slower_job.returncode, summary["verdict"]) in [(EXIT_FAILED, "fail"), (EXIT_INCONCLUSIVE, "inconclusive")]
