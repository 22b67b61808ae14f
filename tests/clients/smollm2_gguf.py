"""Writes SmolLM2's Hugging Face folder as an F16 GGUF file, so that llama.cpp and Ollama run the same weights.

usage: smollm2_gguf.py MODEL_FOLDER OUT.gguf
"""

import json
import struct
import sys
from pathlib import Path

import gguf
import numpy as np

# A safetensors file starts with the length of its JSON header.
HEADER_LENGTH = struct.Struct("<Q")


def convert(folder: Path, out: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(out, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, folder, config)
    add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_shape(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    special_ids = {token["id"] for token in tokenizer["added_tokens"]}
    types = [gguf.TokenType.CONTROL if index in special_ids else gguf.TokenType.NORMAL for index in range(len(ids))]
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(types)
    writer.add_token_merges(merges)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads((folder / "tokenizer_config.json").read_text())["chat_template"])


def add_weights(writer: gguf.GGUFWriter, folder: Path, config: dict) -> None:
    file = (folder / "model.safetensors").read_bytes()
    data_start = HEADER_LENGTH.size + HEADER_LENGTH.unpack_from(file)[0]
    header = json.loads(file[HEADER_LENGTH.size : data_start])
    header.pop("__metadata__", None)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}

    for name, entry in header.items():
        start, end = entry["data_offsets"]
        bf16 = np.frombuffer(file[data_start + start : data_start + end], "<u2")
        tensor = (bf16.astype("<u4") << 16).view("<f4").reshape(entry["shape"])
        if heads := rotated_heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring pairs, and transformers rotates the two halves of a head.
            tensor = tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        writer.add_tensor(names.get_name(name, [".weight"]), tensor.astype("f2") if tensor.ndim == 2 else tensor)


if __name__ == "__main__":
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
