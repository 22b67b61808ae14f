// The terms of RWKV-7's delta rule.

{{ entry() }}
    if group.y >= work.tokens || column_in_head(group, thread) >= SIZE {
        return;
    }
    let head = head_of(group) * SIZE;
    let row = group.y * KEY_ROW;
    var squares = 0.0;
    for (var other = head; other < head + SIZE; other++) {
        let scaled = key[row + other] * vectors[other];
        squares += scaled * scaled;
    }
    let column = head + column_in_head(group, thread);
    let at = row + column;
    let unit = key[at] * vectors[column] / max(sqrt(squares), 1e-12);
    removal[at] = unit;
    written[at] = key[at] * (1.0 + (rate[at] - 1.0) * vectors[VECTORS_ROW + column]);
    rate[at] *= unit;
{% if residual %}
    value[at] += (first[at] - value[at]) * portion[at];
{% endif %}
}
