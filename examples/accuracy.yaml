# yaml-language-server: $schema=../schemas/spec.schema.json
#
# Compares 16-bit weights with NF4 on the same GSM8K questions: how much faster, and how many answers are still right.
# Add `--save-outputs` to read the replies.
target:
  kind: embedded
  model_path: HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac
  max_context: 1024

source: {kind: dataset, dataset: gsm8k, output_tokens: 512}

checks: [accuracy]

load:
  concurrency: 16
  requests: 200
  warmup: 1

variants:
  16-bit: {}
  nf4: {target.quant: all, target.quant_type: nf4}
