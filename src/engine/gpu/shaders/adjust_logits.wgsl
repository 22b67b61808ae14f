// This kernel applies each sampled row's biases and penalties to its logits, with a workgroup for each row.

const WORDS_PER_ADJUSTMENT = 4u;

{{ begin_main() }}
    let row = workgroup_id.y;
    if row >= step_data.sampled {
        return;
    }
    let selection = read_selection(row);
    for (var adjustment = thread; adjustment < selection.adjustment_count; adjustment += THREADS) {
        let offset = selection.adjustments_offset + WORDS_PER_ADJUSTMENT * adjustment;
        let index = row * LOGITS_STRIDE + step_data.words[offset];
        let biased = logits[index] + step_float(offset + 1u);
        let repetition_penalty = step_float(offset + 2u);
        let penalized = select(biased * repetition_penalty, biased / repetition_penalty, biased > 0.0);
        logits[index] = penalized - step_float(offset + 3u);
    }
}
