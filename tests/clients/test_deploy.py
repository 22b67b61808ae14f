"""The Kubernetes manifests, and the CI jobs as `docs/ci.md` prints them."""

import os
import re
from string import Template

import pytest
import yaml

from support import INFERLAB, ROOT, call, summary, tool, write_spec

WORKFLOW, GITLAB = ".github/workflows/perf.yml", ".gitlab-ci.yml"


def documented(name):
    """The block whose first line is a comment with this file's name."""
    page = (ROOT / "docs/ci.md").read_text()
    (block,) = re.findall(rf"^```yaml\n(# {re.escape(name)}\n.*?)^```", page, re.MULTILINE | re.DOTALL)
    return block


def test_kubernetes_validate_accepts_the_manifests(tmp_path):
    names = ["shards-job.yaml", "merge-job.yaml"]
    for name in names:
        text = Template((ROOT / "deploy" / name).read_text()).substitute(IMAGE="image", SHARDS=4, START_AT=1800000000)
        (tmp_path / name).write_text(text)
    done = call(tool("kubernetes-validate"), "--strict", *names, cwd=tmp_path)
    # It also exits with 0 for a kind that it has no schema for.
    assert done.stdout.count(" passed for resource job/") == len(names), done.stdout


def test_actionlint_accepts_the_workflow():
    assert call(tool("actionlint"), "-", input=documented(WORKFLOW)).stdout == ""


def test_gitlabs_schema_accepts_the_job(tmp_path):
    (tmp_path / GITLAB).write_text(documented(GITLAB))
    flags = ["--builtin-schema=vendor.gitlab-ci", "--regex-variant=nonunicode"]
    assert "ok" in call(tool("check-jsonschema"), *flags, tmp_path / GITLAB).stdout


def test_the_spec_is_valid(tmp_path):
    (tmp_path / "perf.yaml").write_text(documented("perf.yaml"))
    assert call(INFERLAB, "validate", tmp_path / "perf.yaml", code=None).returncode == 0


@pytest.mark.parametrize("name", [WORKFLOW, GITLAB])
def test_a_jobs_script_keeps_a_baseline_and_then_judges_against_it(name, referee, tmp_path):
    config = yaml.safe_load(documented(name))
    if name == GITLAB:
        (script,) = config["perf"]["script"]
    else:
        (script,) = [step["run"] for step in config["jobs"]["perf"]["steps"] if step.get("id") == "benchmark"]
    gates = yaml.safe_load(documented("perf.yaml"))["gates"]
    (tmp_path / "start-server.sh").symlink_to(tool("true"))
    path = os.pathsep.join([os.path.dirname(INFERLAB), os.environ["PATH"]])
    env = {**os.environ, "PATH": path, "GITHUB_OUTPUT": str(tmp_path / "output")}

    def job(first_token_ms, requests=10):
        load = {"concurrency": 10, "requests": requests}
        write_spec(tmp_path / "perf.yaml", referee(first_token_ms, 1), load=load, gates=gates)
        done = call("bash", "-e", "-c", script, cwd=tmp_path, env=env, code=None)
        assert (tmp_path / "results/junit.xml").exists(), done.stderr
        # The next job has a new checkout.
        result = summary((tmp_path / "results").rename(tmp_path / f"results-{first_token_ms}"))
        is_kept = (tmp_path / "baseline").exists() and summary(tmp_path / "baseline") == result
        assert is_kept == result["fit_for_baseline"]
        return done, result

    # Four requests cannot fill ten streams.
    unfit, result = job(2, requests=4)
    assert (unfit.returncode, result["fit_for_baseline"]) == (4, False)
    first, result = job(1)
    assert (first.returncode, result["gates"]) == (0, [])
    assert "no baseline" in first.stdout
    second, result = job(500)
    assert len(result["gates"]) == len(gates)
    # A stall of this machine rightly makes a gate inconclusive.
    assert (second.returncode, result["verdict"]) in [(1, "fail"), (4, "inconclusive")]
