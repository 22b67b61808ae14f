# yaml-language-server: $schema=../schemas/spec.schema.json
#
# RWKV-7 with a shared prefix, which it reuses through snapshots of its state. As it stands it runs made-up
# weights of the 0.1B model's shape. For a real model, set MODEL and TOKENIZER to the absolute paths of
# its .st or .pth file and of the World vocabulary.
target:
  kind: embedded
  model_path: ${MODEL:-random:rwkv7-0.1b}
  tokenizer_path: ${TOKENIZER:-bytes}
  max_batch: 4
  # state: [{path: chat.state, name: chat, default: true}]

source:
  kind: random
  input_tokens: 256
  output_tokens: 32
  prefix_sharing: {shared_prefix_ratio: 0.9}

cache: primed
load:
  concurrency: [1, 4]
  requests: 12
