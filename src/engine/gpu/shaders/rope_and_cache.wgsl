// Rotates a token's queries and keys, and stores its keys and values: a thread for each quad.
// The cache is [slot, kv head, quad].

const HEAD = {{ heads.size // 4 }}u;
const QUERIES = {{ heads.query }}u * HEAD;
const KEYS = {{ heads.kv }}u * HEAD;

{{ entry() }}
    let token = group.y;
    let column = group.x * THREADS + thread;
    if token >= work.tokens || column >= QUERIES + 2u * KEYS {
        return;
    }
    let at = token * QKV_ROW + column;
    var quad = load_qkv(at);
    if column >= QUERIES + KEYS {
        store_values(slot_of(token) * KEYS + column - QUERIES - KEYS, quad);
        return;
    }

{% if epsilon %}
    var squares = vec4(0.0);
    for (var other = 0u; other < HEAD; other++) {
        let neighbour = load_qkv(at - column % HEAD + other);
        squares = fma(neighbour, neighbour, squares);
    }
    let weight = vectors[select(VECTORS_ROW, 0u, column < QUERIES) + column % HEAD];
    quad *= inverseSqrt(dot(squares, vec4(1.0)) / {{ heads.size }}.0 + {{ epsilon }}) * weight;
{% endif %}

    // (cos, sin) of the quad's two pairs.
    let angles = work.rotations_at + 4u * (token * HEAD + column % HEAD);
    let turn = bitcast<vec4<f32>>(
        vec4(work.words[angles], work.words[angles + 1u], work.words[angles + 2u], work.words[angles + 3u]),
    );
    let rotated = quad * turn.xxzz + quad.yxwz * turn.yyww * vec4(-1.0, 1.0, -1.0, 1.0);
    if column < QUERIES {
        store_queries(token * QUERIES_ROW + column, rotated);
    } else {
        store_keys(slot_of(token) * KEYS + column - QUERIES, rotated);
    }
}
