// This kernel computes RMS or layer normalization, with a workgroup for each row. The padding of a row is zero, and
// stays zero. The rows of `vectors` are the weight and, in a layer norm, the bias.

const WIDTH = {{ width }}u;
{{ workgroup_sums(1) }}

{{ begin_main(reduces=true) }}
    let row = workgroup_id.y;
    if row >= step_data.{{ rows }} {
        return;
    }
    let input_start = {{ "sampled_token(row)" if is_gathering else "row" }} * INPUT_STRIDE;

    var mean = 0.0;
{% if is_layer_norm %}
    var sum = vec4(0.0);
    for (var column = thread; column < INPUT_STRIDE; column += THREADS) {
        sum += load_input(input_start + column);
    }
    add_to_sum(0u, sum, subgroup);
    reduce_sums(subgroup);
    mean = dot(read_sum(0u, subgroup), vec4(1.0)) / f32(WIDTH);
    // Every thread must have read this sum before the next one overwrites it.
    workgroupBarrier();
{% endif %}

    var squares = vec4(0.0);
    for (var column = thread; column < INPUT_STRIDE; column += THREADS) {
        let is_within_width = 4u * column + vec4(0u, 1u, 2u, 3u) < vec4(WIDTH);
        let centered = select(vec4(0.0), load_input(input_start + column) - mean, is_within_width);
        squares = fma(centered, centered, squares);
    }
    add_to_sum(0u, squares, subgroup);
    reduce_sums(subgroup);
    let scale = inverseSqrt(dot(read_sum(0u, subgroup), vec4(1.0)) / f32(WIDTH) + {{ epsilon }});

    for (var column = thread; column < INPUT_STRIDE; column += THREADS) {
        let index = row * OUTPUT_STRIDE + column;
        var y = (load_input(input_start + column) - mean) * scale * vectors[column];
{% if is_layer_norm %}
        y += vectors[VECTORS_STRIDE + column];
{% endif %}
        store_output(index, y{{ " + load_output(index)" if adds_to_output }});
    }
}
