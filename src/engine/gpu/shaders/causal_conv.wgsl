// This kernel computes the causal convolution of linear attention, and SiLU.
//
// A thread takes one `vec4` of columns through a whole span, and keeps the recent inputs in the variables `x0`, `x1` and
// so on, of which the first is the oldest. The layout of the state is [past token, vec4]. The rows of `vectors` are the
// taps.

const WIDTH_VEC4S = {{ width // 4 }}u;
// WGSL does not define the result of an overflow, so the exponent is capped.
const MAX_EXPONENT = 80.0;

// This macro writes the thread's recent inputs to a slot.
{% macro store_state(slot) %}
{% for i in range(past_tokens) %}
        state[{{ slot }} * STATE_STRIDE + {{ i }}u * WIDTH_VEC4S + column] = x{{ i }};
{% endfor %}
{% endmacro %}

{{ begin_main() }}
    let column = workgroup_id.x * THREADS + thread;
    if workgroup_id.y >= step_data.spans || column >= WIDTH_VEC4S {
        return;
    }
    let span = read_span(workgroup_id.y);
{% for i in range(past_tokens + 1) %}
    let tap{{ i }} = vectors[{{ i }}u * VECTORS_STRIDE + column];
{% endfor %}
{% for i in range(past_tokens) %}
    var x{{ i }} = state[span.from_slot * STATE_STRIDE + {{ i }}u * WIDTH_VEC4S + column];
{% endfor %}

    for (var token = span.first_token; token < span.end_token; token++) {
        let x{{ past_tokens }} = input[token * INPUT_STRIDE + column];
        var sum = vec4(0.0);
{% for i in range(past_tokens + 1) %}
        sum += tap{{ i }} * x{{ i }};
{% endfor %}
        output[token * OUTPUT_STRIDE + column] = sum / (1.0 + exp(min(-sum, vec4(MAX_EXPONENT))));

{% for i in range(past_tokens) %}
        x{{ i }} = x{{ i + 1 }};
{% endfor %}
        let snapshot_slot = snapshot_slot_of(token);
        if snapshot_slot != NO_SLOT {
{{ store_state("snapshot_slot") }}
        }
    }
{{ store_state("span.to_slot") }}
}
