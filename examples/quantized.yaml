# yaml-language-server: $schema=../schemas/spec.schema.json
#
# Compares 16-bit weights with Int8 and NF4 on the same requests: how much faster, and how often the same output.
target:
  kind: embedded
  model_path: HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac
  max_context: 1024

source: {kind: dataset, dataset: conversations, max_input_tokens: 128, output_tokens: 16}

load:
  concurrency: [1, 4]
  requests: 8
  warmup: 1
  repeats: 4

variants:
  16-bit: {}
  int8: {target.quant: all, target.quant_type: int8}
  nf4: {target.quant: all, target.quant_type: nf4}
