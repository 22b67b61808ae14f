"""Tests the gRPC server with a `grpcio` client whose messages come from TGI's field numbers, and not from `proto/`."""

import math
import string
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
    "Request": "uint64 id, string inputs, uint32 truncate, Choice parameters, Stopping stopping, "
    "bool prefill_logprobs, uint32 top_n_tokens",
    "Choice": "float temperature, uint32 top_k, float top_p, float typical_p, bool do_sample, uint64 seed, "
    "float repetition_penalty, bool watermark",
    "Stopping": "uint32 max_new_tokens, *string stop_sequences, bool ignore_eos_token",
    "Generation": "uint64 request_id, Tokens prefill_tokens, uint32 token_id, float token_logprob, string token_text, "
    "bool token_is_special, GeneratedText generated_text, Tokens top_tokens",
    "Tokens": "*uint32 ids, *float logprobs, *string texts, -, -, *bool is_special",
    "GeneratedText": "string text, uint32 generated_tokens, int32 finish_reason, ?uint64 seed",
}
# Each RPC has the names of its request and response messages.
RPCS = {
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

FINISH_LENGTH = 0
FINISH_EOS_TOKEN = 1
FINISH_STOP_SEQUENCE = 2


def add_field(message, number, declaration):
    """Adds a field, declared in the notation of `MESSAGES`, to a message's descriptor."""
    field_proto = descriptor_pb2.FieldDescriptorProto
    type_name, field_name = declaration.lstrip("*?").split()
    field = message.field.add(name=field_name, number=number)
    field.label = field_proto.LABEL_REPEATED if declaration.startswith("*") else field_proto.LABEL_OPTIONAL
    if type_name in MESSAGES:
        field.type = field_proto.TYPE_MESSAGE
        field.type_name = f".{type_name}"
    else:
        field.type = field_proto.Type.Value(f"TYPE_{type_name.upper()}")
    if declaration.startswith("?"):
        field.proto3_optional = True
        field.oneof_index = len(message.oneof_decl)
        message.oneof_decl.add(name=f"_{field_name}")


def build_message_classes():
    file = descriptor_pb2.FileDescriptorProto(name="tgi", syntax="proto3")
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, declaration in enumerate(fields.split(", "), 1):
            if declaration not in ("", "-"):
                add_field(message, number, declaration)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in MESSAGES}


@pytest.fixture
def rpc(server):
    """Yields a function that calls an RPC by name. The server's batches are cleared after the test."""
    with grpc.insecure_channel(server.grpc.removeprefix("http://")) as channel:
        classes = build_message_classes()

        def invoke(name, service="generate.v1.TextGenerationService", key=server.key, **fields):
            request_class, response_class = (classes[message] for message in RPCS[name])
            stub = channel.unary_unary(f"/{service}/{name}", request_class.SerializeToString, response_class.FromString)
            return stub(request_class(**fields), metadata=[("authorization", f"Bearer {key}")], timeout=10)

        yield invoke
        invoke("ClearCache")


def request(request_id, inputs="Hello", tokens=400, ignore_eos=True, stops=(), **fields):
    stopping = {"max_new_tokens": tokens, "ignore_eos_token": ignore_eos, "stop_sequences": stops}
    return {"id": request_id, "inputs": inputs, "stopping": stopping, **fields}


def error_status(rpc, name, **fields):
    """Calls an RPC that must fail, and returns the name of its status code."""
    with pytest.raises(grpc.RpcError) as failure:
        rpc(name, **fields)
    return failure.value.code().name


def find_output_ending_in_eos(generate):
    """Returns the output for a one-letter prompt on which the model reaches EOS after more than five tokens."""
    outputs = (generate(f"--prompt={letter}", "--max-tokens=100") for letter in string.ascii_lowercase)
    return next(output for output in outputs if output["finish_reason"] == "eos_token" and len(output["ids"]) > 5)


def test_merged_and_filtered_batches_match_generate(rpc, generate):
    eos_output = find_output_ending_in_eos(generate)
    eos_prompt = chr(eos_output["prompt_ids"][0])
    length_output = generate("--prompt=One", "--max-tokens=25", "--ignore-eos")
    stop = generate("--prompt=Two", "--max-tokens=20", "--ignore-eos")["text"][12:15]
    stop_output = generate("--prompt=Two", "--max-tokens=40", "--ignore-eos", f"--stop={stop}")

    first_prefill = rpc("Prefill", batch={"id": 10, "requests": [request(1, "One", 25), request(4)]})
    assert first_prefill.batch.request_ids == [1, 4]
    assert first_prefill.batch.size == 2
    assert first_prefill.batch.max_tokens == len("One") + 25 + len("Hello") + 400
    first_decode = rpc("Decode", batches=[first_prefill.batch])

    later_requests = [request(2, "Two", 40, stops=[stop]), request(3, eos_prompt, 100, ignore_eos=False)]
    second_prefill = rpc("Prefill", batch={"id": 11, "requests": later_requests})
    merged = rpc("Decode", service="Greeter", batches=[first_decode.batch, second_prefill.batch])
    assert merged.batch.id == 10
    assert merged.batch.request_ids == [1, 4, 2, 3]
    assert error_status(rpc, "Decode", batches=[second_prefill.batch]) == "NOT_FOUND"

    steps = [first_prefill, first_decode, second_prefill, merged]
    batch = rpc("FilterBatch", batch_id=10, request_ids=[1, 2, 3]).batch
    while batch:
        step = rpc("Decode", batches=[batch])
        steps.append(step)
        batch = step.batch if step.HasField("batch") else None

    def tokens_of(request_id):
        return [token for step in steps for token in step.generations if token.request_id == request_id]

    assert len(tokens_of(4)) == 3
    assert tokens_of(3)[-1].token_is_special
    for request_id, expected, finish_reason in [
        (1, length_output, FINISH_LENGTH),
        (2, stop_output, FINISH_STOP_SEQUENCE),
        (3, eos_output, FINISH_EOS_TOKEN),
    ]:
        tokens = tokens_of(request_id)
        assert [token.token_id for token in tokens] == expected["ids"]
        assert [token.token_logprob for token in tokens] == pytest.approx(expected["logprobs"], abs=1e-5)
        generated = tokens[-1].generated_text
        assert generated.text == expected["text"]
        assert generated.generated_tokens == len(expected["ids"])
        assert generated.finish_reason == finish_reason
        assert not generated.HasField("seed")
    assert "".join(token.token_text for token in tokens_of(1)) == length_output["text"]
    assert error_status(rpc, "Decode", batches=[merged.batch]) == "NOT_FOUND"


