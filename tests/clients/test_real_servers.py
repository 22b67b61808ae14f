"""Tests runs against real servers on loopback: llama.cpp's on all its routes, Ollama, and a LiteLLM gateway."""

import itertools
import json
import os
import socket

import pytest

import real_servers
from real_servers import GATEWAY_KEY, LIMITED_MODEL_NAME, MODEL_NAME, REQUESTS_PER_MINUTE
from support import (
    EXIT_FAILED,
    EXIT_PASSED,
    INFERLAB,
    find_tool,
    read_json_lines,
    read_summary,
    run_command,
    wait_until,
)

# The servers' builds are slow, so the requests are few and short.
INPUT_TOKENS = 24
OUTPUT_TOKENS = 4
REQUESTS = 4
# SmolLM2's chat template puts this many tokens around one message, with its default system prompt.
TEMPLATE_TOKENS = 30
# Ollama has a template of its own for the model, without that system prompt.
OLLAMA_TEMPLATE_TOKENS = 9


@pytest.fixture(scope="module")
def llama(gguf, tmp_path_factory):
    with real_servers.llama_server(gguf, tmp_path_factory.mktemp("llama")) as url:
        yield url


@pytest.fixture(scope="module")
def ollama(gguf, tmp_path_factory):
    with real_servers.ollama(gguf, tmp_path_factory.mktemp("ollama")) as url:
        yield url


@pytest.fixture(scope="module")
def gateway(llama, tmp_path_factory):
    with real_servers.litellm(llama, tmp_path_factory.mktemp("litellm")) as url:
        yield url


class Run:
    """One `inferlab run` without a hub, and its results."""

    def __init__(self, folder, *arguments, exit_code=EXIT_PASSED):
        environment = {**os.environ, "HF_HUB_OFFLINE": "1", "GATEWAY_KEY": GATEWAY_KEY}
        command = [INFERLAB, "run", *map(str, arguments), "--out", folder]
        self.folder = folder
        self.output = run_command(*command, exit_code=exit_code, env=environment)
        self.summary = read_summary(folder)
        self.case = self.summary["cases"][0]
        self.records = [record for record in read_json_lines(folder / "records.jsonl") if record["phase"] == "measured"]

    def values(self, field):
        """Returns the distinct values of a field in the measured records."""
        return {record.get(field) for record in self.records}

    def breakdown_successes(self, name):
        return {group["value"]: group["requests"]["ok"] for group in self.case["breakdowns"][name]}


def run_short(
    folder, url, *flags, input_tokens=INPUT_TOKENS, output_tokens=OUTPUT_TOKENS, requests=REQUESTS, **options
):
    """Runs a few short requests against `url`, with no spec."""
    lengths = ["--input-tokens", input_tokens]
    if output_tokens is not None:
        lengths += ["--output-tokens", output_tokens]
    load = ["--concurrency", 2, "--requests", requests, "--set", "load.warmup=0"]
    return Run(folder, "--url", url, *lengths, *load, *flags, **options)


def assert_streamed_in_full(run):
    assert run.values("outcome") == {"ok"}
    assert run.values("output_tokens") == {OUTPUT_TOKENS}
    assert run.values("input_counted_by") == {"server"}
    metrics = run.case["metrics"]
    assert metrics["ttft_ms"]["count"] == REQUESTS
    assert 0 < metrics["ttft_ms"]["mean"] < metrics["latency_ms"]["mean"]


@pytest.mark.parametrize(
    ("route", "added_tokens"),
    [
        ("", TEMPLATE_TOKENS),
        ("/v1/completions", 0),
        ("/v1/responses", TEMPLATE_TOKENS),
        ("/v1/messages", TEMPLATE_TOKENS),
    ],
)
def test_each_text_route_of_llama_server_gets_exact_lengths_from_its_tokenize_route(
    llama, tmp_path, route, added_tokens
):
    run = run_short(tmp_path / "first", llama + route)
    assert_streamed_in_full(run)
    assert run.summary["target"]["server"] == "llama_cpp"
    assert run.summary["population"]["tokenizer"] == "server"
    assert run.values("input_tokens") == {INPUT_TOKENS + added_tokens}
    assert (route or "/v1/chat/completions") in run.output.stderr.splitlines()[0]

    # The same prompts would be cached now, if the route dropped the field that turns the cache off.
    repeated = Run(tmp_path / "second", run.folder / "spec.yaml")
    assert repeated.summary["population"]["sha256"] == run.summary["population"]["sha256"]
    assert len(repeated.records) == REQUESTS
    assert all(cached_tokens <= added_tokens for cached_tokens in repeated.values("cached_tokens"))


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
def test_a_whole_reply_has_a_latency_and_no_first_token(llama, tmp_path, route):
    run = run_short(tmp_path / "out", llama + route, "--set", "request.stream=false")
    assert run.values("outcome") == {"ok"}
    assert run.values("output_tokens") == {OUTPUT_TOKENS}
    assert run.case["metrics"]["ttft_ms"] is None


