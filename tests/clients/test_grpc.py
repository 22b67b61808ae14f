"""A `grpcio` client whose messages are built from TGI's field numbers, and not from `proto/`."""

import math
import time

import grpc
import openai
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Fields are numbered from 1 in this order. `-` skips a number, `*` repeats, and `?` marks presence.
MESSAGES = {
    "Empty": "",
    "Hello": "string text",
    "Info": "bool requires_padding, string dtype, string device_type, ?uint32 window_size",
    "Urls": "*string urls",
    "Clear": "?uint64 id",
    "Filter": "uint64 batch_id, *uint64 request_ids",
    "Filtered": "CachedBatch batch",
    "Prefill": "Batch batch",
    "Warm": "?uint32 max_supported_total_tokens",
    "Decode": "*CachedBatch batches",
    "Step": "*Generation generations, CachedBatch batch",
    "Batch": "uint64 id, *Request requests, uint32 size, uint32 max_tokens",
    "CachedBatch": "uint64 id, *uint64 request_ids, uint32 size, uint32 max_tokens",
    "Request": "uint64 id, string inputs, uint32 truncate, Choice parameters, Stopping stopping, bool prefill_logprobs, "
    "uint32 top_n_tokens",
    "Choice": "float temperature, uint32 top_k, float top_p, float typical_p, bool do_sample, uint64 seed, "
    "float repetition_penalty, bool watermark",
    "Stopping": "uint32 max_new_tokens, *string stop_sequences, bool ignore_eos_token",
    "Generation": "uint64 request_id, Tokens prefill_tokens, uint32 token_id, float token_logprob, string token_text, "
    "bool token_is_special, GeneratedText generated_text, Tokens top_tokens",
    "Tokens": "*uint32 ids, *float logprobs, *string texts, -, -, *bool is_special",
    "GeneratedText": "string text, uint32 generated_tokens, int32 finish_reason, ?uint64 seed",
}
CALLS = {
    "Info": ("Empty", "Info"),
    "ServiceDiscovery": ("Empty", "Urls"),
    "ClearCache": ("Clear", "Empty"),
    "FilterBatch": ("Filter", "Filtered"),
    "Warmup": ("Prefill", "Warm"),
    "Prefill": ("Prefill", "Step"),
    "Decode": ("Decode", "Step"),
    "Health": ("Empty", "Empty"),
    "SayHello": ("Hello", "Hello"),
}
LENGTH, EOS_TOKEN, STOP_SEQUENCE = range(3)


