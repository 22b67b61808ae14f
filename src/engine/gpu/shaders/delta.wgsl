// The terms of RWKV-7's delta rule.

{{ entry() }}
    if group.y >= work.tokens || head_of(group, thread) >= HEADS {
        return;
    }
    let head = head_of(group, thread) * SIZE;
    let row = group.y * KEY_ROW;
    var squares = 0.0;
    for (var other = head; other < head + SIZE; other++) {
        let scaled = key[row + other] * vectors[other];
        squares += scaled * scaled;
    }
    for (var column = head + member_of(group, thread); column < head + SIZE; column += SHARERS) {
        let at = row + column;
        let unit = key[at] * vectors[column] / max(sqrt(squares), 1e-12);
        removal[at] = unit;
        written[at] = key[at] * (1.0 + (rate[at] - 1.0) * vectors[VECTORS_ROW + column]);
        rate[at] *= unit;
{% if residual %}
        value[at] += (first[at] - value[at]) * portion[at];
{% endif %}
    }
}