@pytest.mark.parametrize(
    ("route", "server_flags"),
    [("/v1/embeddings", ["--embeddings", "--pooling", "mean"]), ("/v1/rerank", ["--reranking"])],
)
def test_embeddings_and_rerank_count_their_inputs(gguf, tmp_path, route, server_flags):
    batch_size = 3
    with real_servers.llama_server(gguf, tmp_path, *server_flags) as url:
        flags = ["--set", f"request.batch_size={batch_size}"]
        run = run_short(tmp_path / "out", url + route, *flags, output_tokens=None)
    assert run.values("outcome") == {"ok"}
    metrics = run.case["metrics"]
    assert metrics["inputs_per_s"] == pytest.approx(batch_size * metrics["requests_per_s"])
    assert metrics["ttft_ms"] is None


def test_a_route_that_the_server_has_turned_off_fails_every_request(llama, tmp_path):
    run = run_short(tmp_path / "out", f"{llama}/v1/embeddings", output_tokens=None, exit_code=EXIT_FAILED)
    assert run.values("outcome") == {"failed"}
    assert "--embeddings" in run.records[0]["error"]["message"]


@pytest.mark.parametrize("tokenizer", ["server", "gguf"])
def test_a_file_of_varied_text_is_counted_as_the_server_counts_it(llama, gguf, tmp_path, tokenizer):
    texts = ["Don't stop: 12345 apples!", "  def f(x):\n\treturn x**2\n", "naïve café, 東京 🙂", "a" * 40]
    dataset = tmp_path / "prompts.jsonl"
    dataset.write_text("".join(json.dumps({"prompt": text}) + "\n" for text in texts))
    flags = ["--dataset", dataset, "--tokenizer", gguf if tokenizer == "gguf" else tokenizer, "--output-tokens", 1]
    load = ["--concurrency", 2, "--requests", len(texts), "--set", "load.warmup=0"]
    run = Run(tmp_path / "out", "--url", f"{llama}/v1/completions", *flags, *load)
    assert len(run.records) == len(texts)
    assert all(record["input_tokens"] == record["asked"]["input_tokens"] for record in run.records)


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
def test_the_later_turns_of_a_session_hit_the_cache_of_llama_server(llama, tmp_path, route):
    lengths = ["--input-tokens", INPUT_TOKENS, "--output-tokens", OUTPUT_TOKENS, "--set", "source.turns=3"]
    load = ["--concurrency", 1, "--sessions", 1, "--set", "load.warmup=0"]
    run = Run(tmp_path / "out", "--url", llama + route, *lengths, *load)
    assert [record["turn"] for record in run.records] == [1, 2, 3]
    assert (run.records[0]["cached_tokens"] or 0) <= TEMPLATE_TOKENS
    for earlier, later in itertools.pairwise(run.records):
        assert earlier["input_tokens"] <= later["ideal_cached_tokens"] <= earlier["input_tokens"] + OUTPUT_TOKENS
        # The reply may come back as other tokens than the model chose, and so may the template's last one.
        assert earlier["input_tokens"] - 1 <= later["cached_tokens"] <= later["ideal_cached_tokens"]
    assert "the server counted" not in run.output.stdout


