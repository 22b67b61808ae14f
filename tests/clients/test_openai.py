"""Tests the completions and chat routes with the official `openai` package."""

import json
import urllib.request

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

GREEDY = {"model": "tiny", "temperature": 0, "extra_body": {"ignore_eos": True}}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Hello"}]},
]


@pytest.fixture(params=["/v1", "/api/oai", "/api/oai/v1"])
def strict_client(server, request):
    # Strict validation checks every reply against the package's own types.
    base = server.http + request.param
    return openai.OpenAI(base_url=base, api_key=server.key, max_retries=0, _strict_response_validation=True)


@pytest.fixture
def lenient_client(server):
    # The package's types forbid the nulls that OpenAI itself sends in a completion's chunks and in an echo.
    return openai.OpenAI(base_url=server.http + "/v1", api_key=server.key, max_retries=0)


def test_a_completion_of_text_or_token_ids_matches_generate(strict_client, generate):
    expected = generate("--prompt=Hello", "--max-tokens=12", "--ignore-eos", "--top-logprobs=2")
    assert [model.id for model in strict_client.models.list()] == ["tiny"]
    for prompt in ["Hello", ["Hello"], expected["prompt_ids"], [expected["prompt_ids"]]]:
        reply = strict_client.completions.create(prompt=prompt, max_tokens=12, logprobs=2, **GREEDY)
        (choice,) = reply.choices
        assert choice.text == expected["text"]
        assert choice.finish_reason == "length"
        assert reply.usage.prompt_tokens == 5
        assert reply.usage.completion_tokens == 12
        assert reply.usage.total_tokens == 17
        assert choice.logprobs.token_logprobs == pytest.approx(expected["logprobs"], abs=1e-5)
        assert [len(top) for top in choice.logprobs.top_logprobs] == [2] * 12


def test_a_chat_is_the_same_with_and_without_streaming(strict_client, generate):
    expected = generate("--system=Be brief.", "--chat=Hello", "--max-tokens=20", "--ignore-eos")
    whole = strict_client.chat.completions.create(
        messages=MESSAGES, max_completion_tokens=20, logprobs=True, top_logprobs=3, **GREEDY
    )
    assert whole.choices[0].message.role == "assistant"
    assert whole.choices[0].message.content == expected["text"]
    assert [token.bytes for token in whole.choices[0].logprobs.content] == [[byte] for byte in expected["ids"]]

    options = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, usage_chunk = strict_client.chat.completions.create(messages=MESSAGES, max_tokens=20, **options, **GREEDY)
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == expected["text"]
    assert chunks[0].choices[0].delta.role == "assistant"
    assert chunks[-1].choices[0].finish_reason == "length"
    assert usage_chunk.choices == []
    assert usage_chunk.usage.completion_tokens == 20
    assert usage_chunk.usage.prompt_tokens_details.cached_tokens == len(expected["prompt_ids"]) - 1


def test_a_streamed_completion_stops_at_a_sequence_and_an_echo_has_prompt_logprobs(lenient_client, generate):
    expected = generate("--prompt=Hello", "--max-tokens=30", "--ignore-eos", "--prompt-logprobs")
    stop = expected["text"][10:13]
    chunks = list(lenient_client.completions.create(prompt="Hello", max_tokens=30, stop=[stop], stream=True, **GREEDY))
    assert "".join(chunk.choices[0].text for chunk in chunks) == expected["text"].split(stop)[0]
    assert chunks[-1].choices[0].finish_reason == "stop"
    (echo,) = lenient_client.completions.create(prompt="Hello", max_tokens=1, echo=True, logprobs=1, **GREEDY).choices
    assert echo.text.startswith("Hello")
    assert echo.logprobs.text_offset == [0, 1, 2, 3, 4, 5]
    assert echo.logprobs.token_logprobs[:5] == pytest.approx(expected["prompt_logprobs"], abs=1e-5)


