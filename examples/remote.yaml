# yaml-language-server: $schema=../schemas/spec.schema.json
#
# Sweeps concurrency against an OpenAI-compatible server, on its chat route.
name: remote
# Lengths are counted with this, so it must be the served model's.
tokenizer: ${TOKENIZER:-HuggingFaceTB/SmolLM2-135M-Instruct}
prompt: server_chat

target:
  kind: openai
  url: ${URL:-http://127.0.0.1:8000}
  # model: my-model              # default: the first that the server lists
  # api_key_env: OPENAI_API_KEY

source:
  kind: random
  input_tokens: {mean: 256, stddev: 64, min: 32, max: 512}
  output_tokens: {min: 32, max: 96}

load:
  concurrency: [1, 4, 16]
  warmup: 4
