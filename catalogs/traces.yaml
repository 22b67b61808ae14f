# yaml-language-server: $schema=../schemas/catalog.schema.json
version: 1
datasets:
  azure_code:
    description: Microsoft's trace of an hour of a code-completion service on Azure
    license: CC-BY
    format: azure
    url: https://raw.githubusercontent.com/Azure/AzurePublicDataset/b469a113cedca53ddc3bdea71a143dc4b7d8700c/data/AzureLLMInferenceTrace_code.csv
    sha256: 54e9a6d2a4bd06ba1e060304b900abbc74cbea53de96506e60fe5bb4f2277fb6

  mooncake_synthetic:
    description: The Mooncake project's synthetic trace, with shared prefixes
    license: Apache-2.0
    format: mooncake
    url: https://raw.githubusercontent.com/kvcache-ai/Mooncake/3b5a594133958449a1feaf1c9e0fc1b553e34a28/FAST25-release/traces/synthetic_trace.jsonl
    sha256: bd070915a98fc0ed264d7cfef2ce746002eb3076a695ec31ba2674c0111ec131
