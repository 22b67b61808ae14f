//! Lists the tensors of a safetensors file.

use std::sync::Arc;

use safetensors::{Dtype, tensor::Metadata};

use super::{
    DType, Tensor,
    checkpoint::{LONGEST_NAME, MOST_AXES, TensorIndex},
    tensor::Opened,
};
use crate::{
    error::Result,
    progress::bytes,
    text::{excerpt, printable},
};

/// Some 60,000 tensors. The format allows 100 MB, which can take gigabytes to parse.
const LARGEST_HEADER: u64 = 8 << 20;

/// Whether a file that starts so is one: a length, and then JSON.
pub(super) fn is_start(start: &[u8]) -> bool {
    matches!(start, [_, _, _, _, 0, 0, 0, 0, b'{', ..])
}

pub(super) fn list(file: &Arc<Opened>) -> Result<TensorIndex> {
    let cut = || {
        file.damaged(format!("is truncated or damaged: its {} bytes are not what its header describes", file.length))
    };
    let mut length = [0; 8];
    file.read(0, &mut length)?;
    let length = u64::from_le_bytes(length);
    if length > file.length - 8 {
        return Err(cut());
    }
    if length > LARGEST_HEADER {
        let cause = format!("has a header of {}, and the limit is {}", bytes(length), bytes(LARGEST_HEADER));
        return Err(file.damaged(cause).fix("download it again, or save it in shards with less metadata"));
    }
    let mut header = vec![0; length as usize];
    file.read(8, &mut header)?;
    // Parsing holds each tensor's place to its shape and type.
    let metadata: Metadata = serde_json::from_slice(&header).map_err(|error| {
        file.damaged(format!("is not a safetensors file ({})", printable(&excerpt(&error.to_string(), 200))))
    })?;
    if metadata.data_len() as u64 != file.length - 8 - length {
        return Err(cut());
    }
    let tensors = metadata.tensors().into_iter().map(|(name, info)| {
        if name.len() > LONGEST_NAME || info.shape.len() > MOST_AXES {
            let name = printable(&excerpt(&name, 60));
            return Err(file.damaged(format!(
                "has a tensor {name} with more than {MOST_AXES} axes, or more than {LONGEST_NAME} bytes in its name"
            )));
        }
        let width = match info.dtype {
            Dtype::BF16 => Ok(DType::Bf16),
            Dtype::F16 => Ok(DType::F16),
            Dtype::F32 => Ok(DType::F32),
            other => Err(format!("{other:?}")),
        };
        let offset = 8 + length + info.data_offsets.0 as u64;
        Ok((name, width.map(|width| Tensor::in_file(file.clone(), offset, width, info.shape.clone()))))
    });
    tensors.collect()
}