def classes():
    file, kinds = descriptor_pb2.FileDescriptorProto(name="tgi", syntax="proto3"), descriptor_pb2.FieldDescriptorProto
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, text in enumerate(fields.split(", "), 1):
            if " " not in text:
                continue
            kind, field_name = text.lstrip("*?").split()
            field = message.field.add(name=field_name, number=number)
            field.label = kinds.LABEL_REPEATED if text[0] == "*" else kinds.LABEL_OPTIONAL
            if kind in MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = kinds.Type.Value(f"TYPE_{kind.upper()}")
            if text[0] == "?":
                field.proto3_optional, field.oneof_index = True, len(message.oneof_decl)
                message.oneof_decl.add(name=f"_{field_name}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in MESSAGES}


@pytest.fixture
def call(server):
    with grpc.insecure_channel(server.grpc.removeprefix("http://")) as channel:
        types = classes()

        def invoke(name, service="generate.v1.TextGenerationService", key=server.key, **fields):
            sent, received = (types[message] for message in CALLS[name])
            stub = channel.unary_unary(f"/{service}/{name}", sent.SerializeToString, received.FromString)
            return stub(sent(**fields), metadata=[("authorization", f"Bearer {key}")], timeout=10)

        yield invoke
        invoke("ClearCache")


def request(number, inputs="Hello", tokens=400, ignore_eos=True, stops=(), **more):
    stopping = {"max_new_tokens": tokens, "ignore_eos_token": ignore_eos, "stop_sequences": stops}
    return {"id": number, "inputs": inputs, "stopping": stopping, **more}


def code(call, name, **fields):
    with pytest.raises(grpc.RpcError) as failure:
        call(name, **fields)
    return failure.value.code().name


def test_two_batches_joined_and_filtered_end_as_generate_does(call, generate):
    free = (generate(f"--prompt={letter}", "--max-tokens=100") for letter in "abcdefghijklmnopqrstuvwxyz")
    ending = next(one for one in free if one["finish_reason"] == "eos_token" and len(one["ids"]) > 5)
    stop = generate("--prompt=Two", "--max-tokens=20", "--ignore-eos")["text"][12:15]
    expected = {
        1: (generate("--prompt=One", "--max-tokens=25", "--ignore-eos"), LENGTH),
        2: (generate("--prompt=Two", "--max-tokens=40", "--ignore-eos", f"--stop={stop}"), STOP_SEQUENCE),
        3: (ending, EOS_TOKEN),
    }
    first = call("Prefill", batch={"id": 10, "requests": [request(1, "One", 25), request(4)]})
    assert (first.batch.request_ids, first.batch.size, first.batch.max_tokens) == ([1, 4], 2, 3 + 25 + 5 + 400)
    ahead = call("Decode", batches=[first.batch])
    others = [request(2, "Two", 40, stops=[stop]), request(3, chr(ending["prompt_ids"][0]), 100, ignore_eos=False)]
    second = call("Prefill", batch={"id": 11, "requests": others})
    joined = call("Decode", service="Greeter", batches=[ahead.batch, second.batch])
    assert (joined.batch.id, joined.batch.request_ids) == (10, [1, 4, 2, 3])
    assert code(call, "Decode", batches=[second.batch]) == "NOT_FOUND"
    steps, batch = [first, ahead, second, joined], call("FilterBatch", batch_id=10, request_ids=[1, 2, 3]).batch
    while batch:
        steps.append(call("Decode", batches=[batch]))
        batch = steps[-1].batch if steps[-1].HasField("batch") else None

    tokens = {
        number: [one for step in steps for one in step.generations if one.request_id == number] for number in range(5)
    }
    assert len(tokens[4]) == 3 and tokens[3][-1].token_is_special
    for number, (output, reason) in expected.items():
        assert [one.token_id for one in tokens[number]] == output["ids"]
        assert [one.token_logprob for one in tokens[number]] == pytest.approx(output["logprobs"], abs=1e-5)
        end = tokens[number][-1].generated_text
        assert (end.text, end.generated_tokens, end.finish_reason) == (output["text"], len(output["ids"]), reason)
        assert not end.HasField("seed")
    assert "".join(one.token_text for one in tokens[1]) == expected[1][0]["text"]
    assert code(call, "Decode", batches=[joined.batch]) == "NOT_FOUND"


def test_truncation_prompt_scores_top_tokens_and_a_seed(call, generate):
    flags = ["--max-tokens=1", "--temperature=0.8", "--top-k=9", "--seed=7", "--prompt-logprobs", "--top-logprobs=3"]
    expected, choice = (
        generate("--prompt=world", *flags),
        {"temperature": 0.8, "top_k": 9, "do_sample": True, "seed": 7},
    )
    asked = request(1, "Hello world", 1, truncate=5, parameters=choice, prefill_logprobs=True, top_n_tokens=3)
    step = call("Prefill", batch={"id": 1, "requests": [asked]})
    (token,) = step.generations
    assert (token.token_id, token.generated_text.seed, step.HasField("batch")) == (expected["ids"][0], 7, False)
    assert token.prefill_tokens.texts == list("world") and math.isnan(token.prefill_tokens.logprobs[0])
    assert token.prefill_tokens.logprobs[1:] == pytest.approx(expected["prompt_logprobs"][1:], abs=1e-5)
    assert (
        token.top_tokens.ids == [one["id"] for one in expected["top"][0]] and token.top_tokens.is_special == [False] * 3
    )


def test_the_small_calls_and_each_refusal(call, server):
    assert call("SayHello", service="Greeter", text="shard").text == "Hello shard"
    assert (call("Info").dtype, call("ServiceDiscovery").urls, call("Health").ByteSize()) == (
        "float16",
        [server.grpc],
        0,
    )
    assert call("Warmup", batch={"requests": [request(n) for n in range(9)]}).max_supported_total_tokens == 4 * 512
    for bad in [[request(1, parameters={"watermark": True})], [request(1, tokens=600)], [request(1)] * 2, []]:
        assert code(call, "Prefill", batch={"id": 1, "requests": bad}) == "INVALID_ARGUMENT"
    call("Prefill", batch={"id": 1, "requests": [request(1)]})
    assert code(call, "Prefill", batch={"id": 1, "requests": [request(2)]}) == "ALREADY_EXISTS"
    assert code(call, "FilterBatch", batch_id=1, request_ids=[2]) == "INVALID_ARGUMENT"
    assert code(call, "Decode", batches=[{"id": 1}, {"id": 2}]) == "NOT_FOUND"
    assert code(call, "FilterBatch", batch_id=2) == code(call, "ClearCache", id=2) == "NOT_FOUND"
    assert code(call, "Health", key="wrong") == code(call, "SayHello", service="Greeter", key="") == "UNAUTHENTICATED"
    assert len(call("Decode", batches=[{"id": 1}]).generations) == 1


def test_batches_hold_their_slots_until_they_are_freed_or_expire(call, server, generate):
    def prefill(batch, *numbers):
        return call("Prefill", batch={"id": batch, "requests": [request(number) for number in numbers]})

    prefill(1, 1, 2, 3)
    assert code(call, "Prefill", batch={"id": 2, "requests": [request(4), request(5)]}) == "RESOURCE_EXHAUSTED"
    call("FilterBatch", batch_id=1, request_ids=[3, 1])
    prefill(2, 4, 5)
    call("ClearCache", id=1)
    prefill(3, 6, 7)
    # Every slot is held, so an HTTP request gets one only when the batches expire.
    client, started = openai.OpenAI(base_url=server.http + "/v1", api_key=server.key), time.monotonic()
    reply = client.completions.create(model="tiny", prompt="Hi", max_tokens=5, temperature=0)
    assert time.monotonic() - started > 2 and reply.choices[0].text == generate("--prompt=Hi", "--max-tokens=5")["text"]
    assert code(call, "Decode", batches=[{"id": 2}]) == "NOT_FOUND"
