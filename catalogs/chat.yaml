# yaml-language-server: $schema=../schemas/catalog.schema.json
version: 1
datasets:
  conversations:
    description: 220 model-written multi-turn conversations, built in
    license: MIT OR Apache-2.0
    format: messages
    bundled: conversations.jsonl
    sha256: 40013120ea39214087aff3a7c6dd77298b3c4c7eead53099587895df672527c5

  sharegpt:
    description: Conversations that ChatGPT users shared, cleaned by anon8231489123 (670 MB)
    license: Apache-2.0
    format: sharegpt
    url: https://huggingface.co/datasets/anon8231489123/ShareGPT_Vicuna_unfiltered/resolve/bcd32a724d8460ebe14e1d05b0195e30e9a46cb1/ShareGPT_V3_unfiltered_cleaned_split.json
    sha256: 35f0e213ce091ed9b9af2a1f0755e9d39f9ccec34ab281cd4ca60d70f6479ba4

  gsm8k:
    description: OpenAI's grade-school maths problems, test split
    license: MIT
    format: question_answer
    expected_answer: {column: answer, compare: last_number}
    url: https://raw.githubusercontent.com/openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data/test.jsonl
    sha256: 3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14
