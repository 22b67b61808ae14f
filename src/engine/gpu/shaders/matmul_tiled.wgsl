// The regime of many tokens. A workgroup stages a tile of weights and one of inputs, widening them
// on the way, and each thread keeps the sums of one panel and `tokens` tokens in registers.

const ACROSS = {{ across }}u; // panels a workgroup
const DOWN = {{ down }}u; // token groups a workgroup
const TOKENS = {{ tokens }}u; // tokens a thread
const DEPTH = {{ depth }}u; // chunks a stage

// [k, half, panel]: four rows at one depth, so that the inner loop is plain multiply-adds.
var<workgroup> staged_weights: array<vec4<f32>, 8u * DEPTH * 2u * ACROSS>;
// [quad of k, token]
var<workgroup> staged_inputs: array<vec4<f32>, 2u * DEPTH * DOWN * TOKENS>;

fn stage_weights(first_panel: u32, first_chunk: u32, unit: u32) {
    let chunk = unit % DEPTH;
    let half = unit / DEPTH % 2u;
    let panel = unit / DEPTH / 2u;
    let w = load_half(min(first_panel + panel, PANELS - 1u), half, min(first_chunk + chunk, CHUNKS - 1u));
{% for k in range(8) %}
    staged_weights[((8u * chunk + {{ k }}u) * 2u + half) * ACROSS + panel] =
        vec4({% for r in range(4) %}w.{{ "low" if k < 4 else "high" }}[{{ r }}][{{ k % 4 }}], {% endfor %}) * w.scales;
{% endfor %}
}

// Past the end of a row, the inputs are zero and the weights are any finite ones.
fn stage_input(first_token: u32, first_chunk: u32, unit: u32) {
    let quad = unit % (2u * DEPTH);
    let token = unit / (2u * DEPTH);
    var value = vec4(0.0);
    if first_token + token < work.{{ rows }} && 2u * first_chunk + quad < 2u * CHUNKS {
        value = load_input((first_token + token) * INPUT_ROW + 2u * first_chunk + quad);
    }
    staged_inputs[quad * DOWN * TOKENS + token] = value;
}

{{ entry() }}
    let column = thread % ACROSS;
    let band = thread / ACROSS;
    let first_panel = group.x * ACROSS;
    let first_token = group.y * DOWN * TOKENS;
    if first_token >= work.{{ rows }} {
        return;
    }
    prepare(thread);
{% for t in range(tokens) %}
    var sum{{ t }}_0 = vec4(0.0);
    var sum{{ t }}_1 = vec4(0.0);
{% endfor %}

    for (var chunk = 0u; chunk < CHUNKS; chunk += DEPTH) {
{% for unit in range(0, 2 * across * depth, across * down) %}
        if thread + {{ unit }}u < 2u * ACROSS * DEPTH {
            stage_weights(first_panel, chunk, thread + {{ unit }}u);
        }
{% endfor %}
{% for unit in range(0, 2 * depth * down * tokens, across * down) %}
        if thread + {{ unit }}u < 2u * DEPTH * DOWN * TOKENS {
            stage_input(first_token, chunk, thread + {{ unit }}u);
        }
{% endfor %}
        workgroupBarrier();
        for (var quad = 0u; quad < 2u * DEPTH; quad++) {
{% for t in range(tokens) %}
            let x{{ t }} = staged_inputs[(quad * TOKENS + {{ t }}u) * DOWN + band];
{% endfor %}
{% for k in range(4) %}
{% for h in range(2) %}
            let w{{ k }}_{{ h }} = staged_weights[(8u * quad + {{ 2 * k + h }}u) * ACROSS + column];
{% for t in range(tokens) %}
            sum{{ t }}_{{ h }} = fma(w{{ k }}_{{ h }}, vec4(x{{ t }}[{{ k }}]), sum{{ t }}_{{ h }});
{% endfor %}
{% endfor %}
{% endfor %}
        }
        workgroupBarrier();
    }

{% for t in range(tokens) %}
    finish(first_token + {{ t }}u * DOWN + band, first_panel + column, sum{{ t }}_0, sum{{ t }}_1);
{% endfor %}
}
