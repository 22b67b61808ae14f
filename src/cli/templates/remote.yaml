# Sweeps concurrency against an OpenAI-compatible server. `inferlab schema` describes every key.
# Flags change it for one run: inferlab run spec.yaml --url http://host:8000 --rate 2,4
name: remote
# Lengths are counted with the served model's tokenizer, from the hub or from the server. This names another:
# tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
prompt: server_chat            # `flat` sends text to the completions route

target:
  kind: openai
  url: ${URL:-http://127.0.0.1:8000}     # or a whole route, or a list of replicas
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
