"""Tests that lm-evaluation-harness scores small local tasks through `inferlab serve`, with no tokenizer of its own."""

import json
import os

import pytest

from support import find_tool, read_json_lines, run_command

QUESTIONS = ["Sky:", "Grass:", "Snow:"]
CHOICES = [" blue", " green", " white"]
GENERATED_TOKENS = 4


def write_task(folder, name, rows, **keys):
    data = folder / f"{name}.jsonl"
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    source = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(data)}}, "test_split": "test"}
    task = {"task": name, **source, "doc_to_text": "question", "doc_to_target": "answer", **keys}
    (folder / f"{name}.yaml").write_text(json.dumps(task))


def test_the_harness_gets_the_scores_that_generate_gives(server, generate, tmp_path):
    def log_likelihood(question, choice):
        scored = generate(f"--prompt={question}{choice}", "--max-tokens=1", "--prompt-logprobs")
        return sum(scored["prompt_logprobs"][len(question) :])

    likelihoods = [[log_likelihood(question, choice) for choice in CHOICES] for question in QUESTIONS]
    texts = [generate(f"--prompt={question}", f"--max-tokens={GENERATED_TOKENS}")["text"] for question in QUESTIONS]
    # The first two answers of each task are the model's own, and the last is not.
    best = [row.index(max(row)) for row in likelihoods]
    best[-1] = (best[-1] + 1) % len(CHOICES)
    rows = [{"question": question, "answer": answer} for question, answer in zip(QUESTIONS, best, strict=True)]
    write_task(tmp_path, "choose", rows, output_type="multiple_choice", doc_to_choice=CHOICES, target_delimiter="")
    answers = [*texts[:-1], "wrong"]
    rows = [{"question": question, "answer": answer} for question, answer in zip(QUESTIONS, answers, strict=True)]
    generation = {"until": ["never"], "max_gen_toks": GENERATED_TOKENS}
    write_task(tmp_path, "complete", rows, output_type="generate_until", generation_kwargs=generation)

    model = f"model=tiny,base_url={server.http}/v1/completions,tokenizer_backend=remote,auth_token={server.key}"
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")}
    run_command(
        find_tool("lm_eval"),
        "--model=local-completions",
        f"--model_args={model}",
        "--tasks=choose,complete",
        f"--include_path={tmp_path}",
        f"--output_path={tmp_path / 'out'}",
        "--batch_size=2",
        "--log_samples",
        env={**os.environ, **offline, "OPENAI_API_KEY": server.key},
    )

    (results_file,) = tmp_path.glob("out/*/results_*.json")
    results = json.loads(results_file.read_text())["results"]
    assert results["choose"]["acc,none"] == pytest.approx(2 / 3)
    assert results["complete"]["exact_match,none"] == pytest.approx(2 / 3)
    (samples_file,) = tmp_path.glob("out/*/samples_choose_*.jsonl")
    for sample in read_json_lines(samples_file):
        scores = [float(score) for score, _is_greedy in sample["filtered_resps"]]
        assert scores == pytest.approx(likelihoods[sample["doc_id"]], abs=1e-3)
