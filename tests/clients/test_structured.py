"""Tests structured output and tool calls with the official `openai` package."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Literal

import openai
import pydantic
import pytest

from support import INFERLAB, ROOT, background_process, free_port, listening_addresses, wait_until

MESSAGES = [{"role": "user", "content": "Hello"}]
TEMPLATES = ["hermes", "qwen-xml", "llama", "mistral-list", "mistral-args"]


class Place(pydantic.BaseModel, extra="forbid"):
    town: str = pydantic.Field(max_length=6)
    unit: Literal["C", "F"]


class Forecast(pydantic.BaseModel, extra="forbid"):
    place: Place
    days: list[Literal[1, 2, 3]] = pydantic.Field(max_length=2)
    note: str | None = pydantic.Field(pattern="^[a-z]{1,4}$")


def tool(name, parameters):
    function = {"name": name, "description": "A tool.", "parameters": parameters.model_json_schema()}
    return {"type": "function", "function": function}


TOOLS = [tool("weather", Place), tool("forecast", Forecast)]
PARAMETERS = {"weather": Place, "forecast": Forecast}


def connect(url, key="none"):
    return openai.OpenAI(base_url=url + "/v1", api_key=key, max_retries=0, _strict_response_validation=True)


@contextmanager
def serve_with_template(folder, template):
    """Serves the tiny Llama with one family's chat template. Its weights are random, so only a grammar makes it call."""
    shutil.copytree(ROOT / "tests/fixtures/tiny/llama3", folder / "tiny")
    shutil.copy(ROOT / f"tests/fixtures/templates/{template}.jinja", folder / "tiny/chat_template.jinja")
    port = free_port()
    flags = [f"--model={folder}/tiny", "--tokenizer-path=bytes", "--adapter=cpu", "--threads=1", f"--port={port}"]
    with background_process([INFERLAB, "serve", *flags]) as process:
        wait_until(lambda: listening_addresses(process), "the server to listen")
        yield connect(f"http://127.0.0.1:{port}")


@pytest.fixture(scope="module", params=TEMPLATES)
def tool_client(request, tmp_path_factory):
    with serve_with_template(tmp_path_factory.mktemp(request.param), request.param) as client:
        yield client


def without_reasoning(**fields):
    return {"model": "tiny", "extra_body": {"chat_template_kwargs": {"enable_thinking": False}}, **fields}


def test_a_hundred_of_a_hundred_replies_under_a_schema_validate(server):
    client = connect(server.http, server.key)

    def parse(seed):
        # The package raises an error for a reply that is cut off or does not fit the class.
        return client.chat.completions.parse(model="tiny", messages=MESSAGES, response_format=Forecast, seed=seed)

    with ThreadPoolExecutor(4) as pool:
        choices = [reply.choices[0] for reply in pool.map(parse, range(100))]
    assert [type(choice.message.parsed) for choice in choices] == [Forecast] * 100
    assert {choice.finish_reason for choice in choices} == {"stop"}
    assert len({choice.message.content for choice in choices}) > 90


def test_any_object_is_the_same_with_and_without_streaming(server):
    client = connect(server.http, server.key)
    # The bias makes the random model close what it has opened.
    bias = {str(ord(character)): 6 for character in '"}'}
    fields = {"model": "tiny", "messages": MESSAGES, "response_format": {"type": "json_object"}, "logit_bias": bias}
    whole = client.chat.completions.create(seed=3, **fields).choices[0].message.content
    chunks = client.chat.completions.create(seed=3, stream=True, **fields)
    assert isinstance(json.loads(whole), dict)
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == whole


@pytest.mark.parametrize("seed", range(3))
def test_a_required_call_is_the_same_whole_and_streamed(tool_client, seed):
    fields = without_reasoning(messages=MESSAGES, tools=TOOLS, tool_choice="required", parallel_tool_calls=False)
    whole = tool_client.chat.completions.create(seed=seed, **fields)
    (call,) = whole.choices[0].message.tool_calls
    assert whole.choices[0].finish_reason == "tool_calls"
    assert whole.choices[0].message.content is None
    PARAMETERS[call.function.name].model_validate_json(call.function.arguments)

    with tool_client.chat.completions.stream(seed=seed, **fields) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
        (streamed,) = stream.get_final_completion().choices[0].message.tool_calls
    assert len(chunks) == whole.usage.completion_tokens
    assert chunks[-1].choices[0].finish_reason == "tool_calls"
    assert sum(bool(chunk.choices[0].delta.tool_calls) for chunk in chunks) > 2
    assert streamed.id == call.id
    assert streamed.function.name == call.function.name
    assert streamed.function.arguments == call.function.arguments


def test_a_call_and_its_result_reach_the_next_prompt(tool_client):
    named = {"type": "function", "function": {"name": "weather"}}
    first = tool_client.chat.completions.create(
        **without_reasoning(messages=MESSAGES, tools=TOOLS, tool_choice=named, seed=1)
    )
    (call,) = first.choices[0].message.tool_calls
    assert call.function.name == "weather"

    def prompt_tokens(result):
        history = [*MESSAGES, first.choices[0].message, {"role": "tool", "tool_call_id": call.id, "content": result}]
        reply = tool_client.chat.completions.create(**without_reasoning(messages=history, tools=TOOLS, max_tokens=1))
        return reply.usage.prompt_tokens

    assert prompt_tokens("") > first.usage.prompt_tokens + len('weather{"town":"","unit":"C"}')
    assert prompt_tokens("sunny") == prompt_tokens("") + len("sunny")


@pytest.mark.parametrize("choice", ["auto", "none"])
def test_a_reply_without_a_call_is_content(tool_client, choice):
    fields = without_reasoning(messages=MESSAGES, tools=TOOLS, tool_choice=choice, logit_bias={"65": 100})
    (reply,) = tool_client.chat.completions.create(max_tokens=5, **fields).choices
    assert reply.message.content == "AAAAA"
    assert reply.message.tool_calls is None
    assert reply.finish_reason == "length"


def test_reasoning_that_the_template_opens_is_not_content(tmp_path):
    with serve_with_template(tmp_path, "qwen-xml") as client:
        (reply,) = client.chat.completions.create(
            model="tiny",
            messages=MESSAGES,
            response_format={"type": "json_object"},
            logit_bias={"65": 100},
            max_tokens=5,
            extra_body={"chat_template_kwargs": {"enable_thinking": True}},
        ).choices
    assert reply.message.reasoning_content == "AAAAA"
    assert reply.message.content == ""
