// Picks the largest logits of a row, in two passes: each of GROUPS workgroups takes a slice of the
// vocabulary, and then one workgroup takes what they found.
//
// A candidate is (key, inverted id). Keys order as the logits do, so the larger pair is the better one,
// and (0, 0) is none. A result is (largest logit, sum of exp(logit - largest)), and then the candidates.
// That sum is negative if a logit was not finite.

const GROUPS = {{ groups }}u;
const SLICE = ({{ width }}u + GROUPS - 1u) / GROUPS;

{{ sums(1) }}
var<workgroup> contest: array<vec2<u32>, THREADS>;

fn key_of(bits: u32) -> u32 { return select(bits | 0x80000000u, ~bits, bits >= 0x80000000u); }
fn logit_of(key: u32) -> f32 { return bitcast<f32>(select(~key, key & 0x7fffffffu, key >= 0x80000000u)); }
fn beats(one: vec2<u32>, other: vec2<u32>) -> bool { return one.x > other.x || (one.x == other.x && one.y > other.y); }

// The best of this thread's candidates that `limit` beats.
fn best_below(limit: vec2<u32>, group: vec3<u32>, thread: u32) -> vec2<u32> {
    var best = vec2(0u);
{% if first %}
    for (var id = group.x * SLICE + thread; id < min((group.x + 1u) * SLICE, {{ width }}u); id += THREADS) {
        let one = vec2(key_of(bitcast<u32>(input[group.y * INPUT_ROW + id])), ~id);
{% else %}
    for (var at = thread; at < GROUPS * work.candidates; at += THREADS) {
        let place = 2u * ((group.y * GROUPS + at / work.candidates) * (work.candidates + 1u) + 1u + at % work.candidates);
        let one = vec2(input[place], input[place + 1u]);
{% endif %}
        best = select(best, one, beats(one, best) && beats(limit, one));
    }
    return best;
}

fn winner(own: vec2<u32>, team: vec3<u32>) -> vec2<u32> {
{% if subgroups %}
    let key = subgroupMax(own.x);
    let ours = vec2(key, subgroupMax(select(0u, own.y, own.x == key)));
    if team.x == 0u {
        contest[team.y] = ours;
    }
    workgroupBarrier();
    var best = contest[0];
    for (var other = 1u; other < team.z; other++) {
        best = select(best, contest[other], beats(contest[other], best));
    }
{% else %}
    contest[team.y] = own;
    workgroupBarrier();
    for (var reach = THREADS / 2u; reach > 0u; reach /= 2u) {
        if team.y < reach && beats(contest[team.y + reach], contest[team.y]) {
            contest[team.y] = contest[team.y + reach];
        }
        workgroupBarrier();
    }
    let best = contest[0];
{% endif %}
    workgroupBarrier();
    return best;
}

{{ entry(sums=true) }}
    if group.y >= work.sampled {
        return;
    }
    let result = 2u * {{ "(group.y * GROUPS + group.x)" if first else "group.y" }} * (work.candidates + 1u);
    var own = best_below(vec2(0xffffffffu), group, thread);
    var largest = -3e38;
    for (var rank = 0u; rank < work.candidates; rank++) {
        let best = winner(own, team);
        if rank == 0u && best.x != 0u {
            largest = logit_of(best.x);
        }
        if thread == 0u {
            output[result + 2u * rank + 2u] = best.x;
            output[result + 2u * rank + 3u] = best.y;
        }
        if all(own == best) && best.x != 0u && rank + 1u < work.candidates {
            own = best_below(best, group, thread);
        }
    }

    // The sum, and how many of its terms were not finite.
    var sum = vec4(0.0);
{% if first %}
    for (var id = group.x * SLICE + thread; id < min((group.x + 1u) * SLICE, {{ width }}u); id += THREADS) {
        let logit = input[group.y * INPUT_ROW + id];
        sum += vec4(exp(logit - largest), f32((bitcast<u32>(logit) & 0x7f800000u) == 0x7f800000u), 0.0, 0.0);
    }
{% else %}
    for (var part = thread; part < GROUPS; part += THREADS) {
        let place = 2u * (group.y * GROUPS + part) * (work.candidates + 1u);
        let theirs = bitcast<vec2<f32>>(vec2(input[place], input[place + 1u]));
        sum += vec4(theirs.y * exp(max(theirs.x - largest, -100.0)), f32(theirs.y < 0.0), 0.0, 0.0);
    }
{% endif %}
    share(0u, sum, team);
    gather(team);
    if thread == 0u {
        let whole = total(0u, team);
        output[result] = bitcast<u32>(largest);
        output[result + 1u] = bitcast<u32>(select(whole.x, -1.0, whole.y > 0.0));
    }
}
