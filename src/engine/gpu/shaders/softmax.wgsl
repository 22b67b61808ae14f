// The attention kernels share this code, which merges online softmaxes that were taken over different keys.

// This score stands in for minus infinity, which WGSL does not guarantee.
const MASKED_SCORE = -1e30;

// An online softmax over some of the keys, with one `vec4` of its weighted values.
struct PartialSoftmax {
    max_score: f32,
    weight_sum: f32,
    weighted_values: vec4<f32>,
}

fn merge_softmax(left: PartialSoftmax, right: PartialSoftmax) -> PartialSoftmax {
    let max_score = max(left.max_score, right.max_score);
    let left_scale = exp(left.max_score - max_score);
    let right_scale = exp(right.max_score - max_score);
    let weight_sum = left.weight_sum * left_scale + right.weight_sum * right_scale;
    let weighted_values = left.weighted_values * left_scale + right.weighted_values * right_scale;
    return PartialSoftmax(max_score, weight_sum, weighted_values);
}
