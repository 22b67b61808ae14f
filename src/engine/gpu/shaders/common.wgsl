// What every kernel shares. The shaders are Jinja templates: shapes become constants, and register
// tiles are unrolled here, where no driver can decline to.

// The layout is that of `upload.rs`.
struct Step {
    tokens: u32,
    sampled: u32,
    spans: u32,
    candidates: u32,
    splits: u32,
    sampled_at: u32,
    rotations_at: u32,
    words: array<u32>,
}

@group(0) @binding(0) var<storage, read> work: Step;

fn sampled_row(row: u32) -> u32 { return work.words[work.sampled_at + row]; }

// Of a transformer's token.
fn position_of(token: u32) -> u32 { return work.words[3u * token]; }
fn slot_of(token: u32) -> u32 { return work.words[3u * token + 1u]; }
fn pages_of(token: u32) -> u32 { return work.words[3u * token + 2u]; }

// Of a recurrent model's token: its span, and the slot in which the state after it is saved.
const NO_SLOT = 0xffffffffu;
fn span_of(token: u32) -> u32 { return work.words[3u * token]; }
fn snapshot_of(token: u32) -> u32 { return work.words[3u * token + 1u]; }

// A span's rows, the slot with the state before them, and the slot for the state after.
struct Span {
    first: u32,
    end: u32,
    before: u32,
    after: u32,
}

fn span_at(index: u32) -> Span {
    let at = work.rotations_at + 4u * index;
    return Span(work.words[at], work.words[at + 1u], work.words[at + 2u], work.words[at + 3u]);
}

// A buffer is rows of quads: four values, as floats or as halves packed in two words. Some kernels
// see the same rows as single floats, as plain words, or in words of 64 bits.
{% for one in bindings %}
{% set name = one.name %}
@group(0) @binding({{ loop.index }}) var<storage, {{ "read_write" if one.written else "read" }}> {{ name }}: array<{{ one.item }}>;
const {{ name | upper }}_ROW = {{ one.stride }}u;
{% if one.item == "u64" %}
fn load_{{ name }}(at: u32) -> vec4<f32> {
    let both = {{ name }}[at];
    return vec4(unpack2x16float(u32(both)), unpack2x16float(u32(both >> 32u)));
}
{% elif one.item == "vec2<u64>" %}
fn words_of_{{ name }}(at: u32) -> vec4<u32> {
    let pairs = {{ name }}[at];
    return vec4(u32(pairs.x), u32(pairs.x >> 32u), u32(pairs.y), u32(pairs.y >> 32u));
}
fn load_{{ name }}(at: u32) -> vec4<f32> { return bitcast<vec4<f32>>(words_of_{{ name }}(at)); }
{% elif one.item == "vec4<u32>" %}
fn words_of_{{ name }}(at: u32) -> vec4<u32> { return {{ name }}[at]; }
{% elif one.item == "vec2<u32>" %}
fn load_{{ name }}(at: u32) -> vec4<f32> {
    let words = {{ name }}[at];
    return vec4(unpack2x16float(words.x), unpack2x16float(words.y));
}
{% if one.written %}
fn store_{{ name }}(at: u32, quad: vec4<f32>) { {{ name }}[at] = vec2(pack2x16float(quad.xy), pack2x16float(quad.zw)); }
{% endif %}
{% elif one.item == "vec4<f32>" %}
fn load_{{ name }}(at: u32) -> vec4<f32> { return {{ name }}[at]; }
{% if one.written %}
fn store_{{ name }}(at: u32, quad: vec4<f32>) { {{ name }}[at] = quad; }
{% endif %}
{% endif %}
{% endfor %}

// Sums over a workgroup of THREADS threads, a power of two. Every thread calls `share` for each of
// `count` quads, and then `gather`. After that, `total` gives any of the sums to any thread.
{% macro sums(count) %}
{% if subgroups %}
// Nothing is assumed of a subgroup's size, or of which threads are in it.
var<workgroup> partial: array<array<vec4<f32>, THREADS>, {{ count }}>;

fn share(which: u32, quad: vec4<f32>, team: vec3<u32>) {
    let sum = subgroupAdd(quad);
    if team.x == 0u {
        partial[which][team.y] = sum;
    }
}

fn gather(team: vec3<u32>) { workgroupBarrier(); }

fn total(which: u32, team: vec3<u32>) -> vec4<f32> {
    var sum = partial[which][0];
    for (var other = 1u; other < team.z; other++) {
        sum += partial[which][other];
    }
    return sum;
}
{% else %}
var<workgroup> partial: array<array<vec4<f32>, THREADS>, {{ count }}>;

fn share(which: u32, quad: vec4<f32>, team: vec3<u32>) { partial[which][team.y] = quad; }

fn gather(team: vec3<u32>) {
    workgroupBarrier();
    for (var reach = THREADS / 2u; reach > 0u; reach /= 2u) {
        if team.y < reach {
{% for which in range(count) %}
            partial[{{ which }}][team.y] += partial[{{ which }}][team.y + reach];
{% endfor %}
        }
        workgroupBarrier();
    }
}

fn total(which: u32, team: vec3<u32>) -> vec4<f32> { return partial[which][0]; }
{% endif %}
{% endmacro %}

// A kernel's first lines. With `sums`, it has `team`: its place in its subgroup, that one's number, and their count.
{% macro entry(sums=false) %}
@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
{% if sums and subgroups %}
    @builtin(subgroup_invocation_id) member: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
) {
    let team = vec3(member, subgroup, subgroups);
{% else %}
) {
{{ "    let team = vec3(0u, thread, THREADS);" if sums }}
{% endif %}
{% endmacro %}

const THREADS = {{ threads }}u;

