# yaml-language-server: $schema=../schemas/spec.schema.json
#
# The built-in conversations. `inferlab datasets list` shows the others.
tokenizer: ${TOKENIZER:-HuggingFaceTB/SmolLM2-135M-Instruct}

target:
  kind: openai
  url: ${URL:-http://127.0.0.1:8000}

source:
  kind: dataset
  dataset: conversations
  max_input_tokens: 512

load:
  concurrency: [1, 4]
  requests: 20
