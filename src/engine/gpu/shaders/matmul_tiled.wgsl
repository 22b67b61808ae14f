// This kernel is a matmul for many tokens. A workgroup loads a tile of weights and a tile of inputs into workgroup
// memory, and each thread keeps the sums of one panel and several tokens in registers.
//
// With `uses_f16`, the tiles and their products are in f16. Sixteen products are then added in f16, and the rest in f32.

const TILE_PANELS = {{ tile.rows // 8 }}u;
const TILE_TOKENS = {{ tile.tokens }}u;
const THREADS_PER_PANEL = THREADS / TILE_PANELS;
// This is the number of `vec4`s that the tile has of each token's input.
const TILE_VEC4S = 2u * TILE_CHUNKS;
{% set tokens_per_thread = tile.tokens * tile.rows // 8 // threads %}

alias Element = vec4<{{ "f16" if uses_f16 else "f32" }}>;

// An element is four rows of one column, so the inner loop is plain FMAs.
var<workgroup> weight_tile: array<Element, 8u * TILE_CHUNKS * 2u * TILE_PANELS>;
var<workgroup> input_tile: array<Element, TILE_VEC4S * TILE_TOKENS>;

// The banks of workgroup memory serve 128 bytes at a time. Neighbouring threads write to different lines of a tile, so
// each line has its elements in another order, which gives each of those threads a bank of its own.
const SWIZZLE_STEP = {{ 2 if uses_f16 else 1 }}u;

fn weight_index(column: u32, half: u32, panel: u32) -> u32 {
    return (2u * column + half) * TILE_PANELS + (panel ^ (SWIZZLE_STEP * (column / 8u + TILE_CHUNKS * half)));
}

fn input_index(vec4_index: u32, token: u32) -> u32 {
    return vec4_index * TILE_TOKENS + (token ^ (SWIZZLE_STEP * vec4_index));
}

// Loads one chunk of half a panel into the tile. `item` numbers these by [panel, half, chunk].
fn fill_weight_tile(tile: RowTile, first_panel: u32, first_chunk: u32, item: u32) {
    let chunk = item % TILE_CHUNKS;
    let half = item / TILE_CHUNKS % 2u;
    let panel = item / TILE_CHUNKS / 2u;
    let weights_panel = tile.weights_start + min(first_panel + panel, PANELS - 1u);
    let w = load_half_chunk(weights_panel, half, min(first_chunk + chunk, CHUNKS - 1u));
    let low = transpose(w.low);
    let high = transpose(w.high);
{% for k in range(8) %}
    weight_tile[weight_index(8u * chunk + {{ k }}u, half, panel)] =
        Element({{ "low" if k < 4 else "high" }}[{{ k % 4 }}] * w.scales);
{% endfor %}
}

// Loads one `vec4` of a token's input into the tile. `item` numbers these by [token, vec4].
//
// Past the end of a row the inputs are zero, so the weights there only have to be finite.
fn fill_input_tile(tile: RowTile, first_chunk: u32, item: u32) {
    let vec4_index = item % TILE_VEC4S;
    let token = item / TILE_VEC4S;
    var x = vec4(0.0);
    if tile.first_row + token < tile.end_row && 2u * first_chunk + vec4_index < 2u * CHUNKS {
        x = load_input((tile.first_row + token) * INPUT_STRIDE + 2u * first_chunk + vec4_index);
    }
    input_tile[input_index(vec4_index, token)] = Element(x);
}

{{ begin_main() }}
    let panel = thread % TILE_PANELS;
    // The threads of one panel take the tile's tokens in turn.
    let thread_in_panel = thread / TILE_PANELS;
    let first_panel = workgroup_id.x * TILE_PANELS;
    let tile = read_row_tile(workgroup_id.y, TILE_TOKENS);
    if tile.first_row >= tile.end_row {
        return;
    }
    init_weight_decoding(thread);
{% for t in range(tokens_per_thread) %}
    let token{{ t }} = {{ t }}u * THREADS_PER_PANEL + thread_in_panel;
    var sum{{ t }}_0 = vec4(0.0);
    var sum{{ t }}_1 = vec4(0.0);
{% endfor %}

    let chunks = claim_chunks(workgroup_id.z, workgroup_count.z);
    for (var chunk = chunks.x; chunk < chunks.y; chunk += TILE_CHUNKS) {
{% for first_item in range(0, tile.rows // 4 * tile_chunks, threads) %}
        if thread + {{ first_item }}u < 2u * TILE_PANELS * TILE_CHUNKS {
            fill_weight_tile(tile, first_panel, chunk, thread + {{ first_item }}u);
        }
{% endfor %}
{% for first_item in range(0, 2 * tile_chunks * tile.tokens, threads) %}
        fill_input_tile(tile, chunk, thread + {{ first_item }}u);
{% endfor %}
        workgroupBarrier();

{% set vec4s_per_round = 4 if uses_f16 else 1 %}
        for (var first_vec4 = 0u; first_vec4 < TILE_VEC4S; first_vec4 += {{ vec4s_per_round }}u) {
{% for t in range(tokens_per_thread) %}
{% for h in range(2) %}
            var part{{ t }}_{{ h }} = {{ "Element()" if uses_f16 else "sum" ~ t ~ "_" ~ h }};
{% endfor %}
{% endfor %}
{% for v in range(vec4s_per_round) %}
            {
                let vec4_index = first_vec4 + {{ v }}u;
{% for t in range(tokens_per_thread) %}
                let x{{ t }} = input_tile[input_index(vec4_index, token{{ t }})];
{% endfor %}
{% for k in range(4) %}
{% for h in range(2) %}
                let w{{ k }}_{{ h }} = weight_tile[weight_index(4u * vec4_index + {{ k }}u, {{ h }}u, panel)];
{% for t in range(tokens_per_thread) %}
                part{{ t }}_{{ h }} = fma(w{{ k }}_{{ h }}, Element(x{{ t }}[{{ k }}]), part{{ t }}_{{ h }});
{% endfor %}
{% endfor %}
{% endfor %}
            }
{% endfor %}
{% for t in range(tokens_per_thread) %}
{% for h in range(2) %}
            sum{{ t }}_{{ h }} {{ "+=" if uses_f16 else "=" }} vec4<f32>(part{{ t }}_{{ h }});
{% endfor %}
{% endfor %}
        }
        workgroupBarrier();
    }

{% for t in range(tokens_per_thread) %}
    store_panel(tile, tile.first_row + token{{ t }}, first_panel + panel, sum{{ t }}_0, sum{{ t }}_1);
{% endfor %}
}
