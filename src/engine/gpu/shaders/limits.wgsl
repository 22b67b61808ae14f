// This kernel measures one limit of a device. It does only the work that is counted, and stores a result that depends
// on all of it. `limits.rs` counts that work.

const ROUNDS = {{ rounds }}u;

{{ begin_main(reduces=limit == "matrix") }}
{% if limit == "bandwidth" %}
    var sum = vec4(0.0);
    let start = workgroup_id.x * THREADS * ROUNDS * {{ chains }}u + thread;
    for (var round = 0u; round < ROUNDS; round++) {
{% for i in range(chains) %}
        sum += load_input(start + (round * {{ chains }}u + {{ i }}u) * THREADS);
{% endfor %}
    }
    let result = dot(sum, vec4(1.0));
{% elif limit == "matrix" %}
    for (var index = thread; index < {{ matrix_size * matrix_size }}u; index += THREADS) {
        operands[index] = f16(load_input(index).x);
    }
    workgroupBarrier();
{% set square = "coop_mat" ~ matrix_size ~ "x" ~ matrix_size %}
    let left = coopLoadT<{{ square }}<f16, A>>(&operands[0], {{ matrix_size }}u);
    let right = coopLoad<{{ square }}<f16, B>>(&operands[0], {{ matrix_size }}u);
    for (var index = thread; index < {{ chains * matrix_size * matrix_size }}u; index += THREADS) {
        sums[index] = load_input(index).y;
    }
    workgroupBarrier();
    // Each chain starts from other values, or a compiler could compute only one.
{% for i in range(chains) %}
    var sum{{ i }} = coopLoadT<{{ square }}<f32, C>>(&sums[{{ i * matrix_size * matrix_size }}], {{ matrix_size }}u);
{% endfor %}
    for (var round = 0u; round < ROUNDS; round++) {
{% for i in range(chains) %}
        sum{{ i }} = coopMultiplyAdd(left, right, sum{{ i }});
{% endfor %}
    }
{% for i in range(chains) %}
    coopStoreT(sum{{ i }}, &sums[{{ i * matrix_size * matrix_size }}], {{ matrix_size }}u);
{% endfor %}
    workgroupBarrier();
    let result = sums[thread * {{ chains * matrix_size * matrix_size }}u / THREADS];
    if thread == 0u && workgroup_id.x == 0u {
        output[0] = f32(subgroup.count);
    }
{% else %}
{% set vector = {"f32": "vec4<f32>", "f16": "vec4<f16>", "integer": "vec4<i32>"}[limit] %}
    let factor = {{ vector }}(load_input(thread));
{% for i in range(chains) %}
    var sum{{ i }} = {{ vector }}(load_input(thread + {{ i + 1 }}u));
{% endfor %}
    for (var round = 0u; round < ROUNDS; round++) {
{% for i in range(chains) %}
{% if limit == "integer" %}
        sum{{ i }} += vec4({% for k in range(4) %}dot4I8Packed(u32(sum{{ i }}[{{ k }}]), u32(factor[{{ k }}])), {% endfor %});
{% else %}
        sum{{ i }} = fma(sum{{ i }}, factor, factor);
{% endif %}
{% endfor %}
    }
    let result = dot(vec4<f32>({% for i in range(chains) %}sum{{ i }} + {% endfor %}factor), vec4(1.0));
{% endif %}
    // The inputs are such that this is hardly ever true, but a compiler cannot know that.
    if result == -12345.0 && thread > 0u {
        output[thread] = result;
    }
}
{% if limit == "matrix" %}

var<workgroup> operands: array<f16, {{ matrix_size * matrix_size }}>;
var<workgroup> sums: array<f32, {{ chains * matrix_size * matrix_size }}>;
{% endif %}
