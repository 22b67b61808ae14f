//! Reads the tensor index of a safetensors file, which consists of a header length, a JSON header and the data.

use std::sync::Arc;

use safetensors::{Dtype, tensor::Metadata};

use super::{
    DType, StoredType, Tensor,
    file::WeightsFile,
    index::{IndexEntry, MAX_AXES, MAX_NAME_BYTES, TensorIndex},
};
use crate::{
    error::{Error, Result},
    progress::format_bytes,
    text::{escape_for_terminal, excerpt},
};

/// The header follows its own length, which is a little-endian `u64`.
const HEADER_START: u64 = 8;
/// This limit is enough for some 60,000 tensors. The format allows 100 MB, which can take gigabytes to parse.
const MAX_HEADER_BYTES: u64 = 8 << 20;

/// Returns whether a file starts with a plausible header length and then JSON.
pub(super) fn is_safetensors(signature: &[u8]) -> bool {
    matches!(signature, [_, _, _, _, 0, 0, 0, 0, b'{', ..])
}

pub(super) fn read_index(file: &Arc<WeightsFile>) -> Result<TensorIndex> {
    let header = read_header(file)?;
    // Parsing also checks each tensor's offsets against its shape and type.
    let metadata: Metadata = serde_json::from_slice(&header).map_err(|error| {
        file.error(format!("is not a safetensors file ({})", escape_for_terminal(&excerpt(&error.to_string(), 200))))
    })?;
    let data_start = HEADER_START + header.len() as u64;
    if metadata.data_len() as u64 != file.length - data_start {
        return Err(length_mismatch(file));
    }

    let mut index = TensorIndex::new();
    for (name, info) in metadata.tensors() {
        if name.len() > MAX_NAME_BYTES || info.shape.len() > MAX_AXES {
            let name = escape_for_terminal(&excerpt(&name, 60));
            return Err(file.error(format!(
                "has a tensor {name} with more than {MAX_AXES} axes, or more than {MAX_NAME_BYTES} bytes in its name"
            )));
        }
        let offset = data_start + info.data_offsets.0 as u64;
        let tensor_of = |dtype| {
            IndexEntry::Tensor(Tensor::in_file(file.clone(), offset, StoredType::Float(dtype), info.shape.clone()))
        };
        let entry = match info.dtype {
            Dtype::BF16 => tensor_of(DType::Bf16),
            Dtype::F16 => tensor_of(DType::F16),
            Dtype::F32 => tensor_of(DType::F32),
            other => IndexEntry::UnsupportedDType(format!("{other:?}")),
        };
        index.insert(name, entry);
    }
    Ok(index)
}

fn read_header(file: &WeightsFile) -> Result<Vec<u8>> {
    let mut length = [0; HEADER_START as usize];
    file.read_at(0, &mut length)?;
    let length = u64::from_le_bytes(length);
    if length > file.length - HEADER_START {
        return Err(length_mismatch(file));
    }
    if length > MAX_HEADER_BYTES {
        let cause =
            format!("has a header of {}, and the limit is {}", format_bytes(length), format_bytes(MAX_HEADER_BYTES));
        return Err(file.error(cause).fix("download it again, or save it in shards with less metadata"));
    }
    let mut header = vec![0; length as usize];
    file.read_at(HEADER_START, &mut header)?;
    Ok(header)
}

fn length_mismatch(file: &WeightsFile) -> Error {
    file.error(format!("is truncated or damaged: its {} bytes are not what its header describes", file.length))
}
