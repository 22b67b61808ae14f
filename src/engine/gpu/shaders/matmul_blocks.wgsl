// This file follows `matmul_weights.wgsl`. It decodes the block formats of GGUF, whose layout `BlockPanel` describes.
//
// A line of 16 bytes holds an f16 for each of the panel's eight rows, a byte for each row of two groups, or one word of
// codes for each row of half the panel. A run of codes is four chunks.

{% if blocks %}
{% set bits = blocks.layout.code_bits %}
{% set group_size = blocks.layout.group_size %}
const BLOCK_CHUNKS = {{ blocks.layout.size // 8 }}u;
const BLOCK_LINES = {{ blocks.block_bytes // 16 }}u;
const SMALLEST_F16 = 1.0 / 16777216.0;

// Loads an f16 of each row of half a panel.
fn load_block_factors(line: u32, half: u32) -> vec4<f32> {
    let words = load_weights_words(line);
    let pairs = select(words.xy, words.zw, half == 1u);
    let values = vec4(unpack2x16float(pairs.x), unpack2x16float(pairs.y));
    // Real files have many subnormal scales, which a GPU may unpack as zero.
    let bits = vec4(pairs.x, pairs.x >> 16u, pairs.y, pairs.y >> 16u);
    let magnitudes = vec4<f32>(bits & vec4(0x3ffu)) * SMALLEST_F16;
    let subnormals = select(magnitudes, -magnitudes, (bits & vec4(0x8000u)) != vec4(0u));
    return select(values, subnormals, (bits & vec4(0x7c00u)) == vec4(0u));
}

// Loads one group's signed byte of each row of half a panel.
fn load_group_factors(first_line: u32, group: u32, half: u32) -> vec4<f32> {
    let words = load_weights_words(first_line + group / 2u);
    let pair = select(words.xy, words.zw, group % 2u == 1u);
    let word = select(pair.x, pair.y, half == 1u);
    return vec4<f32>(bitcast<vec4<i32>>(vec4(word) << vec4(24u, 16u, 8u, 0u)) >> vec4(24u));
}

// Decodes a quad of each of four rows. Column `r` of the result has the weights of row `r`.
fn decode_quads(quads: vec4<u32>, scales: vec4<f32>, offsets: vec4<f32>) -> mat4x4<f32> {
    return transpose(mat4x4(
{% for k in range(4) %}
        vec4<f32>((quads >> vec4({{ 8 * k }}u)) & vec4(0xffu)) * scales + offsets,
{% endfor %}
    ));
}

fn first_line_of_block(panel: u32, chunk: u32) -> u32 {
    return panel * WEIGHTS_STRIDE + chunk / BLOCK_CHUNKS * BLOCK_LINES;
}

fn load_factors(panel: u32, half: u32, chunk: u32) -> Factors {
    let block = first_line_of_block(panel, chunk);
    var scales = load_block_factors(block, half);
{% if group_size %}
    let group = chunk % BLOCK_CHUNKS / {{ group_size // 8 }}u;
    scales *= load_group_factors(block + {{ blocks.group_scales_start // 16 }}u, group, half);
{% endif %}
{% if blocks.layout.offset.kind == "stored" %}
    var offsets = load_block_factors(block + {{ blocks.offset_start // 16 }}u, half);
{% if group_size %}
    offsets *= load_group_factors(block + {{ blocks.group_offsets_start // 16 }}u, group, half);
{% endif %}
{% else %}
    let offsets = scales * -{{ blocks.layout.offset.code }}.0;
{% endif %}
    return Factors(scales, offsets);
}

fn load_codes(panel: u32, half: u32, chunk: u32) -> Codes {
    let block = first_line_of_block(panel, chunk);
    // The two halves of the panel take turns, so the words of one lie two lines apart.
    let first_word = block + {{ blocks.codes_start // 16 }}u + chunk % BLOCK_CHUNKS / 4u * {{ 2 * bits }}u + half;
    let chunk_in_run = chunk % 4u;
{% if bits == 8 %}
    let first_quads = load_weights_words(first_word + 4u * chunk_in_run);
    let second_quads = load_weights_words(first_word + 4u * chunk_in_run + 2u);
{% else %}
    let nibbles = load_weights_words(first_word + 2u * chunk_in_run);
    var first_quads = nibbles & vec4(0x0f0f0f0fu);
    var second_quads = (nibbles >> vec4(4u)) & vec4(0x0f0f0f0fu);
{% if bits > 4 %}
    const HIGH_BITS = {{ bits - 4 }}u;
    const HIGH_MASK = vec4(((1u << HIGH_BITS) - 1u) * 0x01010101u);
    let first_bit = 2u * chunk_in_run * HIGH_BITS;
    let high_bits = load_weights_words(first_word + 2u * (4u + first_bit / 8u)) >> vec4(first_bit % 8u);
    first_quads |= (high_bits & HIGH_MASK) << vec4(4u);
    second_quads |= ((high_bits >> vec4(HIGH_BITS)) & HIGH_MASK) << vec4(4u);
{% endif %}
{% endif %}
    return Codes(first_quads, second_quads);
}

fn load_half_chunk(panel: u32, half: u32, chunk: u32) -> HalfChunk {
    let factors = load_factors(panel, half, chunk);
    let codes = load_codes(panel, half, chunk);
    let low = decode_quads(codes.first, factors.scales, factors.offsets);
    let high = decode_quads(codes.second, factors.scales, factors.offsets);
    return HalfChunk(low, high, vec4(1.0));
}
{% endif %}

