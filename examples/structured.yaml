# yaml-language-server: $schema=../schemas/spec.schema.json
#
# Measures what structured output costs. A reply under a schema ends when its JSON is complete, so the variants have
# outputs of different lengths: compare their time per token, and not their latency.
target:
  kind: embedded
  model_path: HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac
  max_context: 1024

source: {kind: random, input_tokens: 64, output_tokens: 96}
prompt: server_chat

request: {temperature: 0.7, min_p: 0.05}

load:
  concurrency: [1, 4]
  requests: 12
  repeats: 3

variants:
  free: {}
  schema:
    request.response_format:
      type: json_schema
      json_schema:
        name: summary
        schema:
          type: object
          properties:
            topic: {type: string, maxLength: 30}
            summary: {type: string, minLength: 60, maxLength: 120}
            tone: {enum: [neutral, happy, sad]}
            rating: {type: integer, minimum: 1, maximum: 5}
          required: [topic, summary, tone, rating]
          additionalProperties: false
