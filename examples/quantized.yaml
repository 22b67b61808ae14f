# yaml-language-server: $schema=../schemas/spec.schema.json
#
# Every layer in NF4, and the output head in Int8. Compare with `--set target.quant_type=int8`.
target:
  kind: embedded
  model_path: HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac
  quant: all
  quant_type: nf4
  max_context: 1024

source: {kind: random, input_tokens: 128, output_tokens: 64}

load:
  concurrency: [1, 4]
  requests: 12
