// This kernel is a matmul for many tokens on a GPU's matrix units. A workgroup decodes a tile of weights and a tile of
// inputs into workgroup memory as f16. Each of four subgroups multiplies its part of them, and keeps its sums in f32.
//
// A *fragment* is a square that one instruction takes. The sums have a row for each token.

{% set token_groups = 2 if tile.tokens > matrix_size else 1 %}
{% set token_fragments = tile.tokens // token_groups // matrix_size %}
{% set row_fragments = tile.rows * token_groups // 4 // matrix_size %}
const SIZE = {{ matrix_size }}u;
const SUBGROUPS = 4u;
const TILE_ROWS = {{ tile.rows }}u;
const TILE_TOKENS = {{ tile.tokens }}u;
// A line of a tile is one chunk longer than its contents, so that its neighbours start in other banks of the memory.
const LINE = 8u * TILE_CHUNKS + 8u;

{% set square = "coop_mat" ~ matrix_size ~ "x" ~ matrix_size %}
alias InputFragment = {{ square }}<f16, A>;
alias WeightFragment = {{ square }}<f16, B>;
alias SumFragment = {{ square }}<f32, C>;

var<workgroup> weight_tile: array<f16, TILE_ROWS * LINE>;
var<workgroup> input_tile: array<f16, TILE_TOKENS * LINE>;
// Each subgroup hands its sums to the epilogue through this array, one fragment at a time.
var<workgroup> results: array<f32, SUBGROUPS * SIZE * SIZE>;

{% macro write_chunk(array, start, low, high) %}
{% for k in range(8) %}
    {{ array }}[{{ start }} + {{ k }}u] = f16({{ low if k < 4 else high }}[{{ k % 4 }}]);
{% endfor %}
{% endmacro %}

// Loads one chunk of half a panel into the tile. `item` numbers these by [panel, half, chunk].
fn fill_weight_tile(tile: RowTile, first_panel: u32, first_chunk: u32, item: u32) {
    let chunk = item % TILE_CHUNKS;
    let half_panel = item / TILE_CHUNKS;
    let weights_panel = tile.weights_start + min(first_panel + half_panel / 2u, PANELS - 1u);
    let w = load_half_chunk(weights_panel, half_panel % 2u, min(first_chunk + chunk, CHUNKS - 1u));
{% for r in range(4) %}
    let start{{ r }} = (4u * half_panel + {{ r }}u) * LINE + 8u * chunk;
    let low{{ r }} = w.low[{{ r }}] * w.scales[{{ r }}];
    let high{{ r }} = w.high[{{ r }}] * w.scales[{{ r }}];
{{ write_chunk("weight_tile", "start" ~ r, "low" ~ r, "high" ~ r) }}
{% endfor %}
}

// Loads one chunk of a token's input into the tile. Past the end of a row the inputs are zero.
fn fill_input_tile(tile: RowTile, first_chunk: u32, item: u32) {
    let chunk = item % TILE_CHUNKS;
    // Neighbouring threads take tokens that lie four apart, and so use different banks.
    let turn = item / TILE_CHUNKS;
    let token = turn / 8u * 8u + turn % 2u * 4u + turn % 8u / 2u;
    var low = vec4(0.0);
    var high = vec4(0.0);
    if tile.first_row + token < tile.end_row && first_chunk + chunk < CHUNKS {
        let index = (tile.first_row + token) * INPUT_STRIDE + 2u * (first_chunk + chunk);
        low = load_input(index);
        high = load_input(index + 1u);
    }
    let start = token * LINE + 8u * chunk;
{{ write_chunk("input_tile", "start", "low", "high") }}
}

// Returns the first token and the first row of a subgroup's part of the tile.
fn corner_of(subgroup: u32) -> vec2<u32> {
    let place = vec2(subgroup % {{ token_groups }}u, subgroup / {{ token_groups }}u);
    return place * vec2({{ token_fragments }}u, {{ row_fragments }}u) * SIZE;
}

fn load_results(start: u32) -> vec4<f32> {
    return vec4(results[start], results[start + 1u], results[start + 2u], results[start + 3u]);
}

// Stores the fragments in `results`, which lie at `offset` from their subgroups' corners. A thread takes one panel.
fn store_results(tile: RowTile, first_panel: u32, offset: vec2<u32>, thread: u32) {
    workgroupBarrier();
    for (var start = 8u * thread; start < SUBGROUPS * SIZE * SIZE; start += 8u * THREADS) {
        let place = corner_of(start / (SIZE * SIZE)) + offset + vec2(start / SIZE % SIZE, start % SIZE);
        let panel = first_panel + place.y / 8u;
        store_panel(tile, tile.first_row + place.x, panel, load_results(start), load_results(start + 4u));
    }
    workgroupBarrier();
}

{{ begin_main(reduces=true) }}
    // If the driver makes more than four subgroups, the others repeat their work.
    let own_subgroup = subgroup.index % SUBGROUPS;
    let corner = corner_of(own_subgroup);
    let first_panel = workgroup_id.x * TILE_ROWS / 8u;
    let tile = read_row_tile(workgroup_id.y, TILE_TOKENS);
    init_weight_decoding(thread);
{% for t in range(token_fragments) %}
{% for r in range(row_fragments) %}
    var sum{{ t }}_{{ r }} = SumFragment();
{% endfor %}
{% endfor %}

    // A workgroup without rows takes no chunks, as naga allows no early return before a matrix operation.
    let chunks = claim_chunks(workgroup_id.z, workgroup_count.z) * u32(tile.first_row < tile.end_row);
    for (var chunk = chunks.x; chunk < chunks.y; chunk += TILE_CHUNKS) {
{% for first_item in range(0, tile.rows // 4 * tile_chunks, threads) %}
        if thread + {{ first_item }}u < TILE_ROWS / 4u * TILE_CHUNKS {
            fill_weight_tile(tile, first_panel, chunk, thread + {{ first_item }}u);
        }
{% endfor %}
{% for first_item in range(0, tile.tokens * tile_chunks, threads) %}
        if thread + {{ first_item }}u < TILE_TOKENS * TILE_CHUNKS {
            fill_input_tile(tile, chunk, thread + {{ first_item }}u);
        }
{% endfor %}
        workgroupBarrier();

        for (var column = 0u; column < 8u * TILE_CHUNKS; column += SIZE) {
{% for r in range(row_fragments) %}
            let w{{ r }} = coopLoad<WeightFragment>(&weight_tile[(corner.y + {{ r }}u * SIZE) * LINE + column], LINE);
{% endfor %}
{% for t in range(token_fragments) %}
            let x{{ t }} = coopLoadT<InputFragment>(&input_tile[(corner.x + {{ t }}u * SIZE) * LINE + column], LINE);
{% for r in range(row_fragments) %}
            sum{{ t }}_{{ r }} = coopMultiplyAdd(x{{ t }}, w{{ r }}, sum{{ t }}_{{ r }});
{% endfor %}
{% endfor %}
        }
        workgroupBarrier();
    }

{% for t in range(token_fragments) %}
{% for r in range(row_fragments) %}
    coopStoreT(sum{{ t }}_{{ r }}, &results[own_subgroup * SIZE * SIZE], SIZE);
    store_results(tile, first_panel, vec2({{ t }}u, {{ r }}u) * SIZE, thread);
{% endfor %}
{% endfor %}
}
