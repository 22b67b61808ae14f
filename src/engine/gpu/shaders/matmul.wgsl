// What the matmul regimes share: the weight formats and the epilogues. `weights.rs` has the layout.
//
// A panel is eight rows, in two halves. A chunk is eight weights of each.

const CHUNKS = {{ chunks }}u;
const PANELS = {{ panels }}u;
const FIRST_PANEL = {{ first_panel }}u;

// Half a chunk. A column of `low` is the first four weights of a row, before its scale, and of `high` the others.
struct Half {
    low: mat4x4<f32>,
    high: mat4x4<f32>,
    scales: vec4<f32>,
}

fn line(panel: u32, index: u32, chunk: u32) -> vec4<u32> {
    return words_of_weights(panel * WEIGHTS_ROW + index * {{ line_stride }}u + chunk * {{ chunk_stride }}u);
}

{% if format == "nf4" %}
var<workgroup> levels: array<f32, 16>;

fn nibbles(word: u32) -> vec4<f32> {
    return vec4(levels[word & 15u], levels[(word >> 4u) & 15u], levels[(word >> 8u) & 15u], levels[(word >> 12u) & 15u]);
}
{% endif %}

// Every thread calls this before it loads a weight.
fn prepare(thread: u32) {
{% if format == "nf4" %}
    if thread == 0u {
        levels = array({% for bits in levels %}bitcast<f32>({{ bits }}u << 16u), {% endfor %});
    }
    workgroupBarrier();
{% endif %}
}

fn load_half(panel: u32, half: u32, chunk: u32) -> Half {
{% for r in range(4) %}
{% if format == "bf16" %}
    // Weight i and weight i + 4 share a word.
    let words{{ r }} = line(panel, 4u * half + {{ r }}u, chunk);
    let low{{ r }} = bitcast<vec4<f32>>(words{{ r }} << vec4(16u));
    let high{{ r }} = bitcast<vec4<f32>>(words{{ r }} & vec4(0xffff0000u));
{% elif format == "f16" %}
    let words{{ r }} = line(panel, 4u * half + {{ r }}u, chunk);
    let low{{ r }} = vec4(unpack2x16float(words{{ r }}.x), unpack2x16float(words{{ r }}.y));
    let high{{ r }} = vec4(unpack2x16float(words{{ r }}.z), unpack2x16float(words{{ r }}.w));
{% elif format == "f32" %}
    let low{{ r }} = bitcast<vec4<f32>>(line(panel, 8u * half + {{ 2 * r }}u, chunk));
    let high{{ r }} = bitcast<vec4<f32>>(line(panel, 8u * half + {{ 2 * r + 1 }}u, chunk));
{% elif format == "int8" %}
{% if r % 2 == 0 %}
    let words{{ r // 2 }} = line(panel, 2u * half + {{ r // 2 }}u, chunk);
{% endif %}
    let low{{ r }} = unpack4x8snorm(words{{ r // 2 }}[{{ r % 2 * 2 }}]);
    let high{{ r }} = unpack4x8snorm(words{{ r // 2 }}[{{ r % 2 * 2 + 1 }}]);
{% else %}
{% if r == 0 %}
    let words = line(panel, half, chunk);
{% endif %}
    let low{{ r }} = nibbles(words[{{ r }}]);
    let high{{ r }} = nibbles(words[{{ r }}] >> 16u);
{% endif %}
{% endfor %}
{% if format in ["int8", "nf4"] %}
    let pairs = words_of_weights(panel * WEIGHTS_ROW + {{ scales_at }}u + chunk / 4u);
    let scales = bitcast<vec4<f32>>(select(pairs << vec4(16u), pairs & vec4(0xffff0000u), half == 1u)){{ " * 127.0" if format == "int8" }};
{% else %}
    let scales = vec4(1.0);
{% endif %}
    return Half(mat4x4(low0, low1, low2, low3), mat4x4(high0, high1, high2, high3), scales);
}

// WGSL leaves the result of an overflow open, so exponents are capped.
fn capped_exp(x: vec4<f32>) -> vec4<f32> { return exp(min(x, vec4(80.0))); }
fn sigmoid(x: vec4<f32>) -> vec4<f32> { return 1.0 / (1.0 + capped_exp(-x)); }

fn emit(token: u32, quad: u32, y: vec4<f32>) {
    let at = token * OUTPUT_ROW + quad;
    store_output(at, {{ {
        "store": "y",
        "add": "y + load_output(at)",
        "add_gated": "y * load_gate(at) + load_output(at)",
        "swi_glu": "y",
        "tanh": "2.0 * sigmoid(2.0 * y) - 1.0",
        "sigmoid": "sigmoid(y)",
        "silu": "sigmoid(y) * y",
        "squared_relu": "max(y, vec4(0.0)) * y",
        "decay": "exp(-capped_exp(y))",
        "bounded_decay": "exp(-" ~ decay_bound ~ " * sigmoid(y))",
    }[epilogue] }});
}

// Writes one token's sums for the two halves of a panel.
fn finish(token: u32, panel: u32, first: vec4<f32>, second: vec4<f32>) {
    if token >= work.{{ rows }} || panel >= PANELS {
        return;
    }
    let low = first{{ " + bias[2u * panel]" if biased }};
    let high = second{{ " + bias[2u * panel + 1u]" if biased }};
{% if epilogue == "swi_glu" %}
    emit(token, FIRST_PANEL + panel, sigmoid(low) * low * high);
{% else %}
    emit(token, 2u * (FIRST_PANEL + panel), low);
    emit(token, 2u * (FIRST_PANEL + panel) + 1u, high);
{% endif %}
}

