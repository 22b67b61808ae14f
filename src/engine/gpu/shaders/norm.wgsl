// RMS or layer normalization: a workgroup for each row. The padding of a row is zero, and stays so.

const WIDTH = {{ width }}u;
{{ sums(1) }}

{{ entry(sums=true) }}
    let row = group.y;
    if row >= work.{{ rows }} {
        return;
    }
    let source = {{ "sampled_row(row)" if picks else "row" }} * INPUT_ROW;

    var mean = 0.0;
{% if centres %}
    var values = vec4(0.0);
    for (var at = thread; at < INPUT_ROW; at += THREADS) {
        values += load_input(source + at);
    }
    share(0u, values, team);
    gather(team);
    mean = dot(total(0u, team), vec4(1.0)) / f32(WIDTH);
    workgroupBarrier();
{% endif %}

    var squares = vec4(0.0);
    for (var at = thread; at < INPUT_ROW; at += THREADS) {
        let quad = select(vec4(0.0), load_input(source + at) - mean, 4u * at + vec4(0u, 1u, 2u, 3u) < vec4(WIDTH));
        squares = fma(quad, quad, squares);
    }
    share(0u, squares, team);
    gather(team);
    let scale = inverseSqrt(dot(total(0u, team), vec4(1.0)) / f32(WIDTH) + {{ epsilon }});

    for (var at = thread; at < INPUT_ROW; at += THREADS) {
        let quad = (load_input(source + at) - mean) * scale * vectors[at];
        store_output(row * OUTPUT_ROW + at, quad{{ " + vectors[VECTORS_ROW + at]" if centres }});
    }
}
