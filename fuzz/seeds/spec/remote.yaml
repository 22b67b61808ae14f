target: {kind: openai, url: "http://${HOST:-localhost}", headers: {a: 'b'}}
source: {kind: random, input_tokens: &n {min: 1, max: 9}, output_tokens: {<<: *n}}
load:
  concurrency: [1, "${N}"]
  duration: 1m 30s # é
gates:
  - {metric: ttft_ms.p90, at_most: 8.5}
