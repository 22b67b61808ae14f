"""Validates the CI jobs that `docs/ci.md` shows, and runs their scripts against the referee."""

import os
import re
import shutil
from types import SimpleNamespace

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
KEPT_RUNS = 50
MAX_ATTEMPTS = 5
FIRST_TOKEN_MS = 100


def documented(name):
    """Returns the code block of `docs/ci.md` that starts with a comment with the file name `name`."""
    page = (ROOT / "docs/ci.md").read_text()
    (block,) = re.findall(rf"^```\w+\n((?:#![^\n]*\n)?# {re.escape(name)}\b.*?)^```", page, re.MULTILINE | re.DOTALL)
    return block


def github_step(job, step_id):
    steps = yaml.safe_load(documented(GITHUB_WORKFLOW))["jobs"][job]["steps"]
    (step,) = [step for step in steps if step.get("id") == step_id]
    return step


def write_program(path, text):
    path.write_text(text)
    path.chmod(0o755)


def test_actionlint_accepts_the_workflow():
    assert run_command(find_tool("actionlint"), "-", input=documented(GITHUB_WORKFLOW)).stdout == ""


def test_gitlabs_schema_accepts_the_job(tmp_path):
    (tmp_path / GITLAB_CONFIG).write_text(documented(GITLAB_CONFIG))
    flags = ["--builtin-schema=vendor.gitlab-ci", "--regex-variant=nonunicode"]
    assert "ok" in run_command(find_tool("check-jsonschema"), *flags, tmp_path / GITLAB_CONFIG).stdout


@pytest.mark.parametrize("name", ["perf.yaml", "quality.yaml"])
def test_the_documented_specs_are_valid(name, tmp_path):
    (tmp_path / name).write_text(documented(name))
    assert run_command(INFERLAB, "validate", tmp_path / name, exit_code=None).returncode == EXIT_PASSED


def test_both_jobs_run_the_script_with_its_variables():
    workflow = yaml.safe_load(documented(GITHUB_WORKFLOW))
    step = github_step("perf", "benchmark")
    assert step["run"] == "./perf.sh"
    assert {*workflow["env"], *step["env"]} == {"COMMIT", "IS_MAIN"}
    assert not any("${{" in step.get("run", "") for job in workflow["jobs"].values() for step in job["steps"])

    job = yaml.safe_load(documented(GITLAB_CONFIG))["perf"]
    assert job["script"] == ["./perf.sh"]
    assert "COMMIT" in job["variables"]
    assert [rule["variables"]["IS_MAIN"] for rule in job["rules"]] == ["true", "false"]


class Pipeline:
    """Runs `perf.sh` as a CI service does: in a new checkout each time, with only `perf-history` kept."""

    def __init__(self, folder, start_referee):
        self.folder = folder
        self.start_referee = start_referee
        self.history = folder / "perf-history"
        self.jobs = 0
        write_program(folder / "perf.sh", documented("perf.sh"))
        (folder / "start-server.sh").symlink_to(find_tool("true"))

    def kept_runs(self):
        return sorted(path.name for path in self.history.glob("*"))

    def run(self, branch, first_token_ms=FIRST_TOKEN_MS, requests=10):
        self.jobs += 1
        commit = f"{self.jobs:02}" * 20
        gates = yaml.safe_load(documented("perf.yaml"))["gates"]
        # The allowances are wide, so that a busy machine does not decide the test.
        gates = [{**gate, "max_regression": "50%"} if "max_regression" in gate else gate for gate in gates]
        load = {"concurrency": 10, "requests": requests, "repeats": {"min": 3, "max": 8}}
        source = {"kind": "random", "input_tokens": 16, "output_tokens": 4}
        url = self.start_referee(first_token_ms, gap_ms=5)
        write_spec(self.folder / "perf.yaml", url, source=source, load=load, gates=gates)

        path = os.pathsep.join([os.path.dirname(INFERLAB), os.environ["PATH"]])
        env = {**os.environ, "PATH": path, "COMMIT": commit, "IS_MAIN": "true" if branch == "main" else "false"}
        before = self.kept_runs()
        completed = run_command("./perf.sh", cwd=self.folder, env=env, exit_code=None)
        assert (self.folder / "results/junit.xml").exists(), completed.stderr
        results = (self.folder / "results").rename(self.folder / f"results-{self.jobs}")
        summary = read_summary(results)
        assert summary["tags"] == {"commit": commit}

        is_kept = branch == "main" and summary["fit_for_baseline"]
        assert (self.kept_runs() != before) == is_kept
        assert (results / "history.html").exists() == is_kept
        heading = (results / "report.md").read_text().splitlines()[0]
        return SimpleNamespace(
            code=completed.returncode, log=completed.stdout, results=results, summary=summary, heading=heading
        )

    def run_soundly(self, branch, **settings):
        """Runs a job again if a stall of the machine put it in doubt. A wrong verdict is never retried."""
        for _ in range(MAX_ATTEMPTS):
            job = self.run(branch, **settings)
            if job.summary["fit_for_baseline"]:
                return job
        pytest.fail(f"no run was sound: {job.log}")


