// This kernel is a matmul for 1 to 8 tokens at a time. It reads each weight once, straight from memory, for all the tokens.
//
// Under split-K, a workgroup's threads take turns at the chunks of one panel, so that neighbouring threads read
// neighbouring memory. Otherwise each thread has a panel of its own.
//
// With `norm_epsilon`, the kernel also computes the RMS norm of its input. It applies the norm's weight to each input,
// and the norm's scale to each sum.

// Each token has a sum for each half of the panel. With a norm, it has a third for the squares of its input.
{% set sums_per_token = 3 if norm_epsilon else 2 %}
{{ workgroup_sums(sums_per_token * tokens) if is_split_k }}

{% if norm_epsilon %}
fn store_sums(tile: RowTile, token: u32, panel: u32, sum0: vec4<f32>, sum1: vec4<f32>, squares: vec4<f32>) {
    let scale = inverseSqrt(dot(squares, vec4(1.0)) / {{ input_width }}.0 + {{ norm_epsilon }});
    store_panel(tile, token, panel, sum0 * scale, sum1 * scale);
}
{% else %}
fn store_sums(tile: RowTile, token: u32, panel: u32, sum0: vec4<f32>, sum1: vec4<f32>) {
    store_panel(tile, token, panel, sum0, sum1);
}
{% endif %}

{{ begin_main(reduces=is_split_k) }}
{% if is_split_k %}
    let panel = workgroup_id.x;
    let first_chunk = thread;
    const CHUNK_STEP = THREADS;
{% else %}
    let panel = workgroup_id.x * THREADS + thread;
    let first_chunk = 0u;
    const CHUNK_STEP = 1u;
{% endif %}
    let tile = read_row_tile(workgroup_id.y, {{ tokens }}u);
    let first_token = tile.first_row;
    if first_token >= tile.end_row {
        return;
    }
    init_weight_decoding(thread);

    // A token or a panel past the end reads the last one again, and `store_panel` drops its results.
    let weights_panel = tile.weights_start + min(panel, PANELS - 1u);
{% for t in range(tokens) %}
    let row{{ t }} = min(first_token + {{ t }}u, tile.end_row - 1u);
    let input_start{{ t }} = {{ "sampled_token" if is_gathering }}(row{{ t }}) * INPUT_STRIDE;
{% for i in range(sums_per_token) %}
    var sum{{ t }}_{{ i }} = vec4(0.0);
{% endfor %}
{% endfor %}

    for (var chunk = first_chunk; chunk < CHUNKS; chunk += CHUNK_STEP) {
        let half0 = load_half_chunk(weights_panel, 0u, chunk);
        let half1 = load_half_chunk(weights_panel, 1u, chunk);
{% if norm_epsilon %}
        let norm_weight_low = load_norm_weight(2u * chunk);
        let norm_weight_high = load_norm_weight(2u * chunk + 1u);
{% endif %}
{% for t in range(tokens) %}
        var low{{ t }} = load_input(input_start{{ t }} + 2u * chunk);
        var high{{ t }} = load_input(input_start{{ t }} + 2u * chunk + 1u);
{% if norm_epsilon %}
        sum{{ t }}_2 += low{{ t }} * low{{ t }} + high{{ t }} * high{{ t }};
        low{{ t }} *= norm_weight_low;
        high{{ t }} *= norm_weight_high;
{% endif %}
{% for h in range(2) %}
        sum{{ t }}_{{ h }} += (low{{ t }} * half{{ h }}.low + high{{ t }} * half{{ h }}.high) * half{{ h }}.scales;
{% endfor %}
{% endfor %}
    }

{% if is_split_k %}
{% for t in range(tokens) %}
{% for i in range(sums_per_token) %}
    add_to_sum({{ sums_per_token * t + i }}u, sum{{ t }}_{{ i }}, subgroup);
{% endfor %}
{% endfor %}
    reduce_sums(subgroup);
    if thread < {{ tokens }}u {
        store_sums(
            tile,
            first_token + thread,
            panel,
{% for i in range(sums_per_token) %}
            read_sum({{ sums_per_token }}u * thread + {{ i }}u, subgroup),
{% endfor %}
        );
    }
{% else %}
{% for t in range(tokens) %}
    let token{{ t }} = first_token + {{ t }}u;
    store_sums(tile, token{{ t }}, panel, {% for i in range(sums_per_token) %}sum{{ t }}_{{ i }}, {% endfor %});
{% endfor %}
{% endif %}
}
