// This kernel computes the terms of RWKV-7's delta rule: the removal key, the replacement key, the scaled learning rate
// and the value residual. The rows of `vectors` are the removal key's scale and the learning rate's mix weight.

// This lower bound on the norm of a removal key avoids a division by zero.
const MIN_NORM = 1e-12;

{{ begin_main() }}
    let token = workgroup_id.y;
    let head = head_of(workgroup_id, thread);
    if token >= step_data.tokens || head >= HEAD_COUNT {
        return;
    }
    let head_start = head * HEAD_SIZE;
    let head_end = head_start + HEAD_SIZE;
    let row_start = token * KEY_STRIDE;

    var squares = 0.0;
    for (var column = head_start; column < head_end; column++) {
        let scaled_key = key[row_start + column] * vectors[column];
        squares += scaled_key * scaled_key;
    }

    let first_column = head_start + thread_in_head(workgroup_id, thread);
    for (var column = first_column; column < head_end; column += THREADS_PER_HEAD) {
        let index = row_start + column;
        let normalized_key = key[index] * vectors[column] / max(sqrt(squares), MIN_NORM);
        removal_key[index] = normalized_key;
        replacement_key[index] = key[index] * (1.0 + (learning_rate[index] - 1.0) * vectors[VECTORS_STRIDE + column]);
        learning_rate[index] *= normalized_key;
{% if has_value_residual %}
        value[index] += (first_value[index] - value[index]) * value_mix[index];
{% endif %}
    }
}
