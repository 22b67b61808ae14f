# A perf gate. Make a baseline once, and then hold each change to it:
#   inferlab run spec.yaml --out baseline --as-baseline
#   inferlab run spec.yaml --baseline baseline
# On a shared machine, make five or more baselines in one folder (--out baseline/1, and so on). The gates then allow
# for the noise between runs, which against a single run can look like a regression.
# Exit code 0 is a pass, 1 a regression, and 4 too much noise to tell.
name: ci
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
  concurrency: 4
  requests: 20
  warmup: 4
  repeats: {min: 3, max: 20}   # it repeats until the gates are decided

gates:
  - {metric: output_tokens_per_s, max_regression: 5%}
  - {metric: ttft_ms.p50, max_regression: 10%}
  # - {metric: ttft_ms.p90, at_most: 800}

allow_inconclusive: false      # true makes exit code 4 a 0
