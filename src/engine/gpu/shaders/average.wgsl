// RWKV-4's recurrence: a thread for each column of each span. Its state is (sum, weight, their exponent).

const WIDTH = {{ width }}u;

fn join(kept: vec3<f32>, past: f32, own: f32, v: f32) -> vec3<f32> {
    let top = max(past, own);
    return vec3(exp(past - top) * kept.xy + exp(own - top) * vec2(v, 1.0), top);
}

fn save(slot: u32, column: u32, kept: vec3<f32>) {
{% for i in range(3) %}
    state[slot * STATE_ROW + {{ i }}u * WIDTH + column] = kept[{{ i }}];
{% endfor %}
}

{{ entry() }}
    let column = group.x * THREADS + thread;
    if group.y >= work.spans || column >= WIDTH {
        return;
    }
    let span = span_at(group.y);
    let home = span.before * STATE_ROW + column;
    var kept = vec3(state[home], state[home + WIDTH], state[home + 2u * WIDTH]);
    for (var token = span.first; token < span.end; token++) {
        let at = token * KEY_ROW + column;
        let past = select(kept.z, -1e30, kept.y == 0.0);
        let mean = join(kept, past, vectors[VECTORS_ROW + column] + key[at], value[at]);
        output[at] = receptance[at] * mean.x / mean.y;
        kept = join(kept, past + vectors[column], key[at], value[at]);
        if snapshot_of(token) != NO_SLOT {
            save(snapshot_of(token), column, kept);
        }
    }
    save(span.after, column, kept);
}
