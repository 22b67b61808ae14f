# Finds the highest rate at which 95% of requests meet the SLO.
name: search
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
  search:
    initial_rates: [1]         # requests a second; doubled, or halved, from here
    max_steps: 12
    resolution: 10%
  duration: 30s                # at each rate; a queue needs time to grow
  requests: 1500               # a fast step ends sooner
  warmup: 4

slo: {ttft_ms: 1000, tpot_ms: 100}

gates:
  - {metric: good_ratio, at_least: 0.95}
