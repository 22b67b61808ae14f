# Sends the same requests to two servers, in turns, and fails if the second is slower or answers differently.
name: variants
# Lengths are counted with the served model's tokenizer, from the hub or from the server. If neither has it, name one:
# tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct     # or `approximate`
prompt: server_chat            # `flat` sends text to the completions route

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
  concurrency: 1
  requests: 10
  warmup: 2
  repeats: 4                   # an even number gives both the same places: A B, B A

# The first is the reference. The others may change anything under target, request and timeouts.
variants:
  current: {}
  candidate: {target.url: "${CANDIDATE_URL:-http://127.0.0.1:8001}"}

gates:
  - {metric: output_tokens_per_s, max_regression: 5%}
  - {metric: output_match, at_least: 0.9}
