// This kernel computes the RMS or layer norm of each head, adds RWKV-7's bonus, and applies the gate. The rows of
// `vectors` are the norm's weight, its bias if it is a layer norm, and the weight of the bonus if there is one.

const BONUS_START = {{ 2 if is_layer_norm else 1 }}u * VECTORS_STRIDE;

{{ begin_main() }}
    let token = workgroup_id.y;
    let head = head_of(workgroup_id, thread);
    if token >= step_data.tokens || head >= HEAD_COUNT {
        return;
    }
    let head_start = head * HEAD_SIZE;
    let head_end = head_start + HEAD_SIZE;
    let row_start = token * INPUT_STRIDE;

    var sum = 0.0;
    var bonus = 0.0;
    for (var column = head_start; column < head_end; column++) {
{% if is_layer_norm %}
        sum += input[row_start + column];
{% endif %}
{% if has_bonus %}
        bonus += receptance[row_start + column] * key[row_start + column] * vectors[BONUS_START + column];
{% endif %}
    }
    let mean = sum / f32(HEAD_SIZE);

    var squares = 0.0;
    for (var column = head_start; column < head_end; column++) {
        let centered = input[row_start + column] - mean;
        squares += centered * centered;
    }
    let scale = inverseSqrt(squares / f32(HEAD_SIZE) + {{ epsilon }});

    let first_column = head_start + thread_in_head(workgroup_id, thread);
    for (var column = first_column; column < head_end; column += THREADS_PER_HEAD) {
        let index = row_start + column;
        let bias = {{ "vectors[VECTORS_STRIDE + column]" if is_layer_norm else "0.0" }};
        let normalized = (input[index] - mean) * scale * vectors[column] + bias;
        output[index] = (normalized{{ " + bonus * value[index]" if has_bonus }}) * gate[index];
    }
}