@pytest.fixture
def pipeline(tmp_path, start_referee):
    return Pipeline(tmp_path, start_referee)


def test_without_a_baseline_no_regression_is_checked_and_only_a_sound_run_of_main_is_kept(pipeline):
    request = pipeline.run_soundly("pull request")
    assert request.code == EXIT_PASSED
    assert "no regression is checked" in request.log
    assert request.heading == "## ➖ perf: no regression was checked"

    # Four requests cannot fill ten streams.
    assert pipeline.run("main", requests=4).code == EXIT_INCONCLUSIVE
    assert not pipeline.history.exists()


def test_pull_requests_are_held_to_the_runs_of_main(pipeline):
    runs_of_main = [pipeline.run_soundly("main") for _ in range(4)]
    assert runs_of_main[0].code == EXIT_PASSED
    assert runs_of_main[0].summary["tags"]["commit"] in (runs_of_main[-1].results / "history.html").read_text()

    good = pipeline.run_soundly("pull request")
    assert good.code == EXIT_PASSED, good.log
    assert len(good.summary["baseline_runs"]) == len(runs_of_main)
    assert len(good.summary["gates"]) == 3

    slower = pipeline.run_soundly("pull request", first_token_ms=4 * FIRST_TOKEN_MS)
    assert slower.code == EXIT_FAILED, slower.log
    assert slower.heading == "## ❌ perf: fail"


def test_a_changed_spec_is_inconclusive_until_main_has_run_it(pipeline):
    pipeline.run_soundly("main")
    assert pipeline.run_soundly("pull request", requests=20).code == EXIT_INCONCLUSIVE
    assert pipeline.run_soundly("main", requests=20).code == EXIT_INCONCLUSIVE
    later = pipeline.run_soundly("pull request", requests=20)
    assert later.code == EXIT_PASSED, later.log
    assert len(pipeline.kept_runs()) == 2


def test_a_full_history_loses_its_oldest_run(pipeline):
    pipeline.run_soundly("main")
    (first,) = pipeline.kept_runs()
    for number in range(KEPT_RUNS - 1):
        shutil.copytree(pipeline.history / first, pipeline.history / f"19990101-{number:06}")
    before = pipeline.kept_runs()
    pipeline.run_soundly("main")
    assert pipeline.kept_runs()[:-1] == before[1:]


@pytest.mark.parametrize(("report", "expected"), [("## pass $(date)\n", "## pass $(date)"), (None, "gave no report")])
def test_the_comment_is_the_report_or_says_that_there_is_none(report, expected, tmp_path):
    if report:
        (tmp_path / "results").mkdir()
        (tmp_path / "results/report.md").write_text(report)
    write_program(tmp_path / "gh", '#!/bin/sh\necho "$@"\n')
    step = github_step("comment", "post")
    env = {name: name.lower() for name in [*step["env"], "COMMIT"]}
    env["PATH"] = os.pathsep.join([str(tmp_path), os.environ["PATH"]])
    completed = run_command("bash", "-e", "-c", step["run"], cwd=tmp_path, env=env)
    assert completed.stdout == "pr comment number --edit-last --create-if-none --body-file comment.md\n"
    comment = (tmp_path / "comment.md").read_text()
    assert expected in comment.splitlines()[0]
    assert comment.endswith("\n\nCommit commit. [Logs and artifacts](run_url)\n")
