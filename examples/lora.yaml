# yaml-language-server: $schema=../schemas/spec.schema.json
#
# A PEFT adapter, blended into the weights before they are quantized. The default one has random weights.
target:
  kind: embedded
  model_path: HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac
  lora:
    - path: ${ADAPTER:-../tests/fixtures/smollm2/lora}
  quant: all
  max_context: 1024

source: {kind: random, input_tokens: 128, output_tokens: 32}

load: {requests: 12}
