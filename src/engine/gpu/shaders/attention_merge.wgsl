// This kernel merges the partial results of a split attention, with a thread for each `vec4` of the output. A partial
// result is a head's weighted values, and then one `vec4` that begins with (largest score, sum of weights).

const HEAD_VEC4S = {{ heads.size // 4 }}u;

{{ begin_main() }}
    let token = workgroup_id.y;
    let column = workgroup_id.x * THREADS + thread;
    if token >= step_data.tokens || column >= {{ heads.query }}u * HEAD_VEC4S {
        return;
    }
    let head = column / HEAD_VEC4S;

    var merged = PartialSoftmax(MASKED_SCORE, 0.0, vec4(0.0));
    for (var split = 0u; split < step_data.kv_splits; split++) {
        let result_start = ((token * {{ heads.query }}u + head) * step_data.kv_splits + split) * (HEAD_VEC4S + 1u);
        let split_softmax = partial_results[result_start + HEAD_VEC4S];
        let split_values = partial_results[result_start + column % HEAD_VEC4S];
        merged = merge_softmax(merged, PartialSoftmax(split_softmax.x, split_softmax.y, split_values));
    }
    store_output(token * OUTPUT_STRIDE + column, merged.weighted_values / merged.weight_sum);
}
