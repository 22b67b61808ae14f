// This kernel computes RWKV's token shift, with a thread for each `vec4` of each token. Only the threads of a span's
// first token use the span's `from` and `to` slots, so the two may be the same.
//
// With `has_fixed_mix`, the rows of `vectors` are the outputs' mix weights. Otherwise each output holds its own.

{{ begin_main() }}
    let token = workgroup_id.y;
    let column = workgroup_id.x * THREADS + thread;
    if token >= step_data.tokens || column >= INPUT_STRIDE {
        return;
    }
    let span = read_span(span_index_of(token));
    let index = token * INPUT_STRIDE + column;
    let current = input[index];

    var previous: vec4<f32>;
    if token == span.first_token {
        previous = state[span.from_slot * STATE_STRIDE + column];
{% if updates_state %}
        state[span.to_slot * STATE_STRIDE + column] = input[(span.end_token - 1u) * INPUT_STRIDE + column];
{% endif %}
    } else {
        previous = input[index - INPUT_STRIDE];
    }
{% if updates_state %}
    if snapshot_slot_of(token) != NO_SLOT {
        state[snapshot_slot_of(token) * STATE_STRIDE + column] = current;
    }
{% endif %}

{% for i in range(output_count) %}
{% if has_fixed_mix %}
    let mix_weight{{ i }} = vectors[{{ i }}u * VECTORS_STRIDE + column];
{% else %}
    let mix_weight{{ i }} = load_output{{ i }}(index);
{% endif %}
    store_output{{ i }}(index, current + (previous - current) * mix_weight{{ i }});
{% endfor %}
}
