// This kernel selects the k largest logits of each sampled row, in two passes. In the first, each workgroup takes a
// slice of the vocabulary. In the second, one workgroup merges the results of the slices.
//
// A candidate is (sort key, inverted id). Sort keys order as the logits do, so the larger pair is the better
// candidate, and (0, 0) is no candidate. A result is (largest logit, sum of exp(logit - largest)) and then the k
// candidates. That sum is negative if a logit was not finite.

const VOCABULARY = {{ vocabulary }}u;
const SLICES = {{ slices }}u;
const SLICE_LENGTH = (VOCABULARY + SLICES - 1u) / SLICES;
const SIGN_BIT = 0x80000000u;
// These bits are all set in a float that is infinite or NaN.
const EXPONENT_BITS = 0x7f800000u;
// This is the largest logit of an empty slice.
const LOWEST_LOGIT = -3e38;
// The merge clamps exponents to this value, at which a slice no longer adds to the sum.
const MIN_EXPONENT = -100.0;

{{ workgroup_sums(1) }}
var<workgroup> subgroup_best: array<vec2<u32>, {{ max_subgroups }}>;

fn to_sort_key(logit_bits: u32) -> u32 { return select(logit_bits | SIGN_BIT, ~logit_bits, logit_bits >= SIGN_BIT); }
fn to_logit(key: u32) -> f32 { return bitcast<f32>(select(~key, key & ~SIGN_BIT, key >= SIGN_BIT)); }
fn is_better(a: vec2<u32>, b: vec2<u32>) -> bool { return a.x > b.x || (a.x == b.x && a.y > b.y); }

// Returns the best of this thread's candidates that are worse than `limit`.
fn thread_best_below(limit: vec2<u32>, row: u32, slice: u32, thread: u32) -> vec2<u32> {
    var best = vec2(0u);
{% if pass == "slices" %}
    let slice_end = min((slice + 1u) * SLICE_LENGTH, VOCABULARY);
    for (var id = slice * SLICE_LENGTH + thread; id < slice_end; id += THREADS) {
        let candidate = vec2(to_sort_key(bitcast<u32>(input[row * INPUT_STRIDE + id])), ~id);
        best = select(best, candidate, is_better(candidate, best) && is_better(limit, candidate));
    }
{% else %}
    let k = step_data.top_k;
    for (var index = thread; index < SLICES * k; index += THREADS) {
        let offset = 2u * ((row * SLICES + index / k) * (k + 1u) + 1u + index % k);
        let candidate = vec2(input[offset], input[offset + 1u]);
        best = select(best, candidate, is_better(candidate, best) && is_better(limit, candidate));
    }
{% endif %}
    return best;
}

// Returns the best of all the threads' candidates to every thread.
fn workgroup_best(candidate: vec2<u32>, subgroup: Subgroup) -> vec2<u32> {
{% if use_subgroups %}
    let best_key = subgroupMax(candidate.x);
    let best_inverted_id = subgroupMax(select(0u, candidate.y, candidate.x == best_key));
    if subgroup.lane == 0u {
        subgroup_best[subgroup.index] = vec2(best_key, best_inverted_id);
    }
    workgroupBarrier();
    var best = subgroup_best[0];
    for (var other = 1u; other < subgroup.count; other++) {
        best = select(best, subgroup_best[other], is_better(subgroup_best[other], best));
    }
{% else %}
    let index = subgroup.index;
    subgroup_best[index] = candidate;
    workgroupBarrier();
    for (var stride = THREADS / 2u; stride > 0u; stride /= 2u) {
        if index < stride && is_better(subgroup_best[index + stride], subgroup_best[index]) {
            subgroup_best[index] = subgroup_best[index + stride];
        }
        workgroupBarrier();
    }
    let best = subgroup_best[0];
{% endif %}
    workgroupBarrier();
    return best;
}

{{ begin_main(reduces=true) }}
    let row = workgroup_id.y;
    let slice = workgroup_id.x;
    if row >= step_data.sampled {
        return;
    }
    let k = step_data.top_k;
    let result_start = 2u * {{ "(row * SLICES + slice)" if pass == "slices" else "row" }} * (k + 1u);

    var thread_best = thread_best_below(vec2(0xffffffffu), row, slice, thread);
    var largest_logit = LOWEST_LOGIT;
    for (var rank = 0u; rank < k; rank++) {
        let best = workgroup_best(thread_best, subgroup);
        if rank == 0u && best.x != 0u {
            largest_logit = to_logit(best.x);
        }
        if thread == 0u {
            output[result_start + 2u * rank + 2u] = best.x;
            output[result_start + 2u * rank + 3u] = best.y;
        }
        // The thread that supplied this candidate looks for its next one.
        if all(thread_best == best) && best.x != 0u && rank + 1u < k {
            thread_best = thread_best_below(best, row, slice, thread);
        }
    }

    // The first component is the sum of the exponentials, and the second counts the terms that were not finite.
    var sums = vec4(0.0);
{% if pass == "slices" %}
    let slice_end = min((slice + 1u) * SLICE_LENGTH, VOCABULARY);
    for (var id = slice * SLICE_LENGTH + thread; id < slice_end; id += THREADS) {
        let logit = input[row * INPUT_STRIDE + id];
        let is_not_finite = (bitcast<u32>(logit) & EXPONENT_BITS) == EXPONENT_BITS;
        sums += vec4(exp(logit - largest_logit), f32(is_not_finite), 0.0, 0.0);
    }
{% else %}
    for (var other_slice = thread; other_slice < SLICES; other_slice += THREADS) {
        let offset = 2u * (row * SLICES + other_slice) * (k + 1u);
        let slice_largest = bitcast<f32>(input[offset]);
        let slice_sum = bitcast<f32>(input[offset + 1u]);
        let rescale = exp(max(slice_largest - largest_logit, MIN_EXPONENT));
        sums += vec4(slice_sum * rescale, f32(slice_sum < 0.0), 0.0, 0.0);
    }
{% endif %}
    add_to_sum(0u, sums, subgroup);
    reduce_sums(subgroup);
    if thread == 0u {
        let totals = read_sum(0u, subgroup);
        output[result_start] = bitcast<u32>(largest_logit);
        output[result_start + 1u] = bitcast<u32>(select(totals.x, -1.0, totals.y > 0.0));
    }
}