def test_a_list_of_prompts_gets_a_choice_for_each(lenient_client):
    prompts = ["Hello", "Hi", "Good day"]
    reply = lenient_client.completions.create(prompt=prompts, max_tokens=5, **GREEDY)
    singly = [lenient_client.completions.create(prompt=prompt, max_tokens=5, **GREEDY) for prompt in prompts]
    assert [choice.index for choice in reply.choices] == [0, 1, 2]
    assert [choice.text for choice in reply.choices] == [single.choices[0].text for single in singly]
    assert reply.usage.total_tokens == sum(single.usage.total_tokens for single in singly)
    with pytest.raises(openai.BadRequestError, match="without a stream"):
        lenient_client.completions.create(prompt=prompts, stream=True, **GREEDY)


def test_each_sampling_field_takes_effect(lenient_client, generate):
    def complete(**fields):
        return lenient_client.completions.create(model="tiny", prompt="Hi", max_tokens=16, **fields).choices[0].text

    assert complete(seed=1) == complete(seed=1)
    assert complete(seed=1) != complete(seed=2)
    assert complete() != complete()

    flags = ["--temperature=0.7", "--top-p=0.9", "--seed=5", "--presence-penalty=-1", "--frequency-penalty=0.5"]
    expected = generate("--prompt=Hi", "--max-tokens=16", *flags)["text"]
    assert complete(temperature=0.7, top_p=0.9, seed=5, presence_penalty=-1, frequency_penalty=0.5) == expected
    expected = generate("--prompt=Hi", "--max-tokens=16", "--temperature=1", "--min-p=0.5", "--seed=1")["text"]
    assert complete(seed=1, extra_body={"min_p": 0.5}) == expected != complete(seed=1)
    assert complete(logit_bias={"65": 100}) == "A" * 16
    assert complete(logit_bias={"2": 100, "66": 50}, extra_body={"min_tokens": 3}) == "BBB"
    assert json.loads(complete(extra_body={"bnf_schema": "start ::= '[' #'[1-9]' ']';"}))[0] in range(1, 10)


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"n": 2}, "n: 2"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        ({"messages": [*MESSAGES, {"role": "assistant", "tool_calls": [{"id": "a"}]}]}, "tool_calls"),
        ({"response_format": {"type": "regex"}}, "response_format"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"not": {}}}}}, "`not`"),
        ({"response_format": {"type": "json_object"}, "extra_body": {"min_tokens": 2}}, "min_tokens"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"extra_body": {"min_p": 1.1}}, "min_p"),
        ({"extra_body": {"state": "absent"}}, "no state"),
        ({"extra_body": {"bnf_schema": "start ::= "}}, "line 1"),
        ({"extra_body": {"bnf_schema": "start ::= 'x';", "min_tokens": 2}}, "min_tokens"),
        ({"stop": ["a"] * 65}, "at most 64"),
        ({"temperature": -1}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_tokens": 600}, "context of 512"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}]}, "images"),
    ],
)
def test_an_unsupported_or_invalid_field_is_named_in_the_error(lenient_client, fields, expected_message):
    with pytest.raises(openai.BadRequestError, match=expected_message) as failure:
        lenient_client.chat.completions.create(**{"model": "tiny", "messages": MESSAGES, "stream": True, **fields})
    assert failure.value.type == "invalid_request_error"


def test_a_wrong_key_and_a_wrong_route_raise_the_matching_errors(lenient_client):
    with pytest.raises(openai.AuthenticationError):
        lenient_client.with_options(api_key="a-key-for-test").models.list()
    with pytest.raises(openai.NotFoundError):
        lenient_client.embeddings.create(model="tiny", input="Hello")


def test_prometheus_reads_the_metrics(server, lenient_client):
    def scrape():
        request = urllib.request.Request(server.http + "/metrics", headers={"Authorization": f"Bearer {server.key}"})
        with urllib.request.urlopen(request) as reply:
            families = text_string_to_metric_families(reply.read().decode())
        return {sample.name: sample.value for family in families for sample in family.samples}

    before = scrape()
    lenient_client.completions.create(prompt="Hello", max_tokens=7, **GREEDY)
    after = scrape()
    names = ["prompt_tokens_total", "generated_tokens_total", "time_to_first_token_seconds_count"]
    assert [after[f"inferlab_{name}"] - before[f"inferlab_{name}"] for name in names] == [5, 7, 1]
