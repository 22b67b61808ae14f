// The regimes of one token and of 2 to 8: each weight is read once, straight from memory, and serves
// all the tokens. Under `splits`, a workgroup's threads split one panel's depth, so that neighbours
// read neighbouring chunks. Otherwise each has a panel of its own.
//
// With `epsilon`, the RMS norm of the input is fused in: its weight is applied to each input, and its scale to each sum.

{% set per = 3 if epsilon else 2 %}
{{ sums(per * tokens) if splits }}

fn conclude(token: u32, panel: u32, first: vec4<f32>, second: vec4<f32>{{ ", squares: vec4<f32>" if epsilon }}) {
{% if epsilon %}
    let scale = inverseSqrt(dot(squares, vec4(1.0)) / {{ depth }}.0 + {{ epsilon }});
    finish(token, panel, first * scale, second * scale);
{% else %}
    finish(token, panel, first, second);
{% endif %}
}

{{ entry(sums=splits) }}
    let panel = {{ "group.x" if splits else "group.x * THREADS + thread" }};
    let first = group.y * {{ tokens }}u;
    if first >= work.{{ rows }} {
        return;
    }
    prepare(thread);
{% for t in range(tokens) %}
    let input{{ t }} = {{ "sampled_row" if picks }}(min(first + {{ t }}u, work.{{ rows }} - 1u)) * INPUT_ROW;
{% for i in range(per) %}
    var sum{{ t }}_{{ i }} = vec4(0.0);
{% endfor %}
{% endfor %}

    for (var chunk = {{ "thread" if splits else "0u" }}; chunk < CHUNKS; chunk += {{ "THREADS" if splits else "1u" }}) {
        let half0 = load_half(min(panel, PANELS - 1u), 0u, chunk);
        let half1 = load_half(min(panel, PANELS - 1u), 1u, chunk);
{% if epsilon %}
        let gain_low = load_gains(2u * chunk);
        let gain_high = load_gains(2u * chunk + 1u);
{% endif %}
{% for t in range(tokens) %}
        var low{{ t }} = load_input(input{{ t }} + 2u * chunk);
        var high{{ t }} = load_input(input{{ t }} + 2u * chunk + 1u);
{% if epsilon %}
        sum{{ t }}_2 += low{{ t }} * low{{ t }} + high{{ t }} * high{{ t }};
        low{{ t }} *= gain_low;
        high{{ t }} *= gain_high;
{% endif %}
{% for h in range(2) %}
        sum{{ t }}_{{ h }} += (low{{ t }} * half{{ h }}.low + high{{ t }} * half{{ h }}.high) * half{{ h }}.scales;
{% endfor %}
{% endfor %}
    }

{% for t in range(tokens) %}
{% if splits %}
{% for i in range(per) %}
    share({{ per * t + i }}u, sum{{ t }}_{{ i }}, team);
{% endfor %}
{% else %}
    conclude(first + {{ t }}u, panel, {% for i in range(per) %}sum{{ t }}_{{ i }}, {% endfor %});
{% endif %}
{% endfor %}
{% if splits %}
    gather(team);
    if thread < {{ tokens }}u {
        conclude(first + thread, panel, {% for i in range(per) %}total({{ per }}u * thread + {{ i }}u, team), {% endfor %});
    }
{% endif %}
}
