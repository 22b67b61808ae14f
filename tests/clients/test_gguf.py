"""Tests the embedded engine against llama.cpp, on SmolLM2's GGUF file in F16 and quantized."""

import json
from statistics import mean
from types import SimpleNamespace

import pytest

from real_servers import llama_server, request_json, running_server
from support import INFERLAB, ROOT, find_tool, free_port, run_command

PROMPTS = ["The capital of France is", "def fibonacci(n):", "Once upon a time, there was a"]
CHAT = "What is a GPU?"
OUTPUT_TOKENS = 16
SCORED_TOKENS = 48
# Two tokens are a near tie if their log-probabilities differ by less than this. On quantized weights, llama.cpp
# rounds the activations to 8 bits, which the engine does not.
NEAR_TIE = {"F16": 0.06, "Q4_K_M": 0.3}


@pytest.fixture(scope="module", params=NEAR_TIE)
def model(request, gguf, tmp_path_factory):
    """Yields the file of one type, and the URL of a `llama-server` that runs it."""
    folder = tmp_path_factory.mktemp("model")
    path = gguf
    if request.param != "F16":
        path = folder / f"smollm2-{request.param}.gguf"
        run_command(find_tool("llama-quantize"), gguf, path, request.param, errors="replace")
    with llama_server(path, folder) as url:
        yield SimpleNamespace(path=path, url=url, near_tie=NEAR_TIE[request.param])


def generate(model, *flags):
    settings = ["--adapter=cpu", "--precision=fp32", "--max-context=256", "--top-logprobs=5"]
    command = [INFERLAB, "generate", "--json", "--model", model.path, f"--max-tokens={OUTPUT_TOKENS}", *settings]
    return json.loads(run_command(*command, *flags).stdout)


def tokenize(model, text):
    return request_json(f"{model.url}/tokenize", {"content": text, "add_special": True})["tokens"]


def assert_same_greedy_output(model, output):
    request = {"prompt": output["prompt_ids"], "n_predict": OUTPUT_TOKENS, "temperature": 0, "return_tokens": True}
    reply = request_json(f"{model.url}/completion", request)
    for ours, theirs, top in zip(output["ids"], reply["tokens"], output["top"], strict=False):
        if ours != theirs:
            # The outputs cannot be compared after a near tie.
            logprobs = {candidate["id"]: candidate["logprob"] for candidate in top}
            assert logprobs[ours] - logprobs[theirs] < model.near_tie
            return
    assert output["text"] == reply["content"]


def test_the_token_ids_of_the_built_in_corpus_are_those_of_llama_cpp(model, tmp_path):
    corpus = (ROOT / "datasets/corpus.txt").read_text()
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [INFERLAB, "serve", "--model", model.path, "--adapter=cpu", f"--port={port}"]
    with running_server(command, f"{url}/v1/models", tmp_path / "serve.log"):
        tokens = request_json(f"{url}/tokenize", {"prompt": corpus})["tokens"]
    assert len(tokens) > len(corpus.split())
    assert tokens == tokenize(model, corpus)


@pytest.mark.parametrize("prompt", PROMPTS)
def test_a_greedy_completion_is_that_of_llama_cpp_up_to_a_near_tie(model, prompt):
    output = generate(model, "--prompt", prompt)
    assert output["prompt_ids"] == tokenize(model, prompt)
    assert_same_greedy_output(model, output)


def test_a_chat_has_the_prompt_and_the_reply_of_llama_cpp(model):
    rendered = request_json(f"{model.url}/apply-template", {"messages": [{"role": "user", "content": CHAT}]})
    output = generate(model, "--chat", CHAT)
    assert output["prompt_ids"] == tokenize(model, rendered["prompt"])
    assert_same_greedy_output(model, output)


@pytest.mark.parametrize("file_type", ["Q8_0", "Q4_0", "Q4_K_M"])
def test_the_error_at_fp16_is_no_more_than_that_of_llama_cpp(gguf, tmp_path, file_type):
    """Scores llama.cpp's own continuations with both engines, against the same file at fp32. `-s` shows the figures."""
    path = tmp_path / "model.gguf"
    run_command(find_tool("llama-quantize"), gguf, path, file_type, errors="replace")
    errors = {"inferlab": [], "llama.cpp": []}
    with llama_server(path, tmp_path) as url:
        for seed, prompt in enumerate(PROMPTS):
            prompt_ids = tokenize(SimpleNamespace(url=url), prompt)
            sampling = {"n_predict": SCORED_TOKENS, "seed": seed, "ignore_eos": True, "n_probs": 1}
            tokens = request_json(f"{url}/completion", {"prompt": prompt_ids, **sampling})["completion_probabilities"]
            ids = prompt_ids + [token["id"] for token in tokens]
            exact = score(path, ids, "fp32")[-len(tokens) :]
            scores = {"inferlab": score(path, ids, "fp16")[-len(tokens) :], "llama.cpp": [t["logprob"] for t in tokens]}
            for engine, logprobs in scores.items():
                errors[engine].extend(abs(found - expected) for found, expected in zip(logprobs, exact, strict=True))

    for engine, values in errors.items():
        print(f"{file_type}, {engine}: mean {mean(values):.5f}, largest {max(values):.4f}, {len(values)} tokens")
    assert mean(errors["inferlab"]) <= mean(errors["llama.cpp"]) < 0.2
    assert max(errors["inferlab"]) <= max(errors["llama.cpp"])


def score(path, ids, precision):
    """Returns the log-probability of each token but the first."""
    settings = ["--adapter=cpu", f"--precision={precision}", "--max-context=256", "--max-tokens=1", "--prompt-logprobs"]
    prompt = ",".join(map(str, ids))
    output = run_command(INFERLAB, "generate", "--json", "--model", path, "--prompt-ids", prompt, *settings).stdout
    return json.loads(output)["prompt_logprobs"]
