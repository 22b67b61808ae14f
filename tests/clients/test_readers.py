"""Other people's readers, on the files that inferlab writes."""

import json
import math
import re
from contextlib import closing
from fractions import Fraction

import pytest
from hdrh.histogram import HdrHistogram
from hdrh.log import HistogramLogReader
from junitparser import Error, Failure, JUnitXml, Skipped

from support import HOSTILE, INFERLAB, ROOT, call, run, summary, tool

PERCENTILES = {"p50": "0.5", "p90": "0.9", "p95": "0.95", "p99": "0.99", "p999": "0.999"}


@pytest.fixture(scope="module")
def url(referee):
    return referee(2, 0.2)


@pytest.fixture(scope="module", params=["sweep", "variants"])
def results(request, url, tmp_path_factory):
    out = tmp_path_factory.mktemp("results") / request.param
    keys = {"variants": {"a": {}, "b-1.5": {"request.temperature": 0.5}}} if request.param == "variants" else {}
    gates = [{"metric": "error_rate", "at_most": 0}]
    load = {"concurrency": [4, 8], "requests": 111, "repeats": 2}
    run(out, url, load=load, slo={"ttft_ms": 500}, gates=gates, **keys)
    return out


def histograms(path):
    # The package skips tags, so they are paired with its histograms by their order.
    tags = re.findall(r"^Tag=([^,]+),", path.read_text(), re.MULTILINE)
    with closing(HistogramLogReader(str(path), HdrHistogram(1, 3600 * 10**9, 3))) as reader:
        return dict(zip(tags, iter(reader.get_next_interval_histogram, None), strict=True))


def test_hdrhistogram_gets_the_percentiles_of_the_summary(results):
    unread = histograms(results / "histograms.hlog")
    for case in summary(results)["cases"]:
        distributions = {name: value for name, value in case["metrics"].items() if isinstance(value, dict)}
        assert {"ttft_ms", "tpot_ms", "itl_ms", "latency_ms", "output_tokens"} <= distributions.keys()
        for metric, ours in distributions.items():
            theirs = unread.pop("/".join(filter(None, [case["name"], case["variant"], metric])))
            assert theirs.get_total_count() == ours["count"]
            for name, share in PERCENTILES.items():
                # The package rounds a rank to the nearest, where the nearest-rank method rounds it up.
                rank = math.ceil(Fraction(share) * ours["count"])
                value = theirs.get_value_at_percentile(100 * rank / ours["count"])
                value /= 1e6 if metric.endswith("_ms") else 1
                assert ours[name] == pytest.approx(min(max(value, ours["min"]), ours["max"])), (metric, name)
    assert not unread


def outcomes(folder):
    """The kind of each testcase's result, or None where it passed."""
    suites = list(JUnitXml.fromfile(str(folder / "junit.xml")))
    kinds = []
    for suite in suites:
        own = [type(case.result[0]) if case.result else None for case in suite]
        counts = (len(own), own.count(Failure), own.count(Error), own.count(Skipped))
        assert (suite.tests, suite.failures, suite.errors, suite.skipped) == counts
        kinds += own
    return kinds


@pytest.mark.parametrize(("allowed", "inconclusive"), [(False, Error), (True, Skipped)])
def test_junitparser_reads_a_testcase_for_each_gate_on_each_case(url, tmp_path, allowed, inconclusive):
    gates = [
        {"metric": "output_tokens.max", "at_most": 12},
        {"metric": "output_tokens.max", "at_most": 1},
        {"metric": "output_tokens.p99", "at_most": 12},
    ]
    load = {"concurrency": [1, 2], "requests": 6}
    run(tmp_path / "out", url, code=1, load=load, gates=gates, allow_inconclusive=allowed)
    assert sorted(outcomes(tmp_path / "out"), key=str) == sorted([None, Failure, inconclusive] * 2, key=str)


def test_a_run_without_gates_has_a_testcase_for_each_case_and_a_skipped_one(url, tmp_path):
    run(tmp_path / "out", url, load={"concurrency": [1, 2], "requests": 6})
    assert outcomes(tmp_path / "out") == [None, None, Skipped]


def test_a_servers_error_stays_text_in_junit(failing, tmp_path):
    run(tmp_path / "out", failing, code=1, load={"requests": 3})
    assert outcomes(tmp_path / "out") == [Failure]
    (suite,) = JUnitXml.fromfile(str(tmp_path / "out/junit.xml"))
    (case,) = suite
    assert HOSTILE in f"{case.result[0].message} {case.result[0].text} {case.system_out}"


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    schemas = tmp_path_factory.mktemp("schemas")
    call(INFERLAB, "schema", "--out", schemas)

    def accepts(name, *files):
        done = call(tool("check-jsonschema"), "--schemafile", schemas / f"{name}.schema.json", *files, code=None)
        print(done.stdout, done.stderr)
        return done.returncode == 0

    return accepts


def test_check_jsonschema_accepts_the_examples_and_refuses_a_misspelt_key(check, tmp_path):
    examples = sorted((ROOT / "examples").glob("*.yaml"))
    assert check("spec", *examples)
    (tmp_path / "bad.yaml").write_text(examples[0].read_text() + "\ngatez: []\n")
    assert not check("spec", tmp_path / "bad.yaml")


def test_check_jsonschema_accepts_a_summary_and_refuses_an_unknown_verdict(check, results, tmp_path):
    assert check("summary", results / "summary.json")
    (tmp_path / "bad.json").write_text(json.dumps({**summary(results), "verdict": "maybe"}))
    assert not check("summary", tmp_path / "bad.json")
