// This kernel computes the WKV recurrence of RWKV-5 and later, in which each head's state is a matrix.
//
// A thread keeps one column of a head's state in registers for a whole span, so the kernel needs no barrier. The column
// is cut into pieces of `lanes` rows, which are the variables `s0`, `s1` and so on. The rows of `vectors` are the
// bonus, unless the op uses the delta rule, and then the decay, if that is fixed.

{% set piece_count = head_size // lanes %}
{% set piece_type = "vec4<f32>" if lanes == 4 else "f32" %}
const DECAY_START = {{ "VECTORS_STRIDE" if has_fixed_decay and not is_delta_rule else "0u" }};

fn sum_lanes(x: {{ piece_type }}) -> f32 { return {{ "dot(x, vec4(1.0))" if lanes == 4 else "x" }}; }

// This macro reads the current token's piece number `i` of the head from a buffer.
{% macro load_piece(buffer, i) %}
{% if lanes == 4 %}load_{{ buffer }}(input_start + {{ i }}u){% else %}{{ buffer }}[input_start + {{ i }}u]{% endif %}
{% endmacro %}

// This macro writes the thread's column of the state to a slot.
{% macro store_state(slot) %}
{% for row in range(head_size) %}
{% set lane = "[" ~ row % 4 ~ "]" if lanes == 4 else "" %}
        state[{{ slot }} * STATE_STRIDE + column_start + {{ row }}u * HEAD_SIZE] = s{{ row // lanes }}{{ lane }};
{% endfor %}
{% endmacro %}

{{ begin_main() }}
    let head = head_of(workgroup_id, thread);
    let column = thread_in_head(workgroup_id, thread);
    if workgroup_id.y >= step_data.spans || head >= HEAD_COUNT {
        return;
    }
    let span = read_span(workgroup_id.y);
    let first_piece = head * {{ piece_count }}u;
    let column_start = head * HEAD_SIZE * HEAD_SIZE + column;
{% for i in range(piece_count) %}
    var s{{ i }} = {{ piece_type }}(
{% for lane in range(lanes) %}
        state[span.from_slot * STATE_STRIDE + column_start + {{ lanes * i + lane }}u * HEAD_SIZE],
{% endfor %}
    );
{% endfor %}

    for (var token = span.first_token; token < span.end_token; token++) {
        let input_start = token * KEY_STRIDE + first_piece;
        let value_index = token * VALUE_STRIDE + head * HEAD_SIZE + column;
        let v = value[value_index];
        var y = {{ piece_type }}(0.0);
{% if is_delta_rule %}
        var products = {{ piece_type }}(0.0);
{% for i in range(piece_count) %}
        products += s{{ i }} * {{ load_piece("removal_key", i) }};
{% endfor %}
        let removed = sum_lanes(products);
{% endif %}

{% for i in range(piece_count) %}
{% if has_fixed_decay %}
        let w{{ i }} = vectors[DECAY_START + first_piece + {{ i }}u];
{% else %}
        let w{{ i }} = {{ load_piece("decay", i) }};
{% endif %}
        let kv{{ i }} = {{ load_piece("key", i) }} * v;
{% if is_delta_rule %}
        s{{ i }} = s{{ i }} * w{{ i }} + (kv{{ i }} - {{ load_piece("learning_rate", i) }} * removed);
        y += s{{ i }} * {{ load_piece("receptance", i) }};
{% else %}
        y += (s{{ i }} + kv{{ i }} * vectors[first_piece + {{ i }}u]) * {{ load_piece("receptance", i) }};
        s{{ i }} = s{{ i }} * w{{ i }} + kv{{ i }};
{% endif %}
{% endfor %}
        output[value_index] = sum_lanes(y);

        let snapshot_slot = snapshot_slot_of(token);
        if snapshot_slot != NO_SLOT {
{{ store_state("snapshot_slot") }}
        }
    }
{{ store_state("span.to_slot") }}
}
