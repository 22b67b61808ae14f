//! Reads the quantized block formats of GGUF files, and repacks them without loss for the executors' kernels.
//!
//! To add a format, implement `BlockFormat` in a file of its own, and list it in `table.rs`. The kernels know only a
//! format's `BlockLayout`, so they need no change.

mod fields;
mod format;
mod panel;
mod q4_0;
mod q4_1;
mod q4_k;
mod q5_0;
mod q5_1;
mod q5_k;
mod q6_k;
mod q8_0;
mod table;

pub(crate) use self::{
    format::{BlockLayout, BlockOffset, BlockType},
    panel::{BlockPanel, CodePlace, QUAD_SIZE, RUN_SIZE},
    table::BLOCK_TYPES,
};
