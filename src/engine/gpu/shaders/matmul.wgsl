// This file opens every matmul kernel. It finds a workgroup's rows, and stores its results with their epilogue.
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

{% if is_depth_split %}
// Several workgroups share the depth of a tile, and `matmul_merge.wgsl` adds up their sums. This is the workgroup's
// index among them, and their number.
var<private> depth_split: vec2<u32>;

fn store_sums_of_panel(token: u32, panel: u32, sum0: vec4<f32>, sum1: vec4<f32>) {
    let index = 2u * ((token * PANELS + panel) * depth_split.y + depth_split.x);
    split_sums[index] = sum0;
    split_sums[index + 1u] = sum1;
}
{% else %}
// WGSL does not define the result of an overflow, so exponents are capped.
const MAX_EXPONENT = 80.0;
fn capped_exp(x: vec4<f32>) -> vec4<f32> { return exp(min(x, vec4(MAX_EXPONENT))); }
fn sigmoid(x: vec4<f32>) -> vec4<f32> { return 1.0 / (1.0 + capped_exp(-x)); }
fn gelu(x: vec4<f32>) -> vec4<f32> { return sigmoid(x * ({{ gelu_linear }} + {{ gelu_cubic }} * x * x)) * x; }

// Applies the epilogue to four results and stores them. A GLU needs both halves, so the caller has applied it.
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
fn store_sums_of_panel(token: u32, panel: u32, sum0: vec4<f32>, sum1: vec4<f32>) {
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
{% endif %}

// Stores one token's sums for the two halves of a panel, unless the token or the panel is only padding.
fn store_panel(tile: RowTile, token: u32, panel: u32, sum0: vec4<f32>, sum1: vec4<f32>) {
    if token < tile.end_row && panel < PANELS {
        let scale = {{ "input_scales[token]" if has_input_scales else "1.0" }};
        store_sums_of_panel(token, panel, sum0 * scale, sum1 * scale);
    }
}

// A tile in workgroup memory has this many chunks of each row.
const TILE_CHUNKS = {{ tile_chunks }}u;

// Returns the first chunk and the end of the chunks that a workgroup takes, in whole tiles.
fn claim_chunks(split: u32, splits: u32) -> vec2<u32> {
{% if is_depth_split %}
    depth_split = vec2(split, splits);
{% endif %}
    let tile_count = (CHUNKS + TILE_CHUNKS - 1u) / TILE_CHUNKS;
    return vec2(split, split + 1u) * tile_count / splits * TILE_CHUNKS;
}