def test_two_replicas_share_the_load(llama, gguf, tmp_path):
    with real_servers.llama_server(gguf, tmp_path) as second:
        run = run_short(tmp_path / "out", llama, "--url", second)
    assert run.breakdown_successes("url") == {llama: REQUESTS // 2, second: REQUESTS // 2}


def test_the_server_drops_the_requests_of_clients_that_leave(llama, tmp_path):
    flags = ["--set", "request.cancel={ratio: 1, after: 100ms}"]
    run = run_short(tmp_path / "out", f"{llama}/v1/completions", *flags, output_tokens=900, exit_code=None)
    assert run.values("outcome") == {"abandoned"}
    assert run.case["requests"]["failed"] == 0

    # A slot that went on would need minutes for its tokens, and would get to its limit.
    def idle_slots():
        slots = real_servers.request_json(f"{llama}/slots")
        return None if any(slot["is_processing"] for slot in slots) else slots

    slots = wait_until(idle_slots, "the slots to become idle")
    assert max(state["n_decoded"] for slot in slots for state in slot.get("next_token", [])) < 900


def test_ollama_gets_approximate_lengths_that_are_within_three_percent(ollama, tmp_path):
    input_tokens = 200
    run = run_short(tmp_path / "first", ollama, input_tokens=input_tokens)
    assert run.values("outcome") == {"ok"}
    assert run.summary["target"]["server"] == "ollama"
    assert run.summary["population"]["tokenizer"] == "approximate"
    for counted in run.values("input_tokens"):
        assert counted - OLLAMA_TEMPLATE_TOKENS == pytest.approx(input_tokens, rel=0.03)
    assert "approximate" in run.output.stdout
    assert "approximate" in (run.folder / "report.md").read_text()

    repeated = Run(tmp_path / "second", run.folder / "spec.yaml")
    assert repeated.summary["population"]["sha256"] == run.summary["population"]["sha256"]


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
def test_each_chat_route_of_ollama_gets_exact_lengths_from_the_gguf_file(ollama, gguf, tmp_path, route):
    run = run_short(tmp_path / "out", ollama + route, "--tokenizer", gguf)
    assert run.values("outcome") == {"ok"}
    assert run.values("input_tokens") == {INPUT_TOKENS + OLLAMA_TEMPLATE_TOKENS}
    assert run.case["metrics"]["ttft_ms"]["count"] == REQUESTS


@pytest.mark.parametrize(
    "route",
    [
        "/v1",
        "/v1/responses",
        "/v1/messages",
        f"/openai/deployments/{MODEL_NAME}/chat/completions?api-version=2024-10-21",
    ],
)
def test_a_gateway_takes_the_key_on_each_of_its_routes(gateway, gguf, tmp_path, route):
    run = run_short(tmp_path / "out", gateway + route, "--api-key-env", "GATEWAY_KEY", "--tokenizer", gguf)
    assert run.values("outcome") == {"ok"}
    assert run.values("input_tokens") == {INPUT_TOKENS + TEMPLATE_TOKENS}
    assert run.case["metrics"]["ttft_ms"]["count"] == REQUESTS
    assert all(GATEWAY_KEY not in file.read_text() for file in run.folder.iterdir())


def test_a_gateway_that_limits_one_model_of_a_mix_shows_in_that_models_breakdown(gateway, gguf, tmp_path):
    mix = json.dumps([{"name": "other"}, {"name": LIMITED_MODEL_NAME, "weight": 3}])
    flags = ["--api-key-env", "GATEWAY_KEY", "--tokenizer", gguf, "--set", f"target.model={mix}"]
    # The run may cross into a second minute, and must pass the limit even then.
    run = run_short(
        tmp_path / "out", gateway, *flags, output_tokens=1, requests=6 * REQUESTS_PER_MINUTE, exit_code=EXIT_FAILED
    )
    failures = [record for record in run.records if record["outcome"] == "failed"]
    assert {(record["model"], record["error"]["kind"]) for record in failures} == {(LIMITED_MODEL_NAME, "rate_limited")}
    assert run.case["metrics"]["rate_limited_ratio"] == pytest.approx(len(failures) / len(run.records))
    assert run.breakdown_successes("model")["other"] > 0
    assert "429" in run.output.stdout


def test_llama_server_with_one_slot_shows_its_queue(gguf, tmp_path):
    flags = ["--parallel", "1", "--metrics"]
    load = ["--concurrency", 4, "--requests", 12, "--set", "load.warmup=0"]
    lengths = ["--input-tokens", INPUT_TOKENS, "--output-tokens", OUTPUT_TOKENS]
    with real_servers.llama_server(gguf, tmp_path, *flags) as url:
        run = Run(tmp_path / "out", "--url", f"{url}/v1/completions", *lengths, *load)
    server = run.case["server"]
    assert server["running"]["max"] == 1
    assert 1 < server["queue_depth"]["mean"] <= server["queue_depth"]["max"] <= 4
    assert server["kv_cache_usage"] is None


def test_llama_server_is_launched_for_each_variant_and_stopped(gguf, tmp_path):
    command = [find_tool("llama-server"), "--model", str(gguf), "--host", "127.0.0.1", "--port", "{port}"]
    command += ["--parallel", "{slots}", "--ctx-size", 512, "--threads", 1]
    spec = {
        "target": {"kind": "openai", "launch": {"command": command}},
        "source": {"kind": "random", "input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
        "load": {"concurrency": 2, "requests": REQUESTS, "warmup": 1},
        "variants": {"one": {"vars.slots": 1}, "two": {"vars.slots": 2}},
    }
    spec_path = tmp_path / "spec.yaml"
    spec_path.write_text(json.dumps(spec))
    run = Run(tmp_path / "out", spec_path, "--allow-launch")
    assert run.values("outcome") == {"ok"}

    one, two = (variant["target"] for variant in run.summary["variants"])
    assert [target["server_info"]["total_slots"] for target in (one, two)] == [1, 2]
    changed_keys = {key for key, value in one["server_info"].items() if two["server_info"][key] != value}
    assert changed_keys == {"total_slots", "default_generation_settings.n_ctx"}

    heading, *output = (run.folder / two["launch"]["logs"][-1]).read_text().splitlines()
    port = int(heading.split("--port ")[1].split()[0])
    assert any(f"127.0.0.1:{port}" in line for line in output)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
