// This kernel is a matmul of quantized weights for a few tokens, with packed dot products of 8-bit integers.
//
// `convert_input.wgsl` has rounded the inputs. A workgroup's threads take turns at the runs of one panel, and a *run*
// is four chunks.

const RUNS = CHUNKS / 4u;
{% set groups_per_run = 2 if blocks and blocks.layout.group_size == 16 else 1 %}
{{ workgroup_sums(2 * tokens) }}

{% if not blocks %}
fn load_signed_codes(panel: u32, half: u32, chunk: u32) -> Codes {
    let upper_rows = load_line(panel, 2u * half, chunk);
    let lower_rows = load_line(panel, 2u * half + 1u, chunk);
    return Codes(vec4(upper_rows.xz, lower_rows.xz), vec4(upper_rows.yw, lower_rows.yw));
}

fn load_signed_factors(panel: u32, half: u32, chunk: u32) -> Factors {
    return Factors(load_block_scales(panel, half, chunk), vec4(0.0));
}
{% else %}
// A code of eight bits fits a signed byte once this is subtracted from it.
const CODE_SHIFT = {{ 128 if blocks.layout.code_bits == 8 else 0 }}u;

fn load_signed_codes(panel: u32, half: u32, chunk: u32) -> Codes {
    let codes = load_codes(panel, half, chunk);
    let flipped_bits = vec4(CODE_SHIFT * 0x01010101u);
    return Codes(codes.first ^ flipped_bits, codes.second ^ flipped_bits);
}

fn load_signed_factors(panel: u32, half: u32, chunk: u32) -> Factors {
    let factors = load_factors(panel, half, chunk);
    return Factors(factors.scales, factors.offsets + f32(CODE_SHIFT) * factors.scales);
}
{% endif %}

// Multiplies a chunk of each of four rows by eight inputs.
fn dot_chunk(codes: Codes, inputs: vec2<u32>) -> vec4<i32> {
    return vec4(
{% for r in range(4) %}
        dot4I8Packed(codes.first[{{ r }}], inputs.x) + dot4I8Packed(codes.second[{{ r }}], inputs.y),
{% endfor %}
    );
}

{{ begin_main(reduces=true) }}
    let panel = workgroup_id.x;
    let tile = read_row_tile(workgroup_id.y, {{ tokens }}u);
    if tile.first_row >= tile.end_row {
        return;
    }
    let weights_panel = tile.weights_start + panel;
    // A token past the end reads the last one again, and `store_panel` drops its results.
{% for t in range(tokens) %}
    let input_start{{ t }} = min(tile.first_row + {{ t }}u, tile.end_row - 1u) * INPUT_STRIDE;
    var sum{{ t }}_0 = vec4(0.0);
    var sum{{ t }}_1 = vec4(0.0);
{% endfor %}

    for (var run = thread; run < RUNS; run += THREADS) {
{% for h in range(2) %}
{% for c in range(4) %}
        let codes{{ h }}_{{ c }} = load_signed_codes(weights_panel, {{ h }}u, 4u * run + {{ c }}u);
{% endfor %}
{% for g in range(groups_per_run) %}
        let factors{{ h }}_{{ g }} = load_signed_factors(weights_panel, {{ h }}u, 4u * run + {{ 2 * g }}u);
{% endfor %}
{% endfor %}
{% for t in range(tokens) %}
        {
            let x0 = load_input_words(input_start{{ t }} + run);
            let x1 = load_input_words(input_start{{ t }} + RUNS + run);
            // These are the scale of the inputs, and the sums of their first half, their second half and both.
            let x = bitcast<vec4<f32>>(load_input_words(input_start{{ t }} + 2u * RUNS + run));
{% for h in range(2) %}
{% for g in range(2) %}
            let dots{{ h }}_{{ g }} =
                dot_chunk(codes{{ h }}_{{ 2 * g }}, x{{ g }}.xy) + dot_chunk(codes{{ h }}_{{ 2 * g + 1 }}, x{{ g }}.zw);
{% endfor %}
{% for g in range(groups_per_run) %}
{% set dots = "dots" ~ h ~ "_" ~ g ~ (" + dots" ~ h ~ "_1" if groups_per_run == 1 else "") %}
{% set input_sum = "x[3]" if groups_per_run == 1 else "x[" ~ (g + 1) ~ "]" %}
            sum{{ t }}_{{ h }} += factors{{ h }}_{{ g }}.scales * (x[0] * vec4<f32>({{ dots }}));
            sum{{ t }}_{{ h }} += factors{{ h }}_{{ g }}.offsets * {{ input_sum }};
{% endfor %}
{% endfor %}
        }
{% endfor %}
    }

{% for t in range(tokens) %}
    add_to_sum({{ 2 * t }}u, sum{{ t }}_0, subgroup);
    add_to_sum({{ 2 * t + 1 }}u, sum{{ t }}_1, subgroup);
{% endfor %}
    reduce_sums(subgroup);
    if thread < {{ tokens }}u {
        let sum0 = read_sum(2u * thread, subgroup);
        let sum1 = read_sum(2u * thread + 1u, subgroup);
        store_panel(tile, tile.first_row + thread, panel, sum0, sum1);
    }
}
