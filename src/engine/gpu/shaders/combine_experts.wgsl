// This kernel adds a token's weighted routed rows to its output. It has a thread for each `vec4` of the output.

const PER_TOKEN = {{ routing.per_token }}u;

{{ begin_main() }}
    let token = workgroup_id.y;
    let column = workgroup_id.x * THREADS + thread;
    if token >= step_data.tokens || column >= INPUT_STRIDE {
        return;
    }
    let index = token * OUTPUT_STRIDE + column;
    var sum = load_output(index);
    for (var choice = token * PER_TOKEN; choice < (token + 1u) * PER_TOKEN; choice++) {
        sum += choice_weights[choice] * load_input(choice_rows[choice] * INPUT_STRIDE + column);
    }
    store_output(index, sum);
}
