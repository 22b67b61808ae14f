// This kernel converts the input of a matmul whose arithmetic is narrower than f32, with a workgroup for each row.
// Magnitudes are compared as bits, so that a value that is not finite stays so.

fn largest_magnitude_bits(x: vec4<f32>) -> u32 {
    let bits = bitcast<vec4<u32>>(x) & vec4(0x7fffffffu);
    return max(max(bits.x, bits.y), max(bits.z, bits.w));
}

{% if conversion == "scaled_f16" %}
var<workgroup> row_magnitude_bits: atomic<u32>;

// A power of two brings the row's largest value between 32 and 64, so that neither it nor its products overflow.
const TARGET_EXPONENT = 5u;
const EXPONENT_BIAS = 127u;
const MANTISSA_BITS = 23u;

fn convert_row(row: u32, thread: u32) {
    if thread == 0u {
        atomicStore(&row_magnitude_bits, 0u);
    }
    workgroupBarrier();
    var magnitude_bits = 0u;
    for (var column = thread; column < INPUT_STRIDE; column += THREADS) {
        magnitude_bits = max(magnitude_bits, largest_magnitude_bits(load_input(row * INPUT_STRIDE + column)));
    }
    atomicMax(&row_magnitude_bits, magnitude_bits);
    workgroupBarrier();

    let largest_exponent = clamp(atomicLoad(&row_magnitude_bits) >> MANTISSA_BITS, TARGET_EXPONENT + 1u, 253u);
    let scale_exponent = largest_exponent - TARGET_EXPONENT;
    let inverse_scale = bitcast<f32>((2u * EXPONENT_BIAS - scale_exponent) << MANTISSA_BITS);
    for (var column = thread; column < INPUT_STRIDE; column += THREADS) {
        store_output(row * OUTPUT_STRIDE + column, load_input(row * INPUT_STRIDE + column) * inverse_scale);
    }
    if thread == 0u {
        input_scales[row] = bitcast<f32>(scale_exponent << MANTISSA_BITS);
    }
}
{% else %}
// A run of 32 values shares a scale. A row has the first 16 codes of every run, then the second 16, and then each
// run's scale with the sums of its rounded values.
const RUNS = OUTPUT_STRIDE / 3u;

fn convert_row(row: u32, thread: u32) {
    for (var run = thread; run < RUNS; run += THREADS) {
        var magnitude_bits = 0u;
{% for i in range(8) %}
        let x{{ i }} = load_input(row * INPUT_STRIDE + 8u * run + {{ i }}u);
        magnitude_bits = max(magnitude_bits, largest_magnitude_bits(x{{ i }}));
{% endfor %}
        let scale = bitcast<f32>(magnitude_bits) / 127.0;
        let inverse_scale = 1.0 / max(scale, 1e-30);
{% for i in range(8) %}
        let codes{{ i }} = round(x{{ i }} * inverse_scale);
        let word{{ i }} = pack4xI8(vec4<i32>(codes{{ i }}));
{% endfor %}
        let first_sum = dot(codes0 + codes1 + codes2 + codes3, vec4(scale));
        let second_sum = dot(codes4 + codes5 + codes6 + codes7, vec4(scale));
        let start = row * OUTPUT_STRIDE + run;
        output[start] = vec4(word0, word1, word2, word3);
        output[start + RUNS] = vec4(word4, word5, word6, word7);
        output[start + 2u * RUNS] = bitcast<vec4<u32>>(vec4(scale, first_sum, second_sum, first_sum + second_sum));
    }
}
{% endif %}

{{ begin_main() }}
    // In a matmul of experts, a token has several rows.
    if workgroup_id.y < step_data.{{ rows }} {
        convert_row(workgroup_id.y * workgroup_count.x + workgroup_id.x, thread);
    }
}
