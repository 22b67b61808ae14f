//! Defines the tensor index that each file reader returns, and the limits that all readers enforce.

use std::collections::BTreeMap;

use super::Tensor;

pub(super) const MAX_NAME_BYTES: usize = 512;
pub(super) const MAX_AXES: usize = 8;

/// The tensors of a file, by name.
pub(super) type TensorIndex = BTreeMap<String, IndexEntry>;

#[derive(Clone)]
pub(super) enum IndexEntry {
    Tensor(Tensor),
    /// The tensor has an element type of this name, which cannot be read. That is an error only if it is requested.
    UnsupportedDType(String),
}
