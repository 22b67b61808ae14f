//! Handles the two ways in which llama.cpp's converter builds rotary position embeddings (RoPE) into a file's tensors.

use crate::{
    engine::{architectures::ModelConfig, weights::Checkpoint},
    error::Result,
};

const FREQUENCY_DIVISORS: &str = "rope_freqs.weight";

/// Puts the rows of each query and key head back into two halves. For Llama, the converter has interleaved them.
pub(super) fn restore_rotary_order(config: &ModelConfig, checkpoint: &mut Checkpoint) -> Result<()> {
    let head_size = config.heads().size;
    let row_in_file = move |row: usize| {
        let head_start = row - row % head_size;
        let pair = row % (head_size / 2);
        let half = row % head_size / (head_size / 2);
        head_start + 2 * pair + half
    };
    for layer in 0..config.num_hidden_layers {
        for (projection, rows) in [("q_proj", config.query_size()), ("k_proj", config.kv_size())] {
            let weight_name = format!("model.layers.{layer}.self_attn.{projection}.weight");
            let weight = checkpoint.use_tensor(&weight_name, &[rows, config.hidden_size])?;
            checkpoint.insert(&weight_name, weight.reorder_rows(row_in_file)?);

            let bias_name = format!("model.layers.{layer}.self_attn.{projection}.bias");
            if checkpoint.has_tensor(&bias_name) {
                let bias = checkpoint.tensor(&bias_name)?.clone();
                if bias.shape != [rows] {
                    let cause = format!("has shape {:?}, but the model needs [{rows}]", bias.shape);
                    return Err(checkpoint.tensor_error(&bias_name, cause));
                }
                checkpoint.insert(&bias_name, bias.reorder_rows(row_in_file)?);
            }
        }
    }
    Ok(())
}

/// Divides each frequency by its value in `rope_freqs`, if there is such a tensor. It stands for Llama 3's scaling.
pub(in crate::engine::architectures) fn apply_frequency_divisors(
    frequencies: &mut [f32],
    checkpoint: &Checkpoint,
) -> Result<()> {
    if !checkpoint.has_tensor(FREQUENCY_DIVISORS) {
        return Ok(());
    }
    let divisors = checkpoint.use_tensor(FREQUENCY_DIVISORS, &[frequencies.len()])?.values()?;
    for (frequency, divisor) in frequencies.iter_mut().zip(divisors) {
        if !divisor.is_normal() || divisor < 0.0 {
            return Err(checkpoint
                .tensor_error(FREQUENCY_DIVISORS, format!("has the value {divisor}, which is not a positive number")));
        }
        *frequency /= divisor;
    }
    Ok(())
}
