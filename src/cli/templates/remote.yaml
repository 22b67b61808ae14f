# Sweeps concurrency against an OpenAI-compatible server. `inferlab schema` describes every key.
name: remote
# Lengths are counted with this, so it must be the served model's.
tokenizer: ${TOKENIZER:-HuggingFaceTB/SmolLM2-135M-Instruct}

target:
  kind: openai
  url: ${URL:-http://127.0.0.1:8000}
  # model: my-model            # default: the first that the server lists
  # api_key_env: OPENAI_API_KEY

source:
  kind: random
  input_tokens: 256
  output_tokens: 64

load:
  concurrency: [1, 4, 16]      # one case each; or `rate: [1, 2, 4]` for an open loop
  warmup: 4

# slo: {ttft_ms: 500, tpot_ms: 50}     # adds good_ratio and goodput_per_s
