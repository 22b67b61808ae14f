# yaml-language-server: $schema=../schemas/catalog.schema.json
version: 1
datasets:
  speed_bench:
    description: NVIDIA's SPEED-Bench prompts, by subject or by length and entropy
    license: NVIDIA Evaluation Dataset License
    format: parquet
    answers: false
    profiles:
      qualitative_coding: &qualitative
        url: https://huggingface.co/datasets/nvidia/SPEED-Bench/resolve/487aa718444e816458d1a0a52bfce7a454285cf4/qualitative/test-00000-of-00001.parquet
        sha256: 4f76bc45bdffb38712a5c26d7a7c9a9a791484b392a7b64a6ffb9abe48e02e26
        filter: {category: coding}
      qualitative_humanities: {<<: *qualitative, filter: {category: humanities}}
      qualitative_math: {<<: *qualitative, filter: {category: math}}
      qualitative_multilingual: {<<: *qualitative, filter: {category: multilingual}}
      qualitative_qa: {<<: *qualitative, filter: {category: qa}}
      qualitative_rag: {<<: *qualitative, filter: {category: rag}}
      qualitative_reasoning: {<<: *qualitative, filter: {category: reasoning}}
      qualitative_roleplay: {<<: *qualitative, filter: {category: roleplay}}
      qualitative_stem: {<<: *qualitative, filter: {category: stem}}
      qualitative_summarization: {<<: *qualitative, filter: {category: summarization}}
      qualitative_writing: {<<: *qualitative, filter: {category: writing}}
      throughput_1k_low_entropy: &throughput_1k
        url: https://huggingface.co/datasets/nvidia/SPEED-Bench/resolve/487aa718444e816458d1a0a52bfce7a454285cf4/throughput_1k/test-00000-of-00001.parquet
        sha256: e3aeb2a75680dd35f8eb429cfc471122d1300acd520aec01db3f8476791cb168
        filter: {category: low_entropy}
      throughput_1k_mixed: {<<: *throughput_1k, filter: {category: mixed}}
      throughput_1k_high_entropy: {<<: *throughput_1k, filter: {category: high_entropy}}
      throughput_2k_low_entropy: &throughput_2k
        url: https://huggingface.co/datasets/nvidia/SPEED-Bench/resolve/487aa718444e816458d1a0a52bfce7a454285cf4/throughput_2k/test-00000-of-00001.parquet
        sha256: 54d4139be1861abb760899b20341f07db699653abb33406ddd0d1af435b6480f
        filter: {category: low_entropy}
      throughput_2k_mixed: {<<: *throughput_2k, filter: {category: mixed}}
      throughput_2k_high_entropy: {<<: *throughput_2k, filter: {category: high_entropy}}
      throughput_8k_low_entropy: &throughput_8k
        url: https://huggingface.co/datasets/nvidia/SPEED-Bench/resolve/487aa718444e816458d1a0a52bfce7a454285cf4/throughput_8k/test-00000-of-00001.parquet
        sha256: 11fb562ad82bab6af8139135ac18453230bf3233dee3228235634e5fc4939a78
        filter: {category: low_entropy}
      throughput_8k_mixed: {<<: *throughput_8k, filter: {category: mixed}}
      throughput_8k_high_entropy: {<<: *throughput_8k, filter: {category: high_entropy}}
      throughput_16k_low_entropy: &throughput_16k
        url: https://huggingface.co/datasets/nvidia/SPEED-Bench/resolve/487aa718444e816458d1a0a52bfce7a454285cf4/throughput_16k/test-00000-of-00001.parquet
        sha256: 7e72b4b352c9ebb65f7847c62c446d93a8d2ff049c74d9a158a3c7e3d6ceb8b1
        filter: {category: low_entropy}
      throughput_16k_mixed: {<<: *throughput_16k, filter: {category: mixed}}
      throughput_16k_high_entropy: {<<: *throughput_16k, filter: {category: high_entropy}}
      throughput_32k_low_entropy: &throughput_32k
        url: https://huggingface.co/datasets/nvidia/SPEED-Bench/resolve/487aa718444e816458d1a0a52bfce7a454285cf4/throughput_32k/test-00000-of-00001.parquet
        sha256: 1be3ac70e00d0b8f0db5b0641fc55d1991c629e6bf0093b2f77b435d0cc92023
        filter: {category: low_entropy}
      throughput_32k_mixed: {<<: *throughput_32k, filter: {category: mixed}}
      throughput_32k_high_entropy: {<<: *throughput_32k, filter: {category: high_entropy}}
