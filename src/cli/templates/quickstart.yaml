# Benchmarks a small real model on the embedded engine: on a GPU if there is one, else on the CPU.
# The first run downloads 259 MiB. `inferlab schema` describes every key.
name: quickstart

target:
  kind: embedded
  model_path: HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac
  expected_sha256: 5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c
  max_context: 1024
  # quant: all               # Int8; add `quant_type: nf4` for 4 bits

# Built-in conversations. `inferlab datasets list` shows the other datasets.
source:
  kind: dataset
  dataset: conversations
  max_input_tokens: 256
  output_tokens: 32

load:
  concurrency: [1, 4]        # one case each
  requests: 12
  warmup: 2

# gates:                     # exit code 1 if one is broken
#   - {metric: ttft_ms.p90, at_most: 2000}
