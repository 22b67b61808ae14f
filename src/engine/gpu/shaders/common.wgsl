// This file opens every kernel. It declares the step and the kernel's buffers, and has macros for the entry point and
// for sums over a workgroup.
//
// The shaders are Jinja templates. Shapes become constants, and register tiles are unrolled in the template, so that
// unrolling does not depend on the driver.

{% if uses_f16 %}
enable f16;
{% endif %}
{% if matrix_size %}
enable wgpu_cooperative_matrix;
{% endif %}

const THREADS = {{ threads }}u;

// `upload.rs` writes this struct and describes its layout. The offsets are indices into `words`.
struct Step {
    tokens: u32,
    sampled: u32,
    spans: u32,
    top_k: u32,
    kv_splits: u32,
    single_tokens: u32,
    query_tiles: u32,
    sampled_rows_offset: u32,
    model_data_offset: u32,
    attention_tokens_offset: u32,
    selections_offset: u32,
    words: array<u32>,
}

@group(0) @binding(0) var<storage, read> step_data: Step;

// Returns the index of the token that a sampled row belongs to.
fn sampled_token(row: u32) -> u32 { return step_data.words[step_data.sampled_rows_offset + row]; }

fn step_float(offset: u32) -> f32 { return bitcast<f32>(step_data.words[offset]); }

const WORDS_PER_TOKEN = 5u;

// These functions read the words that place a token in the KV cache.
fn position_of(token: u32) -> u32 { return step_data.words[WORDS_PER_TOKEN * token]; }
fn cache_slot_of(token: u32) -> u32 { return step_data.words[WORDS_PER_TOKEN * token + 1u]; }
fn page_table_offset_of(token: u32) -> u32 { return step_data.words[WORDS_PER_TOKEN * token + 2u]; }

// These functions read the words that concern the recurrent state. The snapshot slot receives the state after the token.
const NO_SLOT = 0xffffffffu;
fn span_index_of(token: u32) -> u32 { return step_data.words[WORDS_PER_TOKEN * token + 3u]; }
fn snapshot_slot_of(token: u32) -> u32 { return step_data.words[WORDS_PER_TOKEN * token + 4u]; }

// A span of a recurrent model reads its state from one slot, and leaves it in another or in the same one.
struct Span {
    first_token: u32,
    end_token: u32,
    from_slot: u32,
    to_slot: u32,
}

fn read_span(index: u32) -> Span {
    let offset = step_data.sampled_rows_offset + step_data.sampled + 4u * index;
    return Span(
        step_data.words[offset],
        step_data.words[offset + 1u],
        step_data.words[offset + 2u],
        step_data.words[offset + 3u],
    );
}

// Each binding gets a variable, and a constant with the number of elements in a row. A binding of vectors also gets
// functions that load and store four values, whether the buffer holds them as f32, as packed f16 or in 64-bit words.
// The binding called `vectors` has a row for each of the op's weight vectors, in the order of `Op::vectors`.
{% for binding in bindings %}
{% set name = binding.name %}
{% set access = "read_write" if binding.is_writable else "read" %}
@group(0) @binding({{ loop.index }}) var<storage, {{ access }}> {{ name }}: array<{{ binding.element_type }}>;
const {{ name | upper }}_STRIDE = {{ binding.stride }}u;
{% if binding.element_type == "u64" %}
fn load_{{ name }}(index: u32) -> vec4<f32> {
    let packed = {{ name }}[index];
    return vec4(unpack2x16float(u32(packed)), unpack2x16float(u32(packed >> 32u)));
}
{% elif binding.element_type == "vec2<u64>" %}
fn load_{{ name }}_words(index: u32) -> vec4<u32> {
    let packed = {{ name }}[index];
    return vec4(u32(packed.x), u32(packed.x >> 32u), u32(packed.y), u32(packed.y >> 32u));
}
fn load_{{ name }}(index: u32) -> vec4<f32> { return bitcast<vec4<f32>>(load_{{ name }}_words(index)); }
{% elif binding.element_type == "vec4<u32>" %}
fn load_{{ name }}_words(index: u32) -> vec4<u32> { return {{ name }}[index]; }
{% elif binding.element_type == "vec2<u32>" %}
fn load_{{ name }}(index: u32) -> vec4<f32> {
    let packed = {{ name }}[index];
    return vec4(unpack2x16float(packed.x), unpack2x16float(packed.y));
}
{% if binding.is_writable %}
fn store_{{ name }}(index: u32, x: vec4<f32>) { {{ name }}[index] = vec2(pack2x16float(x.xy), pack2x16float(x.zw)); }
{% endif %}
{% elif binding.element_type == "vec4<f32>" %}
fn load_{{ name }}(index: u32) -> vec4<f32> { return {{ name }}[index]; }
{% if binding.is_writable %}
fn store_{{ name }}(index: u32, x: vec4<f32>) { {{ name }}[index] = x; }
{% endif %}
{% endif %}
{% endfor %}

