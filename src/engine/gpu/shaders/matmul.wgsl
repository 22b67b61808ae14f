// What the matmul regimes share: the weight formats and the epilogues.
//
// Weights are row-major, in panels of eight rows. A chunk is eight weights of one row.

const CHUNKS = {{ chunks }}u;
const PANELS = {{ panels }}u;
const FIRST_PANEL = {{ first_panel }}u;

{{ quads(1, "input", input.half, "read") }}
{{ quads(2, "output", output.half, "read_write") }}
@group(0) @binding(3) var<storage, read> weights: array<vec4<u32>>;
{% if bias %}
@group(0) @binding(4) var<storage, read> bias: array<vec4<f32>>;
{% endif %}

struct Chunk {
    low: vec4<f32>,
    high: vec4<f32>,
}

fn load_chunk(row: u32, chunk: u32) -> Chunk {
    let at = row * CHUNKS + chunk;
{% if format == "bf16" %}
    // Uploaded with weight i and weight i + 4 in one word.
    let words = weights[at];
    return Chunk(bitcast<vec4<f32>>(words << vec4(16u)), bitcast<vec4<f32>>(words & vec4(0xffff0000u)));
{% elif format == "f16" %}
    let words = weights[at];
    return Chunk(
        vec4(unpack2x16float(words.x), unpack2x16float(words.y)),
        vec4(unpack2x16float(words.z), unpack2x16float(words.w)),
    );
{% else %}
    return Chunk(bitcast<vec4<f32>>(weights[2u * at]), bitcast<vec4<f32>>(weights[2u * at + 1u]));
{% endif %}
}

// Writes one token's sums for the two halves of a panel.
fn finish(token: u32, panel: u32, first: vec4<f32>, second: vec4<f32>) {
    if token >= work.{{ output.rows }} || panel >= PANELS {
        return;
    }
    let low = first{{ " + bias[2u * panel]" if bias }};
    let high = second{{ " + bias[2u * panel + 1u]" if bias }};
{% if epilogue == "swiglu" %}
    // WGSL leaves the result of an overflow open, so the exponent is capped.
    store_output(token * {{ output.stride }}u + FIRST_PANEL + panel, low / (1.0 + exp(min(-low, vec4(80.0)))) * high);
{% else %}
    let at = token * {{ output.stride }}u + 2u * (FIRST_PANEL + panel);
    store_output(at, low{{ " + load_output(at)" if epilogue == "add" }});
    store_output(at + 1u, high{{ " + load_output(at + 1u)" if epilogue == "add" }});
{% endif %}
}
