# yaml-language-server: $schema=../schemas/spec.schema.json
#
# Replays a small trace on its own timestamps, at twice its speed. `inferlab freeze` prints a source like this one.
tokenizer: ${TOKENIZER:-HuggingFaceTB/SmolLM2-135M-Instruct}

target:
  kind: openai
  url: ${URL:-http://127.0.0.1:8000}

source:
  kind: replay
  path: trace.jsonl
  expected_sha256: 06ccacaddf38838db469c283f83a1ea0537e57401bfd8645a2b3159a6d6e834a

load:
  trace: {speed: 2}
