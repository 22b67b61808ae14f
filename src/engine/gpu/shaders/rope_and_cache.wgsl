// Rotates a token's queries in place, and stores its rotated keys and its values: a thread for each quad.

const HEAD = {{ heads.size // 4 }}u;
const QUERIES = {{ heads.query }}u * HEAD;
const KEYS = {{ heads.kv }}u * HEAD;

{{ quads(1, "qkv", qkv.half, "read_write") }}
// [slot, kv head, quad]
{{ quads(2, "keys", half_cache, "read_write") }}
{{ quads(3, "values", half_cache, "read_write") }}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let token = id.y;
    if token >= work.tokens || id.x >= QUERIES + 2u * KEYS {
        return;
    }
    let at = token * {{ qkv.stride }}u + id.x;
    let quad = load_qkv(at);
    if id.x >= QUERIES + KEYS {
        store_values(slot_of(token) * KEYS + id.x - QUERIES - KEYS, quad);
        return;
    }

    // (cos, sin) of the quad's two pairs.
    let angles = work.rotations_at + 4u * (token * HEAD + id.x % HEAD);
    let turn = bitcast<vec4<f32>>(
        vec4(work.words[angles], work.words[angles + 1u], work.words[angles + 2u], work.words[angles + 3u]),
    );
    let rotated = quad * turn.xxzz + quad.yxwz * turn.yyww * vec4(-1.0, 1.0, -1.0, 1.0);
    if id.x < QUERIES {
        store_qkv(at, rotated);
    } else {
        store_keys(slot_of(token) * KEYS + id.x - QUERIES, rotated);
    }
}
