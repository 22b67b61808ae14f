// Layer normalization of each head, RWKV-7's bonus, and the gate.

{{ entry() }}
    if group.y >= work.tokens || head_of(group, thread) >= HEADS {
        return;
    }
    let head = head_of(group, thread) * SIZE;
    let row = group.y * INPUT_ROW;
    var sum = 0.0;
    var bonus = 0.0;
    for (var other = head; other < head + SIZE; other++) {
        sum += input[row + other];
{% if has_bonus %}
        bonus += receptance[row + other] * key[row + other] * vectors[2u * VECTORS_ROW + other];
{% endif %}
    }
    let mean = sum / f32(SIZE);
    var squares = 0.0;
    for (var other = head; other < head + SIZE; other++) {
        squares += (input[row + other] - mean) * (input[row + other] - mean);
    }
    for (var column = head + member_of(group, thread); column < head + SIZE; column += SHARERS) {
        let at = row + column;
        let normed = (input[at] - mean) * inverseSqrt(squares / f32(SIZE) + {{ epsilon }}) * vectors[column] + vectors[VECTORS_ROW + column];
        output[at] = (normed{{ " + bonus * value[at]" if has_bonus }}) * gate[at];
    }
}
