// Causal attention with an online softmax: a workgroup for each token and head.
//
// The keys pass in blocks of one a thread. First each thread scores its key. Then the threads form
// TEAMS teams, one thread for each quad of the head, and each team folds its share of the block into
// a running softmax of its own. The teams are merged once, at the end.
//
// A few tokens cannot fill a GPU. With `splits`, several workgroups take turns at the blocks of one
// token and head, and leave their running softmax for `attention_merge`.

{% set head = heads.size // 4 %}
const HEAD = {{ head }}u;
const TEAMS = {{ teams }}u;
const KEYS = {{ heads.kv }}u * HEAD;
const PAGE = {{ page }}u;
// Stands in for minus infinity, which WGSL does not promise.
const NOTHING = -1e30;

var<workgroup> query: array<vec4<f32>, HEAD>;
var<workgroup> scores: array<f32, THREADS>;
var<workgroup> places: array<u32, THREADS>;
var<workgroup> team_mixed: array<vec4<f32>, THREADS>;
// (best score, sum of weights)
var<workgroup> team_scale: array<vec2<f32>, TEAMS>;

{{ entry() }}
    let token = group.y;
    if token >= work.tokens {
        return;
    }
    let last = position_of(token);
    let pages = pages_of(token);
    let kv_head = group.x / {{ heads.query // heads.kv }}u;
    let team = thread / HEAD;
    let quad = thread % HEAD;
    if team == 0u {
        query[quad] = load_queries(token * QUERIES_ROW + group.x * HEAD + quad) * inverseSqrt({{ heads.size }}.0);
    }
    workgroupBarrier();

    var best = NOTHING;
    var total = 0.0;
    var mixed = vec4(0.0);
    let start = {{ "last - min(last, " ~ (window - 1) ~ "u)" if window else "0u" }};
    for (var first = start + group.z * THREADS; first <= last; first += THREADS{{ " * work.splits" if splits }}) {
        // A thread past the end reads the last key again, never what another request left behind.
        let key = min(first + thread, last);
        let place = (work.words[pages + key / PAGE] * PAGE + key % PAGE) * KEYS + kv_head * HEAD;
        var product = vec4(0.0);
{% for q in range(head) %}
        product = fma(query[{{ q }}], load_keys(place + {{ q }}u), product);
{% endfor %}
        scores[thread] = select(NOTHING, dot(product, vec4(1.0)), first + thread <= last);
        places[thread] = place;
        workgroupBarrier();

        // The team's first key is real here, so `highest` is a real score and the others' weights are zero.
        if first + team * HEAD <= last {
            var highest = best;
{% for k in range(head) %}
            let score{{ k }} = scores[team * HEAD + {{ k }}u];
            highest = max(highest, score{{ k }});
{% endfor %}
            let kept = exp(best - highest);
            best = highest;
            total *= kept;
            mixed *= kept;
{% for k in range(head) %}
            let weight{{ k }} = exp(score{{ k }} - best);
            total += weight{{ k }};
            mixed = fma(vec4(weight{{ k }}), load_values(places[team * HEAD + {{ k }}u] + quad), mixed);
{% endfor %}
        }
        workgroupBarrier();
    }

    team_mixed[thread] = mixed;
    if quad == 0u {
        team_scale[team] = vec2(best, total);
    }
    workgroupBarrier();
    if team == 0u {
        for (var other = 1u; other < TEAMS; other++) {
            let scale = team_scale[other];
            let highest = max(best, scale.x);
            let ours = exp(best - highest);
            let theirs = exp(scale.x - highest);
            best = highest;
            total = total * ours + scale.y * theirs;
            mixed = mixed * ours + team_mixed[other * HEAD + quad] * theirs;
        }
{% if splits %}
        let at = ((token * {{ heads.query }}u + group.x) * work.splits + group.z) * (HEAD + 1u);
        output[at + quad] = mixed;
        if quad == 0u {
            output[at + HEAD] = vec4(best, total, 0.0, 0.0);
        }
{% else %}
        store_output(token * OUTPUT_ROW + group.x * HEAD + quad, mixed / total);
{% endif %}
    }
}
