//! Reads a whole weights file, so that tests and fuzzers reach every part of its parser.

use std::path::Path;

use super::weights::Checkpoint;
use crate::error::Result;

/// Transposes every tensor of a weights file and reads its values.
pub(crate) fn read_tensors(path: &Path) -> Result<()> {
    let checkpoint = Checkpoint::open(String::new(), &[path.into()])?;
    for name in checkpoint.names() {
        checkpoint.tensor(name)?.transposed()?.values()?;
    }
    Ok(())
}
