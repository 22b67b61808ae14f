// This kernel computes causal attention with an online softmax. It has a workgroup for each token and query head.
//
// The keys are taken in blocks that have one key for each thread. First each thread scores its key. Then the threads
// form teams, with one thread for each `vec4` of the head, and each team adds its part of the block to an online
// softmax of its own. The teams are merged once, at the end.
//
// A few tokens cannot fill a GPU. With `is_split`, several workgroups take turns at the blocks of one token and head,
// and leave the state of their softmax for `attention_merge.wgsl`.

{% set head_vec4s = heads.size // 4 %}
const HEAD_VEC4S = {{ head_vec4s }}u;
const KV_VEC4S = {{ heads.kv }}u * HEAD_VEC4S;
const TEAMS = {{ teams }}u;
const PAGE_SIZE = {{ page_size }}u;

var<workgroup> query: array<vec4<f32>, HEAD_VEC4S>;
var<workgroup> scores: array<f32, THREADS>;
// Each entry is the index in the cache at which a key of the block starts. Its value starts at the same index.
var<workgroup> cache_indices: array<u32, THREADS>;
var<workgroup> team_weighted_values: array<vec4<f32>, THREADS>;
// Each entry is a team's (largest score, sum of weights).
var<workgroup> team_softmax: array<vec2<f32>, TEAMS>;

{{ begin_main() }}
    let token = workgroup_id.y;
    if token >= step_data.tokens {
        return;
    }
    let head = workgroup_id.x;
    let split = workgroup_id.z;
    let last_position = position_of(token);
    let page_table = page_table_offset_of(token);
    let kv_head = head / {{ heads.query // heads.kv }}u;
    let team = thread / HEAD_VEC4S;
    let column = thread % HEAD_VEC4S;
    if team == 0u {
        let score_scale = inverseSqrt({{ heads.size }}.0);
        query[column] = load_queries(token * QUERIES_STRIDE + head * HEAD_VEC4S + column) * score_scale;
    }
    workgroupBarrier();

    var max_score = MASKED_SCORE;
    var weight_sum = 0.0;
    var weighted_values = vec4(0.0);
{% if window %}
    let first_position = last_position - min(last_position, {{ window - 1 }}u);
{% else %}
    let first_position = 0u;
{% endif %}
    let block_step = THREADS{{ " * step_data.kv_splits" if is_split }};
    for (var block_start = first_position + split * THREADS; block_start <= last_position; block_start += block_step) {
        // A thread past the end reads the last key again, and never what another request left behind.
        let position = min(block_start + thread, last_position);
        let cache_slot = step_data.words[page_table + position / PAGE_SIZE] * PAGE_SIZE + position % PAGE_SIZE;
        let cache_index = cache_slot * KV_VEC4S + kv_head * HEAD_VEC4S;
        var products = vec4(0.0);
{% for i in range(head_vec4s) %}
        products = fma(query[{{ i }}], load_keys(cache_index + {{ i }}u), products);
{% endfor %}
        scores[thread] = select(MASKED_SCORE, dot(products, vec4(1.0)), block_start + thread <= last_position);
        cache_indices[thread] = cache_index;
        workgroupBarrier();

        // In this branch the team's first key is not masked, so `new_max` is a real score and masked keys weigh zero.
        let team_start = team * HEAD_VEC4S;
        if block_start + team_start <= last_position {
            var new_max = max_score;
{% for k in range(head_vec4s) %}
            let score{{ k }} = scores[team_start + {{ k }}u];
            new_max = max(new_max, score{{ k }});
{% endfor %}
            let rescale = exp(max_score - new_max);
            max_score = new_max;
            weight_sum *= rescale;
            weighted_values *= rescale;
{% for k in range(head_vec4s) %}
            let weight{{ k }} = exp(score{{ k }} - max_score);
            let value{{ k }} = load_values(cache_indices[team_start + {{ k }}u] + column);
            weight_sum += weight{{ k }};
            weighted_values = fma(vec4(weight{{ k }}), value{{ k }}, weighted_values);
{% endfor %}
        }
        workgroupBarrier();
    }

    team_weighted_values[thread] = weighted_values;
    if column == 0u {
        team_softmax[team] = vec2(max_score, weight_sum);
    }
    workgroupBarrier();

    // The first team merges the others into its own softmax, and writes the result.
    if team == 0u {
        var merged = PartialSoftmax(max_score, weight_sum, weighted_values);
        for (var other = 1u; other < TEAMS; other++) {
            let other_softmax = team_softmax[other];
            let other_values = team_weighted_values[other * HEAD_VEC4S + column];
            merged = merge_softmax(merged, PartialSoftmax(other_softmax.x, other_softmax.y, other_values));
        }
{% if is_split %}
        let result_start = ((token * {{ heads.query }}u + head) * step_data.kv_splits + split) * (HEAD_VEC4S + 1u);
        output[result_start + column] = merged.weighted_values;
        if column == 0u {
            output[result_start + HEAD_VEC4S] = vec4(merged.max_score, merged.weight_sum, 0.0, 0.0);
        }
{% else %}
        store_output(token * OUTPUT_STRIDE + head * HEAD_VEC4S + column, merged.weighted_values / merged.weight_sum);
{% endif %}
    }
}
