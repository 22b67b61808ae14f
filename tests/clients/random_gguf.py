"""Writes a GGUF file with random weights in the shape of a real model, for benchmarks that need no download.

The tensors have the types that llama-quantize gives them. The model's text is noise, but its speed is the real one's.

usage: random_gguf.py SHAPE FORMAT OUT.gguf
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as TensorType

# The rows of a matrix repeat after this many, so that writing is quick.
DISTINCT_ROWS = 509
WEIGHT_SIZE = 0.02


@dataclass
class Shape:
    architecture: str
    layers: int
    width: int
    intermediate: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    has_own_head: bool = True
    experts: int = 0
    experts_per_token: int = 0


SHAPES = {
    # These are Llama 3.2 1B, Llama 3.1 8B, and 12 of the 48 layers of Qwen3-30B-A3B.
    "1b": Shape("llama", 16, 2048, 8192, 32, 8, 64, 128_256, has_own_head=False),
    "8b": Shape("llama", 32, 4096, 14_336, 32, 8, 128, 128_256),
    "moe": Shape("qwen3moe", 12, 2048, 768, 32, 4, 128, 151_936, experts=128, experts_per_token=8),
}
MAIN_TYPES = {"F16": TensorType.F16, "Q8_0": TensorType.Q8_0, "Q4_0": TensorType.Q4_0, "Q4_K_M": TensorType.Q4_K}


def random_rows(tensor_type: TensorType, columns: int, random: np.random.Generator) -> np.ndarray:
    """Returns DISTINCT_ROWS rows as a file stores them."""
    if tensor_type not in (TensorType.Q4_K, TensorType.Q6_K):
        values = random.normal(0, WEIGHT_SIZE, (DISTINCT_ROWS, columns)).astype(np.float32)
        return gguf.quantize(values, tensor_type)

    # The gguf package cannot quantize to these types, so they get random codes and a fitting scale.
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[tensor_type]
    blocks = random.integers(0, 256, (DISTINCT_ROWS, columns // block_size, block_bytes), np.uint8)
    if tensor_type == TensorType.Q4_K:
        blocks[..., :4] = np.array([WEIGHT_SIZE / 250, 7.5 * WEIGHT_SIZE / 250], np.float16).view(np.uint8)
    else:
        blocks[..., -2:] = np.array([WEIGHT_SIZE / 1400], np.float16).view(np.uint8)
    return blocks.reshape(DISTINCT_ROWS, -1)


def list_tensors(shape: Shape, format_name: str) -> list[tuple[str, list[int], TensorType]]:
    """Returns the name, the dimensions and the type of each tensor."""
    main = MAIN_TYPES[format_name]
    head = TensorType.Q6_K if format_name.startswith("Q4") else main
    tensors = [
        ("token_embd", [shape.vocabulary, shape.width], main if shape.has_own_head else head),
        ("output_norm", [shape.width], TensorType.F32),
    ]
    if shape.has_own_head:
        tensors.append(("output", [shape.vocabulary, shape.width], head))

    query_width = shape.heads * shape.head_size
    kv_width = shape.kv_heads * shape.head_size
    experts = [shape.experts] if shape.experts else []
    suffix = "_exps" if shape.experts else ""
    eighth = shape.layers // 8
    for layer in range(shape.layers):
        has_more_bits = layer < eighth or layer >= 7 * shape.layers // 8 or (layer - eighth) % 3 == 2
        sensitive = TensorType.Q6_K if format_name == "Q4_K_M" and has_more_bits else main
        of_layer = [
            ("attn_norm", [shape.width], TensorType.F32),
            ("attn_q", [query_width, shape.width], main),
            ("attn_k", [kv_width, shape.width], main),
            ("attn_v", [kv_width, shape.width], sensitive),
            ("attn_output", [shape.width, query_width], main),
            ("ffn_norm", [shape.width], TensorType.F32),
            (f"ffn_gate{suffix}", [*experts, shape.intermediate, shape.width], main),
            (f"ffn_up{suffix}", [*experts, shape.intermediate, shape.width], main),
            (f"ffn_down{suffix}", [*experts, shape.width, shape.intermediate], sensitive),
        ]
        if shape.experts:
            of_layer.append(("ffn_gate_inp", [shape.experts, shape.width], TensorType.F32))
            of_layer.extend((f"attn_{part}_norm", [shape.head_size], TensorType.F32) for part in "qk")
        tensors.extend((f"blk.{layer}.{name}", dimensions, tensor_type) for name, dimensions, tensor_type in of_layer)
    return tensors


def add_settings(writer: gguf.GGUFWriter, shape: Shape) -> None:
    writer.add_context_length(8192)
    writer.add_embedding_length(shape.width)
    writer.add_block_count(shape.layers)
    writer.add_feed_forward_length(shape.intermediate)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_size)
    writer.add_value_length(shape.head_size)
    writer.add_rope_freq_base(500_000)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_tokenizer_model("none")
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.experts_per_token)
        writer.add_expert_feed_forward_length(shape.intermediate)


def write_model(shape: Shape, format_name: str, out: Path) -> None:
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(out, shape.architecture)
    add_settings(writer, shape)
    tensors = list_tensors(shape, format_name)
    for name, dimensions, tensor_type in tensors:
        byte_shape = gguf.quant_shape_to_byte_shape(dimensions, tensor_type)
        writer.add_tensor_info(f"{name}.weight", byte_shape, np.dtype(np.uint8), int(np.prod(byte_shape)), tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()

    for _, dimensions, tensor_type in tensors:
        if len(dimensions) == 1:
            writer.write_tensor_data(np.ones(dimensions, np.float32))
        else:
            rows = random_rows(tensor_type, dimensions[-1], random)
            writer.write_tensor_data(rows[np.arange(np.prod(dimensions[:-1])) % DISTINCT_ROWS])
    writer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("format", choices=MAIN_TYPES)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    write_model(SHAPES[arguments.shape], arguments.format, arguments.out)
