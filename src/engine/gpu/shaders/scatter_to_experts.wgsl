// This kernel copies a token's row to each of its routed rows. It has a thread for each `vec4` of the input.

const PER_TOKEN = {{ routing.per_token }}u;

{{ begin_main() }}
    let token = workgroup_id.y;
    let column = workgroup_id.x * THREADS + thread;
    if token >= step_data.tokens || column >= INPUT_STRIDE {
        return;
    }
    let x = load_input(token * INPUT_STRIDE + column);
    for (var choice = token * PER_TOKEN; choice < (token + 1u) * PER_TOKEN; choice++) {
        store_output(choice_rows[choice] * OUTPUT_STRIDE + column, x);
    }
}
