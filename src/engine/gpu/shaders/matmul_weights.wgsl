// This file follows `matmul.wgsl`. It decodes the weight formats, except for those of GGUF.

// This is one chunk of half a panel. Column `r` of `low` has the first four weights of row `r`, and that of `high` the
// other four. The weights of row `r` must still be multiplied by `scales[r]`.
struct HalfChunk {
    low: mat4x4<f32>,
    high: mat4x4<f32>,
    scales: vec4<f32>,
}

// These are the integer codes of one chunk of half a panel. Each word has four of them, from the row of its component.
struct Codes {
    first: vec4<u32>,
    second: vec4<u32>,
}

// A weight of row `r` is its code times `scales[r]`, plus `offsets[r]`.
struct Factors {
    scales: vec4<f32>,
    offsets: vec4<f32>,
}

fn load_line(panel: u32, line: u32, chunk: u32) -> vec4<u32> {
    return load_weights_words(panel * WEIGHTS_STRIDE + line * {{ line_stride }}u + chunk * {{ chunk_stride }}u);
}

// Four chunks of Int8 or NF4 make a block. Each word of its line has a bf16 scale for each half of the panel.
fn load_block_scales(panel: u32, half: u32, chunk: u32) -> vec4<f32> {
    let scale_pairs = load_weights_words(panel * WEIGHTS_STRIDE + {{ scales_offset }}u + chunk / 4u);
    return bitcast<vec4<f32>>(select(scale_pairs << vec4(16u), scale_pairs & vec4(0xffff0000u), half == 1u));
}

{% if format == "nf4" %}
var<workgroup> nf4_levels: array<f32, 16>;

// Decodes the four lowest nibbles of a word.
fn decode_nf4(word: u32) -> vec4<f32> {
    return vec4(
        nf4_levels[word & 15u],
        nf4_levels[(word >> 4u) & 15u],
        nf4_levels[(word >> 8u) & 15u],
        nf4_levels[(word >> 12u) & 15u],
    );
}
{% endif %}

// Fills the format's lookup table, if it has one. Every thread calls this before it loads a weight.
fn init_weight_decoding(thread: u32) {
{% if format == "nf4" %}
    if thread == 0u {
        nf4_levels = array({% for bits in nf4_levels %}bitcast<f32>({{ bits }}u << 16u), {% endfor %});
    }
    workgroupBarrier();
{% endif %}
}

// `matmul_blocks.wgsl` has this function for the block formats of GGUF.
{% if not blocks %}
fn load_half_chunk(panel: u32, half: u32, chunk: u32) -> HalfChunk {
{% for r in range(4) %}
{% if format == "bf16" %}
    // Weight i and weight i + 4 share a word.
    let words{{ r }} = load_line(panel, 4u * half + {{ r }}u, chunk);
    let low{{ r }} = bitcast<vec4<f32>>(words{{ r }} << vec4(16u));
    let high{{ r }} = bitcast<vec4<f32>>(words{{ r }} & vec4(0xffff0000u));
{% elif format == "f16" %}
    let words{{ r }} = load_line(panel, 4u * half + {{ r }}u, chunk);
    let low{{ r }} = vec4(unpack2x16float(words{{ r }}.x), unpack2x16float(words{{ r }}.y));
    let high{{ r }} = vec4(unpack2x16float(words{{ r }}.z), unpack2x16float(words{{ r }}.w));
{% elif format == "f32" %}
    let low{{ r }} = bitcast<vec4<f32>>(load_line(panel, 8u * half + {{ 2 * r }}u, chunk));
    let high{{ r }} = bitcast<vec4<f32>>(load_line(panel, 8u * half + {{ 2 * r + 1 }}u, chunk));
{% elif format == "int8" %}
{% if r % 2 == 0 %}
    let words{{ r // 2 }} = load_line(panel, 2u * half + {{ r // 2 }}u, chunk);
{% endif %}
    let low{{ r }} = unpack4x8snorm(words{{ r // 2 }}[{{ r % 2 * 2 }}]);
    let high{{ r }} = unpack4x8snorm(words{{ r // 2 }}[{{ r % 2 * 2 + 1 }}]);
{% else %}
{% if r == 0 %}
    let words = load_line(panel, half, chunk);
{% endif %}
    let low{{ r }} = decode_nf4(words[{{ r }}]);
    let high{{ r }} = decode_nf4(words[{{ r }}] >> 16u);
{% endif %}
{% endfor %}
{% if format in ["int8", "nf4"] %}
    // For int8, the scale also undoes the division by 127 in `unpack4x8snorm`.
    let scales = load_block_scales(panel, half, chunk){{ " * 127.0" if format == "int8" }};
{% else %}
    let scales = vec4(1.0);
{% endif %}
    return HalfChunk(mat4x4(low0, low1, low2, low3), mat4x4(high0, high1, high2, high3), scales);
}
{% endif %}

