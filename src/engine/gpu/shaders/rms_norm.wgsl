// RMS normalization: a workgroup for each row. The padding of a row is zero, and stays so.

const THREADS = {{ threads }}u;
const QUADS = {{ input.stride }}u;

{{ quads(1, "input", input.half, "read") }}
{{ quads(2, "output", output.half, "read_write") }}
@group(0) @binding(3) var<storage, read> weight: array<vec4<f32>>;

var<workgroup> partial: array<f32, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = group.y;
    if row >= work.{{ output.rows }} {
        return;
    }
    let source = {{ "row" if input.rows == output.rows else "work.words[work.sampled_at + row]" }} * QUADS;

    var squares = vec4(0.0);
    for (var at = thread; at < QUADS; at += THREADS) {
        let quad = load_input(source + at);
        squares = fma(quad, quad, squares);
    }
    partial[thread] = dot(squares, vec4(1.0));
    workgroupBarrier();
    for (var reach = THREADS / 2u; reach > 0u; reach /= 2u) {
        if thread < reach {
            partial[thread] += partial[thread + reach];
        }
        workgroupBarrier();
    }

    let scale = inverseSqrt(partial[0] / {{ width }}.0 + {{ epsilon }});
    for (var at = thread; at < QUADS; at += THREADS) {
        store_output(row * QUADS + at, load_input(source + at) * scale * weight[at]);
    }
}
