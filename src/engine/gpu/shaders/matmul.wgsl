// This file opens both matmul kernels. It decodes the weight formats and applies the epilogues.
//
// A panel is eight rows of the weight, in two halves of four. A chunk is eight weights of each row. `panel_layout.rs`
// describes where they lie.

const CHUNKS = {{ chunks }}u;
const PANELS = {{ panels }}u;
const FIRST_PANEL = {{ first_panel }}u;

// A workgroup multiplies the rows from `first_row` on by a matrix whose first panel is `weights_start` in `weights`.
// It stops at `end_row`, so it has no work if the two rows are equal.
struct RowTile {
    first_row: u32,
    end_row: u32,
    weights_start: u32,
}

fn read_row_tile(index: u32, tile_rows: u32) -> RowTile {
{% if experts %}
    // The grid is large enough for any routes, and the experts of the other parts have dispatches of their own.
    if index >= tiles[0] {
        return RowTile();
    }
    let expert = tiles[1u + 3u * index];
    if expert < {{ experts.start }}u || expert >= {{ experts.end }}u {
        return RowTile();
    }
    return RowTile(tiles[2u + 3u * index], tiles[3u + 3u * index], (expert - {{ experts.start }}u) * PANELS);
{% else %}
    return RowTile(index * tile_rows, step_data.{{ rows }}, 0u);
{% endif %}
}

// This is one chunk of half a panel. Column `r` of `low` has the first four weights of row `r`, and that of `high` the
// other four. The weights of row `r` must still be multiplied by `scales[r]`.
struct HalfChunk {
    low: mat4x4<f32>,
    high: mat4x4<f32>,
    scales: vec4<f32>,
}

fn load_line(panel: u32, line: u32, chunk: u32) -> vec4<u32> {
    return load_weights_words(panel * WEIGHTS_STRIDE + line * {{ line_stride }}u + chunk * {{ chunk_stride }}u);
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
    // Four chunks make a block. Each word of its line has a bf16 scale for each half of the panel.
    let scale_pairs = load_weights_words(panel * WEIGHTS_STRIDE + {{ scales_offset }}u + chunk / 4u);
    let scale_bits = select(scale_pairs << vec4(16u), scale_pairs & vec4(0xffff0000u), half == 1u);
    // For int8, the scale also undoes the division by 127 in `unpack4x8snorm`.
    let scales = bitcast<vec4<f32>>(scale_bits){{ " * 127.0" if format == "int8" }};
{% else %}
    let scales = vec4(1.0);
{% endif %}
    return HalfChunk(mat4x4(low0, low1, low2, low3), mat4x4(high0, high1, high2, high3), scales);
}
{% endif %}

// WGSL does not define the result of an overflow, so exponents are capped.
const MAX_EXPONENT = 80.0;
fn capped_exp(x: vec4<f32>) -> vec4<f32> { return exp(min(x, vec4(MAX_EXPONENT))); }
fn sigmoid(x: vec4<f32>) -> vec4<f32> { return 1.0 / (1.0 + capped_exp(-x)); }
fn gelu(x: vec4<f32>) -> vec4<f32> { return sigmoid(x * ({{ gelu_linear }} + {{ gelu_cubic }} * x * x)) * x; }

// Applies the epilogue to four results and stores them. A GLU needs both halves, so `store_panel` has applied it.
fn store_with_epilogue(token: u32, column: u32, y: vec4<f32>) {
    let index = token * OUTPUT_STRIDE + column;
    store_output(index, {{ {
        "store": "y",
        "add": "y + load_output(index)",
        "add_gated": "y * load_gate(index) + load_output(index)",
        "multiply": "y * load_output(index)",
        "swi_glu": "y",
        "ge_glu": "y",
        "tanh": "2.0 * sigmoid(2.0 * y) - 1.0",
        "sigmoid": "sigmoid(y)",
        "silu": "sigmoid(y) * y",
        "sigmoid_gate": "sigmoid(y) * load_output(index)",
        "gelu": "gelu(y)",
        "squared_relu": "max(y, vec4(0.0)) * y",
        "decay": "exp(-capped_exp(y))",
        "bounded_decay": "exp(-" ~ decay_bound ~ " * sigmoid(y))",
    }[epilogue] }});
}

// Adds the bias to one token's sums for the two halves of a panel, and stores the results.
fn store_panel(tile: RowTile, token: u32, panel: u32, sum0: vec4<f32>, sum1: vec4<f32>) {
    if token >= tile.end_row || panel >= PANELS {
        return;
    }
    let y0 = sum0{{ " + bias[2u * panel]" if has_bias }};
    let y1 = sum1{{ " + bias[2u * panel + 1u]" if has_bias }};
{% if epilogue == "swi_glu" %}
    store_with_epilogue(token, FIRST_PANEL + panel, sigmoid(y0) * y0 * y1);
{% elif epilogue == "ge_glu" %}
    store_with_epilogue(token, FIRST_PANEL + panel, gelu(y0) * y1);
{% else %}
    store_with_epilogue(token, 2u * (FIRST_PANEL + panel), y0);
    store_with_epilogue(token, 2u * (FIRST_PANEL + panel) + 1u, y1);
{% endif %}
}

