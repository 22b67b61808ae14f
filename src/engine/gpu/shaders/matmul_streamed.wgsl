// The regimes of one token and of 2 to 8: each weight is read once, straight from memory, and serves
// all the tokens. `lanes` threads split a panel's depth, so that neighbours read neighbouring chunks.

const LANES = {{ lanes }}u;
const GROUPS = {{ groups }}u;

{% if lanes > 1 %}
var<workgroup> partial: array<array<vec4<f32>, LANES * GROUPS>, {{ 2 * tokens }}>;
{% endif %}

@compute @workgroup_size(LANES * GROUPS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let lane = thread % LANES;
    let panel = group.x * GROUPS + thread / LANES;
    let row = 8u * min(panel, PANELS - 1u);
    let first = group.y * {{ tokens }}u;
    if first >= work.{{ output.rows }} {
        return;
    }
{% for t in range(tokens) %}
    let input{{ t }} = min(first + {{ t }}u, work.{{ output.rows }} - 1u) * {{ input.stride }}u;
    var sum{{ t }}_0 = vec4(0.0);
    var sum{{ t }}_1 = vec4(0.0);
{% endfor %}

    for (var chunk = lane; chunk < CHUNKS; chunk += LANES) {
{% for r in range(8) %}
        let w{{ r }} = load_chunk(row + {{ r }}u, chunk);
{% endfor %}
{% for t in range(tokens) %}
{% for part in ["low", "high"] %}
        let x{{ t }}{{ part }} = load_input(input{{ t }} + 2u * chunk + {{ loop.index0 }}u);
{% for h in range(2) %}
        sum{{ t }}_{{ h }} += x{{ t }}{{ part }} * mat4x4({% for r in range(4) %}w{{ 4 * h + r }}.{{ part }}, {% endfor %});
{% endfor %}
{% endfor %}
{% endfor %}
    }

{% if lanes == 1 %}
{% for t in range(tokens) %}
    finish(first + {{ t }}u, panel, sum{{ t }}_0, sum{{ t }}_1);
{% endfor %}
{% else %}
{% for t in range(tokens) %}
    partial[{{ 2 * t }}][thread] = sum{{ t }}_0;
    partial[{{ 2 * t + 1 }}][thread] = sum{{ t }}_1;
{% endfor %}
    workgroupBarrier();
    for (var reach = LANES / 2u; reach > 0u; reach /= 2u) {
        if lane < reach {
{% for i in range(2 * tokens) %}
            partial[{{ i }}][thread] += partial[{{ i }}][thread + reach];
{% endfor %}
        }
        workgroupBarrier();
    }
    if lane < {{ tokens }}u {
        finish(first + lane, panel, partial[2u * lane][thread - lane], partial[2u * lane + 1u][thread - lane]);
    }
{% endif %}
}
