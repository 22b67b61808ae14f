//! Makes the tensor index of a GGUF model, and checks each tensor's type and place against its file.

use super::{
    DType, StoredType, Tensor,
    blocks::BLOCK_TYPES,
    file::WeightsFile,
    index::{IndexEntry, TensorIndex},
};
use crate::{
    assets::{GgufFile, GgufTensorInfo},
    error::{Error, Result},
    text::escape_for_terminal,
};

const F32_ID: u32 = 0;
const F16_ID: u32 = 1;
const BF16_ID: u32 = 30;
/// The names of all tensor types, in the order of their numbers. A dash is a number that is no longer in use.
const TYPE_NAMES: &str = "F32 F16 Q4_0 Q4_1 - - Q5_0 Q5_1 Q8_0 Q8_1 Q2_K Q3_K Q4_K Q5_K Q6_K Q8_K IQ2_XXS IQ2_XS \
    IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS I8 I16 I32 I64 F64 IQ1_M BF16 - - - TQ1_0 TQ2_0 - - - MXFP4 NVFP4 Q1_0";

pub(super) fn read_index(parts: &[GgufFile]) -> Result<TensorIndex> {
    let mut index = TensorIndex::new();
    for part in parts {
        add_tensors(part, &mut index)?;
    }
    Ok(index)
}

/// Adds the tensors of one file. As in llama.cpp, each must start where the one before it ends, apart from padding. So
/// a damaged type, shape or offset is noticed, and no weights are read from the wrong place.
fn add_tensors(part: &GgufFile, index: &mut TensorIndex) -> Result<()> {
    let file = part.path.as_deref().map(WeightsFile::open).transpose()?;
    let mut infos: Vec<&GgufTensorInfo> = part.tensors.iter().collect();
    infos.sort_by_key(|info| info.offset);

    let mut next_offset = 0;
    for info in infos {
        let stored_type = stored_type(part, info)?;
        if info.offset != next_offset {
            let cause = format!("starts at byte {} of the data, and not at {next_offset}", info.offset);
            return Err(tensor_error(part, info, &cause));
        }
        let start = part.data_start + info.offset;
        let end = start + stored_type.bytes(info.shape.iter().product()) as u64;
        if let Some(length) = part.length
            && end > length
        {
            let cause = format!("ends at byte {end}, but the file is truncated after {length} bytes");
            return Err(tensor_error(part, info, &cause));
        }
        next_offset = (end - part.data_start).next_multiple_of(part.alignment);

        let tensor = match &file {
            Some(file) => Tensor::in_file(file.clone(), start, stored_type, info.shape.clone()),
            None => Tensor::placeholder(stored_type, info.shape.clone()),
        };
        if index.insert(info.name.clone(), IndexEntry::Tensor(tensor)).is_some() {
            return Err(tensor_error(part, info, "is listed twice"));
        }
    }

    let described_length = part.data_start + next_offset;
    match part.length {
        Some(length) if length > described_length => {
            Err(part.error(format!("it has {length} bytes, but its header describes only {described_length}")))
        }
        _ => Ok(()),
    }
}

fn stored_type(part: &GgufFile, info: &GgufTensorInfo) -> Result<StoredType> {
    let block_type = match info.type_id {
        F32_ID => return Ok(StoredType::Float(DType::F32)),
        F16_ID => return Ok(StoredType::Float(DType::F16)),
        BF16_ID => return Ok(StoredType::Float(DType::Bf16)),
        id => BLOCK_TYPES.iter().find(|block_type| block_type.gguf_id == id),
    };
    let block_type = block_type.ok_or_else(|| unsupported_type(part, info))?;
    let columns = info.shape[info.shape.len() - 1];
    if !columns.is_multiple_of(block_type.layout.size) {
        let name = block_type.name;
        let cause = format!("has rows of {columns} weights, but a block of {name} has {}", block_type.layout.size);
        return Err(tensor_error(part, info, &cause));
    }
    Ok(StoredType::Block(block_type))
}

fn unsupported_type(part: &GgufFile, info: &GgufTensorInfo) -> Error {
    let cause = match TYPE_NAMES.split_whitespace().nth(info.type_id as usize).filter(|&name| name != "-") {
        Some(name) => format!("has the type {name}, which is not supported"),
        None => format!("has the unknown type {}", info.type_id),
    };
    let block_names: Vec<&str> = BLOCK_TYPES.iter().map(|block_type| block_type.name).collect();
    tensor_error(part, info, &cause)
        .fix(format!("use a file that has only F32, F16, BF16, {}, such as a Q4_K_M", block_names.join(", ")))
}

fn tensor_error(part: &GgufFile, info: &GgufTensorInfo, cause: &str) -> Error {
    part.error(format!("tensor {} {cause}", escape_for_terminal(&info.name)))
}
