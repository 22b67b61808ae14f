# yaml-language-server: $schema=../schemas/spec.schema.json
#
# A random source: prompts cut from a corpus, of which three quarters is a prefix that all share.
tokenizer: ${TOKENIZER:-HuggingFaceTB/SmolLM2-135M-Instruct}

target:
  kind: openai
  url: ${URL:-http://127.0.0.1:8000}

source:
  kind: random
  input_tokens: 512
  output_tokens: 32
  prefix_sharing: {shared_prefix_tokens: 384}
  corpus:
    path: ../datasets/corpus.txt
    expected_sha256: 2efd49e0068d3ac6abde32e29249f203f6f4f1ca897bd81fc37151533aeb7bef

load:
  concurrency: 4
  warmup: 4
