// This file opens the kernels that carry out a sampled row's `Selection`, which `upload.rs` packs.

const WORDS_PER_SELECTION = 6u;

struct Selection {
    adjustments_offset: u32,
    adjustment_count: u32,
    // This is zero in a row from which no token is drawn.
    temperature: f32,
    top_p: f32,
    min_p: f32,
    share: f32,
}

fn read_selection(row: u32) -> Selection {
    let offset = step_data.selections_offset + WORDS_PER_SELECTION * row;
    return Selection(
        step_data.words[offset],
        step_data.words[offset + 1u],
        step_float(offset + 2u),
        step_float(offset + 3u),
        step_float(offset + 4u),
        step_float(offset + 5u),
    );
}