// A reduction first combines the threads of each subgroup. Without subgroup operations, each thread counts as a
// subgroup of its own.
struct Subgroup {
    // This is the thread's index within the subgroup.
    lane: u32,
    // This is the subgroup's index within the workgroup.
    index: u32,
    count: u32,
}

// This macro declares `count` sums of a `vec4` over the workgroup, whose size must be a power of two. Every thread
// calls `add_to_sum` once for each sum, and then `reduce_sums`. After that, any thread may call `read_sum`.
{% macro workgroup_sums(count) %}
var<workgroup> partial_sums: array<array<vec4<f32>, {{ max_subgroups }}>, {{ count }}>;

{% if use_subgroups %}
fn add_to_sum(sum_index: u32, term: vec4<f32>, subgroup: Subgroup) {
    let sum = subgroupAdd(term);
    if subgroup.lane == 0u {
        partial_sums[sum_index][subgroup.index] = sum;
    }
}

fn reduce_sums(subgroup: Subgroup) { workgroupBarrier(); }

fn read_sum(sum_index: u32, subgroup: Subgroup) -> vec4<f32> {
    var sum = partial_sums[sum_index][0];
    for (var other = 1u; other < subgroup.count; other++) {
        sum += partial_sums[sum_index][other];
    }
    return sum;
}
{% else %}
fn add_to_sum(sum_index: u32, term: vec4<f32>, subgroup: Subgroup) { partial_sums[sum_index][subgroup.index] = term; }

fn reduce_sums(subgroup: Subgroup) {
    workgroupBarrier();
    for (var stride = THREADS / 2u; stride > 0u; stride /= 2u) {
        if subgroup.index < stride {
{% for i in range(count) %}
            partial_sums[{{ i }}][subgroup.index] += partial_sums[{{ i }}][subgroup.index + stride];
{% endfor %}
        }
        workgroupBarrier();
    }
}

fn read_sum(sum_index: u32, subgroup: Subgroup) -> vec4<f32> { return partial_sums[sum_index][0]; }
{% endif %}
{% endmacro %}

// This macro opens the body of `main`, and defines `workgroup_id`, `workgroup_count` and `thread`. With `reduces`, it
// defines `subgroup` too. The kernel closes the body.
{% macro begin_main(reduces=false) %}
@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) workgroup_id: vec3<u32>,
    @builtin(num_workgroups) workgroup_count: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
{% if reduces and (use_subgroups or matrix_size) %}
    @builtin(subgroup_invocation_id) subgroup_lane: u32,
    @builtin(subgroup_id) subgroup_index: u32,
    @builtin(num_subgroups) subgroup_count: u32,
) {
    let subgroup = Subgroup(subgroup_lane, subgroup_index, subgroup_count);
{% elif reduces %}
) {
    let subgroup = Subgroup(0u, thread, THREADS);
{% else %}
) {
{% endif %}
{% endmacro %}

