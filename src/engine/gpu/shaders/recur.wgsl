// The matrix state of RWKV-5 and later. A thread keeps one column of a head's state in registers for a
// whole span, so there is no barrier. It goes down the column `lanes` rows at a time.

{% set pieces = size // lanes %}
{% set piece = "vec4<f32>" if lanes == 4 else "f32" %}
{% macro add_up(name) %}{{ "dot(" ~ name ~ ", vec4(1.0))" if lanes == 4 else name }}{% endmacro %}

{% macro read(name, i) %}{{ "load_" ~ name ~ "(at + " ~ i ~ "u)" if lanes == 4 else name ~ "[at + " ~ i ~ "u]" }}{% endmacro %}

{% macro save(slot) %}
{% for row in range(size) %}
        state[{{ slot }} * STATE_ROW + home + {{ row }}u * SIZE] = s{{ row // lanes }}{{ "[" ~ row % 4 ~ "]" if lanes == 4 }};
{% endfor %}
{% endmacro %}

{{ entry() }}
    let column = member_of(group, thread);
    if group.y >= work.spans || head_of(group, thread) >= HEADS {
        return;
    }
    let span = span_at(group.y);
    let head = head_of(group, thread) * {{ pieces }}u;
    let home = head_of(group, thread) * SIZE * SIZE + column;
{% for i in range(pieces) %}
    var s{{ i }} = {{ piece }}({% for lane in range(lanes) %}state[span.before * STATE_ROW + home + {{ lanes * i + lane }}u * SIZE], {% endfor %});
{% endfor %}

    for (var token = span.first; token < span.end; token++) {
        let at = token * KEY_ROW + head;
        let own = token * VALUE_ROW + head_of(group, thread) * SIZE + column;
        let v = value[own];
        var y = {{ piece }}(0.0);
{% if delta %}
        var products = {{ piece }}(0.0);
{% for i in range(pieces) %}
        products += s{{ i }} * {{ read("removal", i) }};
{% endfor %}
        let removed = {{ add_up("products") }};
{% endif %}
{% for i in range(pieces) %}
        let w{{ i }} = {{ "vectors[" ~ ("" if delta else "VECTORS_ROW + ") ~ "head + " ~ i ~ "u]" if fixed else read("decay", i) }};
        let kv{{ i }} = {{ read("key", i) }} * v;
{% if delta %}
        s{{ i }} = s{{ i }} * w{{ i }} + (kv{{ i }} - {{ read("rate", i) }} * removed);
        y += s{{ i }} * {{ read("receptance", i) }};
{% else %}
        y += (s{{ i }} + kv{{ i }} * vectors[head + {{ i }}u]) * {{ read("receptance", i) }};
        s{{ i }} = s{{ i }} * w{{ i }} + kv{{ i }};
{% endif %}
{% endfor %}
        output[own] = {{ add_up("y") }};
        let snapshot = snapshot_of(token);
        if snapshot != NO_SLOT {
{{ save("snapshot") }}
        }
    }
{{ save("span.after") }}
}
