// This kernel is a matmul for a driver that runs on the CPU. Each thread has a panel of its own. It decodes a few
// chunks at a time and then loops over the tokens, so that any number of them costs one read of the weights.

const MAX_TOKENS = {{ tokens }}u;
const STEP_CHUNKS = {{ step_chunks }}u;

// The layout is [token, half, thread], and a thread uses only its own sums. An array in a thread's private memory would
// take older versions of llvmpipe ten times as long to compile.
{% if use_64_bit_loads %}
var<workgroup> sums: array<vec2<u64>, 2u * MAX_TOKENS * THREADS>;

fn load_sum(index: u32, thread: u32) -> vec4<f32> {
    let packed = sums[index * THREADS + thread];
    return bitcast<vec4<f32>>(vec4(u32(packed.x), u32(packed.x >> 32u), u32(packed.y), u32(packed.y >> 32u)));
}

fn store_sum(index: u32, thread: u32, sum: vec4<f32>) {
    let words = vec4<u64>(bitcast<vec4<u32>>(sum));
    sums[index * THREADS + thread] = words.xz | (words.yw << vec2(32u));
}
{% else %}
var<workgroup> sums: array<vec4<f32>, 2u * MAX_TOKENS * THREADS>;

fn load_sum(index: u32, thread: u32) -> vec4<f32> { return sums[index * THREADS + thread]; }
fn store_sum(index: u32, thread: u32, sum: vec4<f32>) { sums[index * THREADS + thread] = sum; }
{% endif %}

{{ begin_main() }}
    let panel = workgroup_id.x * THREADS + thread;
    let tile = read_row_tile(workgroup_id.y, MAX_TOKENS);
    if tile.first_row >= tile.end_row {
        return;
    }
    init_weight_decoding(thread);
    let token_count = min(tile.end_row - tile.first_row, MAX_TOKENS);
    let weights_panel = tile.weights_start + min(panel, PANELS - 1u);
    for (var index = 0u; index < 2u * token_count; index++) {
        store_sum(index, thread, vec4(0.0));
    }

    for (var first_chunk = 0u; first_chunk < CHUNKS; first_chunk += STEP_CHUNKS) {
{% for c in range(step_chunks) %}
        // A chunk past the end reads the last one again, and its weights count as zero.
        let chunk{{ c }} = min(first_chunk + {{ c }}u, CHUNKS - 1u);
        let is_real{{ c }} = {{ "1.0" if chunks % step_chunks == 0 else "f32(first_chunk + " ~ c ~ "u < CHUNKS)" }};
{% for h in range(2) %}
        let half{{ c }}_{{ h }} = load_half_chunk(weights_panel, {{ h }}u, chunk{{ c }});
        let scales{{ c }}_{{ h }} = half{{ c }}_{{ h }}.scales * is_real{{ c }};
        let low{{ c }}_{{ h }} = transpose(half{{ c }}_{{ h }}.low);
        let high{{ c }}_{{ h }} = transpose(half{{ c }}_{{ h }}.high);
{% for k in range(8) %}
        let w{{ c }}_{{ h }}_{{ k }} = {{ "low" if k < 4 else "high" }}{{ c }}_{{ h }}[{{ k % 4 }}] * scales{{ c }}_{{ h }};
{% endfor %}
{% endfor %}
{% endfor %}

        // Each token's sums are stored in the loop's next pass. If a store followed its sum directly, llvmpipe would
        // compute only two sums at a time, and each multiplication would wait for the one before it.
        var sum0 = vec4(0.0);
        var sum1 = vec4(0.0);
        for (var token = 0u; ; token++) {
            if token > 0u {
                store_sum(2u * token - 2u, thread, sum0);
                store_sum(2u * token - 1u, thread, sum1);
            }
            if token == token_count {
                break;
            }
            let input_start = (tile.first_row + token) * INPUT_STRIDE;
            sum0 = load_sum(2u * token, thread);
            sum1 = load_sum(2u * token + 1u, thread);
{% for c in range(step_chunks) %}
            let x{{ c }}_0 = load_input(input_start + 2u * chunk{{ c }});
            let x{{ c }}_1 = load_input(input_start + 2u * chunk{{ c }} + 1u);
{% for k in range(8) %}
{% for h in range(2) %}
            sum{{ h }} = fma(w{{ c }}_{{ h }}_{{ k }}, vec4(x{{ c }}_{{ k // 4 }}[{{ k % 4 }}]), sum{{ h }});
{% endfor %}
{% endfor %}
{% endfor %}
        }
    }

    for (var token = 0u; token < token_count; token++) {
        store_panel(tile, tile.first_row + token, panel, load_sum(2u * token, thread), load_sum(2u * token + 1u, thread));
    }
}
