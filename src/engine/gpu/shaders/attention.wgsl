// This kernel computes causal attention with an online softmax.
//
// A workgroup takes several query heads that share a KV head, and in prefill a tile of a request's tokens. So it reads
// each key and each value once for all of those queries. A *quad* is four queries, whose scores share a `vec4`.
//
// The keys are taken in blocks that have one key for each thread. First each thread scores its key. Then the threads
// form teams, with one thread for each `vec4` of the head, and each team adds its part of the block to an online
// softmax of its own. The teams are merged once, at the end.
//
// A few tokens cannot fill a GPU. In a step with several `kv_splits`, so many workgroups take turns at the blocks, and
// leave the state of their softmax for `attention_merge.wgsl`.

{% set head_vec4s = heads.size // 4 %}
{% set query_count = tile_tokens * tile_heads %}
{% set quads = (query_count + 3) // 4 %}
const HEAD_VEC4S = {{ head_vec4s }}u;
const KV_VEC4S = {{ heads.kv }}u * HEAD_VEC4S;
const TEAMS = THREADS / HEAD_VEC4S;
const PAGE_SIZE = {{ page_size }}u;
const TILE_TOKENS = {{ tile_tokens }}u;
const TILE_HEADS = {{ tile_heads }}u;
const QUERIES = TILE_TOKENS * TILE_HEADS;
const QUADS = {{ quads }}u;
// A loop over the `vec4`s of a head, or over the keys of a team, takes this many at a time.
const UNROLL = {{ unroll }}u;
const WINDOW = {{ window or 4294967295 }}u;

// The queries are ordered by token, and then by head.
var<workgroup> tile_queries: array<vec4<f32>, QUERIES * HEAD_VEC4S>;
// This holds [quad, key] the scores and then their weights. At the end it holds [query of a quad, thread] the results.
var<workgroup> exchange: array<vec4<f32>, max(QUADS, 4u) * THREADS>;
// Each entry is the index in the cache at which a value of the block starts.
var<workgroup> value_starts: array<u32, THREADS>;
var<workgroup> team_max_scores: array<vec4<f32>, QUADS * TEAMS>;
var<workgroup> team_weight_sums: array<vec4<f32>, QUADS * TEAMS>;

// Returns one `vec4` of a query's softmax over all teams. The results of its quad must be in `exchange`.
fn merge_teams(query: u32, column: u32) -> PartialSoftmax {
    var merged = PartialSoftmax(MASKED_SCORE, 0.0, vec4(0.0));
    for (var team = 0u; team < TEAMS; team++) {
        let max_scores = team_max_scores[query / 4u * TEAMS + team];
        let weight_sums = team_weight_sums[query / 4u * TEAMS + team];
        let values = exchange[query % 4u * THREADS + team * HEAD_VEC4S + column];
        merged = merge_softmax(merged, PartialSoftmax(max_scores[query % 4u], weight_sums[query % 4u], values));
    }
    return merged;
}

// Stores one `vec4` of a query's result.
fn store_result(token: u32, head: u32, column: u32, split: u32, softmax: PartialSoftmax) {
{% if can_split %}
    if step_data.kv_splits > 1u {
        let start = ((token * {{ heads.query }}u + head) * step_data.kv_splits + split) * (HEAD_VEC4S + 1u);
        partial_results[start + column] = softmax.weighted_values;
        if column == 0u {
            partial_results[start + HEAD_VEC4S] = vec4(softmax.max_score, softmax.weight_sum, 0.0, 0.0);
        }
        return;
    }
{% endif %}
    store_output(token * OUTPUT_STRIDE + head * HEAD_VEC4S + column, softmax.weighted_values / softmax.weight_sum);
}

{{ begin_main() }}
    if workgroup_id.y >= step_data.{{ rows }} {
        return;
    }
    // The step lists its single tokens, and then the first token of each tile.
    let listed = workgroup_id.y{{ " + step_data.single_tokens" if rows == "query_tiles" }};
    let first_token = step_data.words[step_data.attention_tokens_offset + listed];
    // The unused lanes of a subgroup read zeros in llvmpipe, and without a token they would never leave the loop below.
    let token_count = clamp(read_span(span_index_of(first_token)).end_token - first_token, 1u, TILE_TOKENS);
    let first_head = workgroup_id.x * TILE_HEADS;
    let kv_head = first_head / {{ heads.query // heads.kv }}u;
    let split = workgroup_id.z;
    let first_position = position_of(first_token);
    let last_position = first_position + token_count - 1u;
    let page_table = page_table_offset_of(first_token);
    let team = thread / HEAD_VEC4S;
    let column = thread % HEAD_VEC4S;
    let team_start = team * HEAD_VEC4S;

    // A query past the end of the span repeats the last token, and its result is dropped.
    for (var query = team; query < QUERIES; query += TEAMS) {
        let token = first_token + min(query / TILE_HEADS, token_count - 1u);
        let index = token * QUERIES_STRIDE + (first_head + query % TILE_HEADS) * HEAD_VEC4S + column;
        tile_queries[query * HEAD_VEC4S + column] = load_queries(index) * inverseSqrt({{ heads.size }}.0);
    }
    workgroupBarrier();

{% for quad in range(quads) %}
    let positions{{ quad }} = min(first_position + ({{ 4 * quad }}u + vec4(0u, 1u, 2u, 3u)) / TILE_HEADS, vec4(last_position));
    var max_scores{{ quad }} = vec4(MASKED_SCORE);
    var weight_sums{{ quad }} = vec4(0.0);
{% endfor %}
{% for q in range(query_count) %}
    var weighted_values{{ q }} = vec4(0.0);
{% endfor %}

    let first_key = first_position - min(first_position, WINDOW - 1u);
    let block_step = THREADS * workgroup_count.z;
    for (var block_start = first_key + split * THREADS; block_start <= last_position; block_start += block_step) {
        // A thread past the end reads the last key again, and never what another request left behind.
        let position = block_start + thread;
        let read_position = min(position, last_position);
        let page = step_data.words[page_table + read_position / PAGE_SIZE];
        let key_start = (page * KV_VEC4S + kv_head * HEAD_VEC4S) * PAGE_SIZE + read_position % PAGE_SIZE;
        value_starts[thread] = (page * PAGE_SIZE + read_position % PAGE_SIZE) * KV_VEC4S + kv_head * HEAD_VEC4S;

{% for quad in range(quads) %}
        var scores{{ quad }} = vec4(0.0);
{% endfor %}
        for (var first = 0u; first < HEAD_VEC4S; first += UNROLL) {
{% for i in range(unroll) %}
            let key{{ i }} = load_keys(key_start + (first + {{ i }}u) * PAGE_SIZE);
{% for q in range(query_count) %}
            scores{{ q // 4 }}[{{ q % 4 }}] += dot(key{{ i }}, tile_queries[first + {{ q * head_vec4s + i }}u]);
{% endfor %}
{% endfor %}
        }
{% for quad in range(quads) %}
        let is_seen{{ quad }} = (vec4(position) <= positions{{ quad }}) & (positions{{ quad }} - position < vec4(WINDOW));
        exchange[{{ quad }}u * THREADS + thread] = select(vec4(MASKED_SCORE), scores{{ quad }}, is_seen{{ quad }});
{% endfor %}
        workgroupBarrier();

{% for quad in range(quads) %}
        var new_max{{ quad }} = max_scores{{ quad }};
{% endfor %}
        for (var first = 0u; first < HEAD_VEC4S; first += UNROLL) {
{% for quad in range(quads) %}
{% for k in range(unroll) %}
            new_max{{ quad }} = max(new_max{{ quad }}, exchange[{{ quad * threads + k }}u + team_start + first]);
{% endfor %}
{% endfor %}
        }
        workgroupBarrier();

{% for quad in range(quads) %}
        let own_weights{{ quad }} = exp(select(new_max{{ quad }}, scores{{ quad }}, is_seen{{ quad }}) - new_max{{ quad }});
        exchange[{{ quad }}u * THREADS + thread] = select(vec4(0.0), own_weights{{ quad }}, is_seen{{ quad }});
        let rescale{{ quad }} = exp(max_scores{{ quad }} - new_max{{ quad }});
        max_scores{{ quad }} = new_max{{ quad }};
        weight_sums{{ quad }} *= rescale{{ quad }};
{% endfor %}
{% for q in range(query_count) %}
        weighted_values{{ q }} *= rescale{{ q // 4 }}[{{ q % 4 }}];
{% endfor %}
        workgroupBarrier();

        // A team whose keys all lie past the end adds nothing.
        let key_count = select(0u, HEAD_VEC4S, block_start + team_start <= last_position);
        for (var first = 0u; first < key_count; first += UNROLL) {
{% for k in range(unroll) %}
            let value{{ k }} = load_values(value_starts[{{ k }}u + team_start + first] + column);
{% for quad in range(quads) %}
            let weights{{ k }}_{{ quad }} = exchange[{{ quad * threads + k }}u + team_start + first];
            weight_sums{{ quad }} += weights{{ k }}_{{ quad }};
{% endfor %}
{% for q in range(query_count) %}
            weighted_values{{ q }} += weights{{ k }}_{{ q // 4 }}[{{ q % 4 }}] * value{{ k }};
{% endfor %}
{% endfor %}
        }
        workgroupBarrier();
    }

    if column == 0u {
{% for quad in range(quads) %}
        team_max_scores[{{ quad }}u * TEAMS + team] = max_scores{{ quad }};
        team_weight_sums[{{ quad }}u * TEAMS + team] = weight_sums{{ quad }};
{% endfor %}
    }
{% for quad in range(quads) %}
{% for q in range(4 * quad, [4 * quad + 4, query_count] | min) %}
    exchange[{{ q % 4 }}u * THREADS + thread] = weighted_values{{ q }};
{% endfor %}
    workgroupBarrier();
    // Each team merges the results of all teams for some of the quad's queries.
    for (var query = {{ 4 * quad }}u + team; query < min({{ 4 * quad + 4 }}u, token_count * TILE_HEADS); query += TEAMS) {
        let merged = merge_teams(query, column);
        store_result(first_token + query / TILE_HEADS, first_head + query % TILE_HEADS, column, split, merged);
    }
    workgroupBarrier();
{% endfor %}
}
