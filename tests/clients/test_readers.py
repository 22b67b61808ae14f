"""Reads the files that inferlab writes with third-party readers of HdrHistogram logs, JUnit XML and JSON Schema."""

import json
import math
import re
from contextlib import closing
from fractions import Fraction

import pytest
from hdrh.histogram import HdrHistogram
from hdrh.log import HistogramLogReader
from junitparser import Error, Failure, JUnitXml, Skipped

from support import EXIT_FAILED, INFERLAB, MARKUP_PAYLOAD, ROOT, find_tool, read_summary, run_benchmark, run_command

PERCENTILES = {"p50": "0.5", "p90": "0.9", "p95": "0.95", "p99": "0.99", "p999": "0.999"}
NS_PER_MS = 10**6
HOUR_NS = 3600 * 10**9


@pytest.fixture(scope="module")
def url(start_referee):
    return start_referee(first_token_ms=2, gap_ms=0.2)


@pytest.fixture(scope="module", params=["sweep", "variants"])
def results(request, url, tmp_path_factory):
    out = tmp_path_factory.mktemp("results") / request.param
    keys = {"variants": {"a": {}, "b-1.5": {"request.temperature": 0.5}}} if request.param == "variants" else {}
    gates = [{"metric": "error_rate", "at_most": 0}]
    load = {"concurrency": [4, 8], "requests": 111, "repeats": 2}
    run_benchmark(out, url, load=load, slo={"ttft_ms": 500}, gates=gates, **keys)
    return out


def read_histograms(path):
    """Returns the histograms of a log by their tags."""
    # The package skips tags, so they are paired with its histograms by their order.
    tags = re.findall(r"^Tag=([^,]+),", path.read_text(), re.MULTILINE)
    with closing(HistogramLogReader(str(path), HdrHistogram(1, HOUR_NS, significant_figures=3))) as reader:
        return dict(zip(tags, iter(reader.get_next_interval_histogram, None), strict=True))


def test_hdrhistogram_gets_the_percentiles_of_the_summary(results):
    unchecked = read_histograms(results / "histograms.hlog")
    for case in read_summary(results)["cases"]:
        distributions = {name: value for name, value in case["metrics"].items() if isinstance(value, dict)}
        assert {"ttft_ms", "tpot_ms", "itl_ms", "latency_ms", "output_tokens"} <= distributions.keys()
        # The log has only times and counts.
        del distributions["output_tokens_per_s_per_user"]
        for metric, distribution in distributions.items():
            tag = "/".join(part for part in [case["name"], case["variant"], metric] if part)
            histogram = unchecked.pop(tag)
            assert histogram.get_total_count() == distribution["count"]
            for name, quantile in PERCENTILES.items():
                # The package rounds a rank to the nearest, where the nearest-rank method rounds it up.
                rank = math.ceil(Fraction(quantile) * distribution["count"])
                value = histogram.get_value_at_percentile(100 * rank / distribution["count"])
                if metric.endswith("_ms"):
                    value /= NS_PER_MS
                clamped = min(max(value, distribution["min"]), distribution["max"])
                assert distribution[name] == pytest.approx(clamped), (metric, name)
    assert not unchecked


def junit_outcomes(folder):
    """Returns the class of each testcase's result in `junit.xml`, or None for one that passed."""
    all_outcomes = []
    for suite in JUnitXml.fromfile(str(folder / "junit.xml")):
        suite_outcomes = [type(case.result[0]) if case.result else None for case in suite]
        assert suite.tests == len(suite_outcomes)
        assert suite.failures == suite_outcomes.count(Failure)
        assert suite.errors == suite_outcomes.count(Error)
        assert suite.skipped == suite_outcomes.count(Skipped)
        all_outcomes += suite_outcomes
    return all_outcomes


@pytest.mark.parametrize(("allow_inconclusive", "inconclusive_outcome"), [(False, Error), (True, Skipped)])
def test_junitparser_reads_a_testcase_for_each_gate_on_each_case(
    url, tmp_path, allow_inconclusive, inconclusive_outcome
):
    gates = [
        {"metric": "output_tokens.max", "at_most": 12},
        {"metric": "output_tokens.max", "at_most": 1},
        {"metric": "output_tokens.p99", "at_most": 12},
    ]
    load = {"concurrency": [1, 2], "requests": 6}
    run_benchmark(
        tmp_path / "out", url, exit_code=EXIT_FAILED, load=load, gates=gates, allow_inconclusive=allow_inconclusive
    )
    expected = [None, Failure, inconclusive_outcome] * 2
    assert sorted(junit_outcomes(tmp_path / "out"), key=str) == sorted(expected, key=str)


def test_a_run_without_gates_has_a_testcase_for_each_case_and_a_skipped_one(url, tmp_path):
    run_benchmark(tmp_path / "out", url, load={"concurrency": [1, 2], "requests": 6})
    assert junit_outcomes(tmp_path / "out") == [None, None, Skipped]


def test_a_servers_error_stays_text_in_junit(failing_server, tmp_path):
    run_benchmark(tmp_path / "out", failing_server, exit_code=EXIT_FAILED, load={"requests": 3})
    assert junit_outcomes(tmp_path / "out") == [Failure]
    (suite,) = JUnitXml.fromfile(str(tmp_path / "out/junit.xml"))
    (case,) = suite
    assert MARKUP_PAYLOAD in f"{case.result[0].message} {case.result[0].text} {case.system_out}"


@pytest.fixture(scope="module")
def matches_schema(tmp_path_factory):
    """Returns a function that tells whether `check-jsonschema` accepts files under one of inferlab's schemas."""
    schemas = tmp_path_factory.mktemp("schemas")
    run_command(INFERLAB, "schema", "--out", schemas)

    def accepts(name, *files):
        completed = run_command(
            find_tool("check-jsonschema"), "--schemafile", schemas / f"{name}.schema.json", *files, exit_code=None
        )
        print(completed.stdout, completed.stderr)
        return completed.returncode == 0

    return accepts


def test_check_jsonschema_accepts_the_examples_and_rejects_a_misspelt_key(matches_schema, tmp_path):
    examples = sorted((ROOT / "examples").glob("*.yaml"))
    assert matches_schema("spec", *examples)
    (tmp_path / "bad.yaml").write_text(examples[0].read_text() + "\ngatez: []\n")
    assert not matches_schema("spec", tmp_path / "bad.yaml")


def test_check_jsonschema_accepts_a_summary_and_rejects_an_unknown_verdict(matches_schema, results, tmp_path):
    assert matches_schema("summary", results / "summary.json")
    (tmp_path / "bad.json").write_text(json.dumps({**read_summary(results), "verdict": "maybe"}))
    assert not matches_schema("summary", tmp_path / "bad.json")
