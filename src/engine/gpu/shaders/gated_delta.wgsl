// This kernel computes the gated delta rule, in which each value head's state is a matrix.
//
// A thread keeps one column of a head's state in registers for a whole span, so the kernel needs no barrier. The column
// is cut into pieces of four rows, which are the variables `s0`, `s1` and so on. The layout of the state is
// [head, piece, column]. `vectors` has the heads' decay rates.

{% set piece_count = heads.key_size // 4 %}
const PIECES = {{ piece_count }}u;
const KEY_HEADS = {{ heads.key_count }}u;
const KEY_VEC4S = KEY_HEADS * PIECES;

fn sum_lanes(x: vec4<f32>) -> f32 { return dot(x, vec4(1.0)); }

// Returns ln(1 + exp(x)). A GPU's logarithm is too coarse near 1, where a slow decay needs it, so a series serves there.
fn softplus(x: f32) -> f32 {
    let t = exp(-abs(x));
    let series = t * (1.0 - t * (0.5 - t * (1.0 / 3.0 - t * 0.25)));
    return max(x, 0.0) + select(log(1.0 + t), series, t < 0.05);
}

// This macro writes the thread's column of the state to a slot.
{% macro store_state(slot) %}
{% for i in range(piece_count) %}
        state[{{ slot }} * STATE_STRIDE + column_start + {{ i }}u * HEAD_SIZE] = s{{ i }};
{% endfor %}
{% endmacro %}

{{ begin_main() }}
    let head = head_of(workgroup_id, thread);
    let column = thread_in_head(workgroup_id, thread);
    if workgroup_id.y >= step_data.spans || head >= HEAD_COUNT {
        return;
    }
    let span = read_span(workgroup_id.y);
    let key_head = {{ "head % KEY_HEADS" if heads.order == "tiled" else "head / (HEAD_COUNT / KEY_HEADS)" }};
    let value_column = head * HEAD_SIZE + column;
    let column_start = head * PIECES * HEAD_SIZE + column;
{% for i in range(piece_count) %}
    var s{{ i }} = state[span.from_slot * STATE_STRIDE + column_start + {{ i }}u * HEAD_SIZE];
{% endfor %}

    for (var token = span.first_token; token < span.end_token; token++) {
        let query_start = token * QKV_STRIDE + key_head * PIECES;
        let key_start = query_start + KEY_VEC4S;
        let values = load_qkv(token * QKV_STRIDE + 2u * KEY_VEC4S + value_column / 4u);
        let decay = exp(vectors[head] * softplus(time_step[token * TIME_STEP_STRIDE + head]));

        // The key and the query are scaled to unit length only after their products with the state.
        var key_squares = vec4(0.0);
        var recalled = vec4(0.0);
{% for i in range(piece_count) %}
        let k{{ i }} = load_qkv(key_start + {{ i }}u);
        key_squares += k{{ i }} * k{{ i }};
        recalled += s{{ i }} * k{{ i }};
{% endfor %}
        let key_scale = inverseSqrt(sum_lanes(key_squares) + {{ epsilon }});
        let error = values[value_column % 4u] - sum_lanes(recalled) * decay * key_scale;
        let change = error * learning_rate[token * LEARNING_RATE_STRIDE + head] * key_scale;

        var query_squares = vec4(0.0);
        var y = vec4(0.0);
{% for i in range(piece_count) %}
        let q{{ i }} = load_qkv(query_start + {{ i }}u);
        query_squares += q{{ i }} * q{{ i }};
        s{{ i }} = s{{ i }} * decay + k{{ i }} * change;
        y += s{{ i }} * q{{ i }};
{% endfor %}
        let query_scale = inverseSqrt((sum_lanes(query_squares) + {{ epsilon }}) * {{ heads.key_size }}.0);
        output[token * OUTPUT_STRIDE + value_column] = sum_lanes(y) * query_scale;

        let snapshot_slot = snapshot_slot_of(token);
        if snapshot_slot != NO_SLOT {
{{ store_state("snapshot_slot") }}
        }
    }
{{ store_state("span.to_slot") }}
}
