// This kernel chooses a token's experts and computes their weights, with a workgroup for each token. An expert's rank
// is the number of experts that are better than it, and the lowest ranks are chosen.

const EXPERTS = {{ routing.experts }}u;
const PER_TOKEN = {{ routing.per_token }}u;

var<workgroup> keys: array<u32, EXPERTS>;
var<workgroup> chosen: array<u32, PER_TOKEN>;

// Maps floats to integers in the same order. NaN has a place in that order too, so the ranks are always distinct.
fn sort_key(logit: f32) -> u32 {
    let bits = bitcast<u32>(logit);
    return select(bits | 0x80000000u, ~bits, bits >= 0x80000000u);
}

{{ begin_main() }}
    let token = workgroup_id.y;
    if token >= step_data.tokens {
        return;
    }
    // The next kernel counts the tiles from zero.
    if token == 0u && thread == 0u {
        tiles[0] = 0u;
    }

    let start = token * LOGITS_STRIDE;
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        keys[expert] = sort_key(logits[start + expert]);
    }
    workgroupBarrier();

    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        let key = keys[expert];
        var rank = 0u;
        for (var other = 0u; other < EXPERTS; other++) {
            rank += u32(keys[other] > key || (keys[other] == key && other < expert));
        }
        if rank < PER_TOKEN {
            chosen[rank] = expert;
        }
    }
    workgroupBarrier();

    if thread < PER_TOKEN {
        let largest = logits[start + chosen[0]];
        var sum = 0.0;
{% if sums_all_experts %}
        for (var expert = 0u; expert < EXPERTS; expert++) {
            sum += exp(logits[start + expert] - largest);
        }
{% else %}
        for (var rank = 0u; rank < PER_TOKEN; rank++) {
            sum += exp(logits[start + chosen[rank]] - largest);
        }
{% endif %}
        chosen_experts[token * PER_TOKEN + thread] = chosen[thread];
        choice_weights[token * PER_TOKEN + thread] = exp(logits[start + chosen[thread]] - largest) / sum;
    }
}
