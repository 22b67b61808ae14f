# yaml-language-server: $schema=../schemas/spec.schema.json
#
# Every output is a JSON record. Completing the grammar ends a request, so `output_tokens` is only a limit.
target:
  kind: embedded
  model_path: HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac
  max_context: 1024

source: {kind: random, input_tokens: 64, output_tokens: 200}

request:
  grammar: record.kbnf
  temperature: 0.8

load:
  concurrency: [1, 4]
  requests: 12
