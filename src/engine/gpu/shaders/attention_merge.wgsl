// This kernel merges the partial results of a split attention, with a thread for each `vec4` of the output. A partial
// result is a head's weighted values, and then one `vec4` that begins with (largest score, sum of weights).

const HEAD_VEC4S = {{ heads.size // 4 }}u;
// This score stands in for minus infinity, which WGSL does not guarantee.
const MASKED_SCORE = -1e30;

{{ begin_main() }}
    let token = workgroup_id.y;
    let column = workgroup_id.x * THREADS + thread;
    if token >= step_data.tokens || column >= {{ heads.query }}u * HEAD_VEC4S {
        return;
    }
    let head = column / HEAD_VEC4S;

    var max_score = MASKED_SCORE;
    var weight_sum = 0.0;
    var weighted_values = vec4(0.0);
    for (var split = 0u; split < step_data.kv_splits; split++) {
        let result_start = ((token * {{ heads.query }}u + head) * step_data.kv_splits + split) * (HEAD_VEC4S + 1u);
        let split_softmax = partial_results[result_start + HEAD_VEC4S];
        let split_values = partial_results[result_start + column % HEAD_VEC4S];
        let new_max = max(max_score, split_softmax.x);
        let rescale = exp(max_score - new_max);
        let split_rescale = exp(split_softmax.x - new_max);
        max_score = new_max;
        weight_sum = weight_sum * rescale + split_softmax.y * split_rescale;
        weighted_values = weighted_values * rescale + split_values * split_rescale;
    }
    store_output(token * OUTPUT_STRIDE + column, weighted_values / weight_sum);
}
