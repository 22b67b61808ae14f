// This kernel computes RWKV-4's WKV recurrence, with a thread for each column of each span. The rows of `vectors` are
// the decay and the bonus.

const WIDTH = {{ width }}u;
// This is the exponent of an empty past, which makes its weight zero.
const EMPTY_EXPONENT = -1e30;

// This is the state of one column. The numerator and the denominator are divided by exp(exponent), so they cannot
// overflow.
struct WeightedMean {
    numerator: f32,
    denominator: f32,
    exponent: f32,
}

// Returns the mean with one more value, whose weight is exp(log_weight).
fn with_value(past: WeightedMean, v: f32, log_weight: f32) -> WeightedMean {
    let exponent = max(past.exponent, log_weight);
    let past_weight = exp(past.exponent - exponent);
    let new_weight = exp(log_weight - exponent);
    return WeightedMean(
        past_weight * past.numerator + new_weight * v,
        past_weight * past.denominator + new_weight,
        exponent,
    );
}

fn load_state(slot: u32, column: u32) -> WeightedMean {
    let index = slot * STATE_STRIDE + column;
    return WeightedMean(state[index], state[index + WIDTH], state[index + 2u * WIDTH]);
}

fn store_state(slot: u32, column: u32, mean: WeightedMean) {
    let index = slot * STATE_STRIDE + column;
    state[index] = mean.numerator;
    state[index + WIDTH] = mean.denominator;
    state[index + 2u * WIDTH] = mean.exponent;
}

{{ begin_main() }}
    let column = workgroup_id.x * THREADS + thread;
    if workgroup_id.y >= step_data.spans || column >= WIDTH {
        return;
    }
    let span = read_span(workgroup_id.y);
    let decay = vectors[column];
    let bonus = vectors[VECTORS_STRIDE + column];

    var past = load_state(span.from_slot, column);
    for (var token = span.first_token; token < span.end_token; token++) {
        let index = token * KEY_STRIDE + column;
        past.exponent = select(past.exponent, EMPTY_EXPONENT, past.denominator == 0.0);
        let with_bonus = with_value(past, value[index], bonus + key[index]);
        output[index] = receptance[index] * with_bonus.numerator / with_bonus.denominator;

        past.exponent += decay;
        past = with_value(past, value[index], key[index]);
        if snapshot_slot_of(token) != NO_SLOT {
            store_state(snapshot_slot_of(token), column, past);
        }
    }
    store_state(span.to_slot, column, past);
}
