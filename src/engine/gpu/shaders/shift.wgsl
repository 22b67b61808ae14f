// RWKV's token shift: a thread for each quad of each token. Only that of a span's first token touches its slot.

{{ entry() }}
    let token = group.y;
    let column = group.x * THREADS + thread;
    if token >= work.tokens || column >= INPUT_ROW {
        return;
    }
    let span = span_at(span_of(token));
    let at = token * INPUT_ROW + column;
    let now = input[at];
    var before: vec4<f32>;
    if token == span.first {
        before = state[span.before * STATE_ROW + column];
{% if advances %}
        state[span.after * STATE_ROW + column] = input[(span.end - 1u) * INPUT_ROW + column];
{% endif %}
    } else {
        before = input[at - INPUT_ROW];
    }
{% if advances %}
    if snapshot_of(token) != NO_SLOT {
        state[snapshot_of(token) * STATE_ROW + column] = now;
    }
{% endif %}
{% for i in range(outputs) %}
    store_output{{ i }}(at, now + (before - now) * {{ "vectors[" ~ i ~ "u * VECTORS_ROW + column]" if fixed else "load_output" ~ i ~ "(at)" }});
{% endfor %}
}
