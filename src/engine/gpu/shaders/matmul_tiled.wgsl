// This kernel is the matmul for many tokens. A workgroup loads a tile of weights and a tile of inputs into workgroup
// memory as f32, and each thread keeps the sums of one panel and several tokens in registers.

const TILE_PANELS = {{ tile_panels }}u;
const THREADS_PER_PANEL = {{ threads_per_panel }}u;
const TOKENS_PER_THREAD = {{ tokens_per_thread }}u;
const TILE_TOKENS = THREADS_PER_PANEL * TOKENS_PER_THREAD;
const TILE_CHUNKS = {{ tile_chunks }}u;
// This is the number of `vec4`s that the tile has of each token's input.
const TILE_VEC4S = 2u * TILE_CHUNKS;

// The layout is [column, half, panel]. An element is four rows of one column, so the inner loop is plain FMAs.
var<workgroup> weight_tile: array<vec4<f32>, 8u * TILE_CHUNKS * 2u * TILE_PANELS>;
// The layout is [vec4 of the input, token].
var<workgroup> input_tile: array<vec4<f32>, TILE_VEC4S * TILE_TOKENS>;

// Loads one chunk of half a panel into the tile. `item` numbers these by [panel, half, chunk].
fn fill_weight_tile(tile: RowTile, first_panel: u32, first_chunk: u32, item: u32) {
    let chunk = item % TILE_CHUNKS;
    let half = item / TILE_CHUNKS % 2u;
    let panel = item / TILE_CHUNKS / 2u;
    let weights_panel = tile.weights_start + min(first_panel + panel, PANELS - 1u);
    let w = load_half_chunk(weights_panel, half, min(first_chunk + chunk, CHUNKS - 1u));
{% for k in range(8) %}
    weight_tile[((8u * chunk + {{ k }}u) * 2u + half) * TILE_PANELS + panel] =
        vec4({% for r in range(4) %}w.{{ "low" if k < 4 else "high" }}[{{ r }}][{{ k % 4 }}], {% endfor %}) * w.scales;
{% endfor %}
}

// Loads one `vec4` of a token's input into the tile. `item` numbers these by [token, vec4].
//
// Past the end of a row the inputs are zero, so the weights there only have to be finite.
fn fill_input_tile(tile: RowTile, first_chunk: u32, item: u32) {
    let column = item % TILE_VEC4S;
    let token = item / TILE_VEC4S;
    var x = vec4(0.0);
    if tile.first_row + token < tile.end_row && 2u * first_chunk + column < 2u * CHUNKS {
        x = load_input((tile.first_row + token) * INPUT_STRIDE + 2u * first_chunk + column);
    }
    input_tile[column * TILE_TOKENS + token] = x;
}

{{ begin_main() }}
    let panel = thread % TILE_PANELS;
    // The threads of one panel take the tile's tokens in turn.
    let thread_in_panel = thread / TILE_PANELS;
    let first_panel = workgroup_id.x * TILE_PANELS;
    let tile = read_row_tile(workgroup_id.y, TILE_TOKENS);
    let first_token = tile.first_row;
    if first_token >= tile.end_row {
        return;
    }
    init_weight_decoding(thread);
{% for t in range(tokens_per_thread) %}
    var sum{{ t }}_0 = vec4(0.0);
    var sum{{ t }}_1 = vec4(0.0);
{% endfor %}

    for (var chunk = 0u; chunk < CHUNKS; chunk += TILE_CHUNKS) {
{% for first_item in range(0, 2 * tile_panels * tile_chunks, threads) %}
        if thread + {{ first_item }}u < 2u * TILE_PANELS * TILE_CHUNKS {
            fill_weight_tile(tile, first_panel, chunk, thread + {{ first_item }}u);
        }
{% endfor %}
{% for first_item in range(0, 2 * tile_chunks * threads_per_panel * tokens_per_thread, threads) %}
        if thread + {{ first_item }}u < TILE_VEC4S * TILE_TOKENS {
            fill_input_tile(tile, chunk, thread + {{ first_item }}u);
        }
{% endfor %}
        workgroupBarrier();

        for (var column = 0u; column < TILE_VEC4S; column++) {
{% for t in range(tokens_per_thread) %}
            let x{{ t }} = input_tile[(column * TOKENS_PER_THREAD + {{ t }}u) * THREADS_PER_PANEL + thread_in_panel];
{% endfor %}
{% for k in range(4) %}
{% for h in range(2) %}
            let w{{ k }}_{{ h }} = weight_tile[(8u * column + {{ 2 * k + h }}u) * TILE_PANELS + panel];
{% for t in range(tokens_per_thread) %}
            sum{{ t }}_{{ h }} = fma(w{{ k }}_{{ h }}, vec4(x{{ t }}[{{ k }}]), sum{{ t }}_{{ h }});
{% endfor %}
{% endfor %}
{% endfor %}
        }
        workgroupBarrier();
    }

{% for t in range(tokens_per_thread) %}
    let token{{ t }} = first_token + {{ t }}u * THREADS_PER_PANEL + thread_in_panel;
    store_panel(tile, token{{ t }}, first_panel + panel, sum{{ t }}_0, sum{{ t }}_1);
{% endfor %}
}
