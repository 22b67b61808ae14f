//! What the sources that read a file have in common: selecting its rows, and building entries from them.

mod block_size;
pub(super) mod conversation;
mod entries;
mod in_order;
mod selection;
mod session_entries;
mod trace_text;

pub(super) use self::{
    entries::build_output,
    in_order::{RowSource, select_in_order},
    selection::{DropReason, RowDecision, RowSelection, SelectedRow, describe_drops},
};
