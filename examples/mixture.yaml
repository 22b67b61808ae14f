# yaml-language-server: $schema=../schemas/spec.schema.json
#
# Mostly short chats, with some long prompts among them, for half a minute.
tokenizer: ${TOKENIZER:-HuggingFaceTB/SmolLM2-135M-Instruct}

target:
  kind: openai
  url: ${URL:-http://127.0.0.1:8000}

source:
  kind: random_mixture
  shapes:
    - {input_tokens: {min: 32, max: 128}, output_tokens: 64, weight: 8}
    - {input_tokens: 768, output_tokens: 16, weight: 2}
  total_weight: 10

load:
  rate: 1
  duration: 30s
