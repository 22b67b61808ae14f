// Joins the parts of a split attention: a thread for each quad. A part is a head's quads, and then (best score, sum of weights).

const HEAD = {{ heads.size // 4 }}u;

{{ entry() }}
    let token = group.y;
    let column = group.x * THREADS + thread;
    if token >= work.tokens || column >= {{ heads.query }}u * HEAD {
        return;
    }
    var best = -1e30;
    var total = 0.0;
    var mixed = vec4(0.0);
    for (var split = 0u; split < work.splits; split++) {
        let at = ((token * {{ heads.query }}u + column / HEAD) * work.splits + split) * (HEAD + 1u);
        let scale = parts[at + HEAD];
        let highest = max(best, scale.x);
        let ours = exp(best - highest);
        let theirs = exp(scale.x - highest);
        best = highest;
        total = total * ours + scale.y * theirs;
        mixed = mixed * ours + parts[at + column % HEAD] * theirs;
    }
    store_output(token * OUTPUT_ROW + column, mixed / total);
}
