//! Limits the stop sequences that a client may send.

use crate::error::{Error, Result};

const MAX_STOP_SEQUENCES: usize = 64;
const MAX_STOP_SEQUENCE_BYTES: usize = 1024;

/// Rejects many or long stop sequences, because the engine looks for each of them after every token.
pub(super) fn check_stop_sequences(sequences: &[String]) -> Result<()> {
    let has_long_sequence = sequences.iter().any(|sequence| sequence.len() > MAX_STOP_SEQUENCE_BYTES);
    if sequences.len() > MAX_STOP_SEQUENCES || has_long_sequence {
        return Err(Error::input("`stop` has too many sequences, or too long a one")
            .fix(format!("send at most {MAX_STOP_SEQUENCES}, of up to {MAX_STOP_SEQUENCE_BYTES} bytes")));
    }
    Ok(())
}
