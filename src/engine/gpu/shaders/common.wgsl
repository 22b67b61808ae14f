// What every kernel shares. The shaders are Jinja templates: shapes become constants, and register
// tiles are unrolled here, where no driver can decline to.

// Activations are rows of quads: four values, as floats or as halves packed in two words.
{% macro quads(binding, name, half, access) %}
@group(0) @binding({{ binding }}) var<storage, {{ access }}> {{ name }}: array<{{ "vec2<u32>" if half else "vec4<f32>" }}>;

fn load_{{ name }}(at: u32) -> vec4<f32> {
{% if half %}
    let words = {{ name }}[at];
    return vec4(unpack2x16float(words.x), unpack2x16float(words.y));
{% else %}
    return {{ name }}[at];
{% endif %}
}
{% if access == "read_write" %}

fn store_{{ name }}(at: u32, quad: vec4<f32>) {
    {{ name }}[at] = {{ "vec2(pack2x16float(quad.xy), pack2x16float(quad.zw))" if half else "quad" }};
}
{% endif %}
{% endmacro %}

// The layout is that of `upload.rs`.
struct Step {
    tokens: u32,
    sampled: u32,
    sampled_at: u32,
    rotations_at: u32,
    words: array<u32>,
}

@group(0) @binding(0) var<storage, read> work: Step;

fn position_of(token: u32) -> u32 { return work.words[3u * token]; }
fn slot_of(token: u32) -> u32 { return work.words[3u * token + 1u]; }
fn pages_of(token: u32) -> u32 { return work.words[3u * token + 2u]; }