def test_prefill_supports_truncation_prompt_logprobs_top_tokens_and_a_seed(rpc, generate):
    flags = ["--max-tokens=1", "--temperature=0.8", "--top-k=9", "--seed=7", "--prompt-logprobs", "--top-logprobs=3"]
    expected = generate("--prompt=world", *flags)
    sampling = {"temperature": 0.8, "top_k": 9, "do_sample": True, "seed": 7}
    truncated = request(1, "Hello world", 1, truncate=5, parameters=sampling, prefill_logprobs=True, top_n_tokens=3)

    step = rpc("Prefill", batch={"id": 1, "requests": [truncated]})
    (token,) = step.generations
    assert token.token_id == expected["ids"][0]
    assert token.generated_text.seed == 7
    assert not step.HasField("batch")
    assert token.prefill_tokens.texts == list("world")
    assert math.isnan(token.prefill_tokens.logprobs[0])
    assert token.prefill_tokens.logprobs[1:] == pytest.approx(expected["prompt_logprobs"][1:], abs=1e-5)
    assert token.top_tokens.ids == [candidate["id"] for candidate in expected["top"][0]]
    assert token.top_tokens.is_special == [False] * 3


def test_informational_rpcs_answer_and_invalid_calls_get_their_status(rpc, server):
    assert rpc("SayHello", service="Greeter", text="shard").text == "Hello shard"
    assert rpc("Info").dtype == "float16"
    assert rpc("ServiceDiscovery").urls == [server.grpc]
    assert rpc("Health").ByteSize() == 0
    warmup = rpc("Warmup", batch={"requests": [request(request_id) for request_id in range(9)]})
    assert warmup.max_supported_total_tokens == 4 * 512

    unsupported = [request(1, parameters={"watermark": True})]
    too_long = [request(1, tokens=600)]
    duplicate_ids = [request(1)] * 2
    for requests in [unsupported, too_long, duplicate_ids, []]:
        assert error_status(rpc, "Prefill", batch={"id": 1, "requests": requests}) == "INVALID_ARGUMENT"

    rpc("Prefill", batch={"id": 1, "requests": [request(1)]})
    assert error_status(rpc, "Prefill", batch={"id": 1, "requests": [request(2)]}) == "ALREADY_EXISTS"
    assert error_status(rpc, "FilterBatch", batch_id=1, request_ids=[2]) == "INVALID_ARGUMENT"
    assert error_status(rpc, "Decode", batches=[{"id": 1}, {"id": 2}]) == "NOT_FOUND"
    assert error_status(rpc, "FilterBatch", batch_id=2) == "NOT_FOUND"
    assert error_status(rpc, "ClearCache", id=2) == "NOT_FOUND"
    assert error_status(rpc, "Health", key="wrong") == "UNAUTHENTICATED"
    assert error_status(rpc, "SayHello", service="Greeter", key="") == "UNAUTHENTICATED"
    assert len(rpc("Decode", batches=[{"id": 1}]).generations) == 1


def test_batches_hold_their_slots_until_they_are_freed_or_expire(rpc, server, generate):
    def prefill(batch_id, request_ids):
        requests = [request(request_id) for request_id in request_ids]
        return rpc("Prefill", batch={"id": batch_id, "requests": requests})

    prefill(1, [1, 2, 3])
    assert error_status(rpc, "Prefill", batch={"id": 2, "requests": [request(4), request(5)]}) == "RESOURCE_EXHAUSTED"
    rpc("FilterBatch", batch_id=1, request_ids=[3, 1])
    prefill(2, [4, 5])
    rpc("ClearCache", id=1)
    prefill(3, [6, 7])

    # Every slot is held, so an HTTP request gets one only when the batches expire.
    client = openai.OpenAI(base_url=server.http + "/v1", api_key=server.key)
    started = time.monotonic()
    reply = client.completions.create(model="tiny", prompt="Hi", max_tokens=5, temperature=0)
    assert time.monotonic() - started > 2
    assert reply.choices[0].text == generate("--prompt=Hi", "--max-tokens=5")["text"]
    assert error_status(rpc, "Decode", batches=[{"id": 2}]) == "NOT_FOUND"
