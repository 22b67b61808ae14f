// This kernel rotates a token's queries and keys, and stores its keys and values in the KV cache. It has a thread for
// each `vec4` of the input. The values lie as [slot, KV head, vec4]. The keys lie as [page, KV head, vec4, slot of the
// page], because in attention neighbouring threads read neighbouring keys.

const HEAD_VEC4S = {{ heads.size // 4 }}u;
const QUERY_VEC4S = {{ heads.query }}u * HEAD_VEC4S;
const KV_VEC4S = {{ heads.kv }}u * HEAD_VEC4S;
const PAGE_SIZE = {{ page_size }}u;

{{ begin_main() }}
    let token = workgroup_id.y;
    let column = workgroup_id.x * THREADS + thread;
    if token >= step_data.tokens || column >= QUERY_VEC4S + 2u * KV_VEC4S {
        return;
    }
    let index = token * QKV_STRIDE + column;
    var x = load_qkv(index);
    if column >= QUERY_VEC4S + KV_VEC4S {
        store_values(cache_slot_of(token) * KV_VEC4S + column - QUERY_VEC4S - KV_VEC4S, x);
        return;
    }
    let is_query = column < QUERY_VEC4S;
    let column_in_head = column % HEAD_VEC4S;

{% if norm_epsilon %}
    // The rows of `vectors` are the weights of the query norm and of the key norm.
    var squares = vec4(0.0);
    for (var other = 0u; other < HEAD_VEC4S; other++) {
        let other_x = load_qkv(index - column_in_head + other);
        squares = fma(other_x, other_x, squares);
    }
    let weight = vectors[select(VECTORS_STRIDE, 0u, is_query) + column_in_head];
    x *= inverseSqrt(dot(squares, vec4(1.0)) / {{ heads.size }}.0 + {{ norm_epsilon }}) * weight;
{% endif %}

    // The rotation is (cos, sin) for the first pair of values, and then (cos, sin) for the second.
    let rotation_index = token * {{ tables }}u + {{ table }}u;
    let offset = step_data.model_data_offset + 4u * (rotation_index * HEAD_VEC4S + column_in_head);
    let rotation = bitcast<vec4<f32>>(vec4(
        step_data.words[offset],
        step_data.words[offset + 1u],
        step_data.words[offset + 2u],
        step_data.words[offset + 3u],
    ));
    let rotated = x * rotation.xxzz + x.yxwz * rotation.yyww * vec4(-1.0, 1.0, -1.0, 1.0);
    if is_query {
        store_queries(token * QUERIES_STRIDE + column, rotated);
    } else {
        let slot = cache_slot_of(token);
        store_keys((slot / PAGE_SIZE * KV_VEC4S + column - QUERY_VEC4S) * PAGE_SIZE + slot % PAGE_SIZE, rotated);
    }
}
