# yaml-language-server: $schema=../schemas/spec.schema.json
#
# Benchmarks a small real model on the embedded engine: on a GPU if there is one, else on the CPU.
# The first run downloads 259 MiB.
name: quickstart

target:
  kind: embedded
  model_path: HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac
  expected_sha256: 5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c
  max_context: 1024

source:
  kind: random
  input_tokens: {min: 64, max: 192}
  output_tokens: 32

load:
  concurrency: [1, 4]
  requests: 20
  warmup: 2
