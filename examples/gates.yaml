# yaml-language-server: $schema=../schemas/spec.schema.json
#
# A CI gate: Poisson arrivals at two rates, and exit code 1 if a bound is broken.
name: gates
seed: 42
tokenizer: ${TOKENIZER:-HuggingFaceTB/SmolLM2-135M-Instruct}

target:
  kind: openai
  url: ${URL:-http://127.0.0.1:8000}

source:
  kind: random
  input_tokens: 128
  output_tokens: 32

load:
  rate: [1, 2]
  requests: 100
  warmup: 4

gates:
  - {metric: ttft_from_due_ms.p90, at_most: 800}
  - {metric: output_tokens_per_s, at_least: 45, case: r2}
  - {metric: error_rate, at_most: 0.01}
