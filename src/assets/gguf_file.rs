//! Reads all that precedes the data in the files of a GGUF model: the metadata, and the list of tensors.

use std::{
    fmt::Display,
    io::{self, Read},
    path::PathBuf,
};

use gguf_rs_lib::format::MetadataValue;

use super::{
    gguf::{GgufMetadata, damaged, quote},
    model_folder::{FileStart, ModelFolder},
};
use crate::{
    error::{Error, Result},
    progress::{Progress, format_bytes},
};

/// The limit on the tensors of all parts together. The largest models have a few thousand.
const MAX_TENSORS: u64 = 1 << 16;
const MAX_NAME_BYTES: u64 = 512;
const MAX_AXES: u32 = 4;
const MAX_AXIS_LENGTH: u64 = 1 << 24;
/// With this limit, the size of all tensors together stays within 64 bits.
const MAX_TENSOR_VALUES: u64 = 1 << 40;
const DEFAULT_ALIGNMENT: u64 = 32;
const MAX_ALIGNMENT: u64 = 1 << 20;
const MAX_PARTS: usize = 512;
/// The limit on the headers of all parts after the first, which need no metadata but their place in the model.
const MAX_LATER_HEADER_BYTES: u64 = 8 << 20;

/// The header of a whole GGUF model, or of one part of a split one.
pub(crate) struct GgufFile {
    /// Errors call the file by this name.
    pub name: String,
    /// A file that has not been downloaded has no path.
    pub path: Option<PathBuf>,
    /// A hub need not report the length of a file.
    pub length: Option<u64>,
    pub metadata: GgufMetadata,
    pub tensors: Vec<GgufTensorInfo>,
    /// Each tensor starts at a multiple of this many bytes.
    pub alignment: u64,
    /// The byte from which the tensors' offsets count.
    pub data_start: u64,
    header_bytes: u64,
}

/// One entry of the list of tensors.
pub(crate) struct GgufTensorInfo {
    pub name: String,
    /// The lengths of at least one axis, the outermost first. The file lists them in the opposite order.
    pub shape: Vec<usize>,
    pub type_id: u32,
    pub offset: u64,
}

impl GgufFile {
    /// Reads the header of each part of a model, and checks that they belong together.
    pub fn read_parts(folder: &ModelFolder, names: &[String], progress: &dyn Progress) -> Result<Vec<Self>> {
        if names.len() > MAX_PARTS {
            let cause = format!("{} is one of {} parts, and the limit is {MAX_PARTS}", names[0], names.len());
            return Err(Error::input(cause).fix("merge them with llama-gguf-split"));
        }
        let mut parts: Vec<Self> = Vec::new();
        let mut tensor_count = 0;
        let mut later_header_bytes = 0;
        for (index, name) in names.iter().enumerate() {
            let part = folder.read_start(name, progress, |start| Self::read(start, tensor_count))?;
            part.check_place(index, names.len())?;
            tensor_count += part.tensors.len() as u64;
            if index > 0 {
                later_header_bytes += part.header_bytes;
            }
            if later_header_bytes > MAX_LATER_HEADER_BYTES {
                let limit = format_bytes(MAX_LATER_HEADER_BYTES);
                return Err(part.error(format!("the parts after the first have more than {limit} of headers")));
            }
            parts.push(part);
        }

        for part in parts.iter().filter(|_| names.len() > 1) {
            if let Some(expected) = part.whole_number("split.tensors.count")
                && expected != tensor_count
            {
                return Err(
                    part.error(format!("it is of a model with {expected} tensors, but the parts have {tensor_count}"))
                );
            }
        }
        Ok(parts)
    }

    /// Returns an error about the file's content.
    pub fn error(&self, cause: impl Display) -> Error {
        damaged(cause).at(&self.name)
    }

    /// Returns the value at `key`, if it is an integer of any type that is not negative.
    pub fn whole_number(&self, key: &str) -> Option<u64> {
        whole_number(self.metadata.values.get(key)?)
    }

    /// `earlier_tensors` is the number of tensors in the model's earlier parts.
    fn read(start: FileStart, earlier_tensors: u64) -> Result<Self> {
        let FileStart { reader, name, path, length } = start;
        let mut reader = reader.take(u64::MAX);
        let metadata = GgufMetadata::read_from(&mut reader)?;
        let tensor_count = metadata.tensor_count.saturating_add(earlier_tensors);
        if tensor_count > MAX_TENSORS {
            return Err(damaged(format!(
                "the model claims to have {tensor_count} tensors, and the limit is {MAX_TENSORS}"
            )));
        }
        let tensors = (0..metadata.tensor_count).map(|_| read_tensor_info(&mut reader)).collect::<Result<_>>()?;

        let alignment = metadata.values.get("general.alignment").map_or(Some(DEFAULT_ALIGNMENT), whole_number);
        let Some(alignment) = alignment.filter(|&bytes| bytes.is_power_of_two() && bytes <= MAX_ALIGNMENT) else {
            return Err(damaged(format!("its general.alignment is not a power of two up to {MAX_ALIGNMENT}")));
        };
        let header_bytes = u64::MAX - reader.limit();
        let data_start = header_bytes.next_multiple_of(alignment);
        Ok(Self { name, path, length, metadata, tensors, alignment, data_start, header_bytes })
    }

    /// Checks the metadata against the place among the parts that the file's name gives it.
    fn check_place(&self, index: usize, part_count: usize) -> Result<()> {
        // A merged file has a count of zero.
        let stated_count = self.whole_number("split.count").unwrap_or(1).max(1);
        let stated_index = self.whole_number("split.no").unwrap_or(0);
        if stated_count == part_count as u64 && stated_index == index as u64 {
            return Ok(());
        }
        let stated = format!("part {} of {stated_count}", stated_index.saturating_add(1));
        Err(self
            .error(format!("it is {stated} by its metadata, but part {} of {part_count} by its name", index + 1))
            .fix("keep all parts of one model in one folder, with names such as model-00001-of-00002.gguf"))
    }
}

fn whole_number(value: &MetadataValue) -> Option<u64> {
    value.as_u64().or_else(|| value.as_i64()?.try_into().ok())
}

fn read_tensor_info(reader: &mut impl Read) -> Result<GgufTensorInfo> {
    let name_bytes = u64::from_le_bytes(read_bytes(reader)?);
    if name_bytes > MAX_NAME_BYTES {
        return Err(damaged(format!("a tensor's name has {name_bytes} bytes, and the limit is {MAX_NAME_BYTES}")));
    }
    let mut name = vec![0; name_bytes as usize];
    reader.read_exact(&mut name).map_err(|error| describe_error(&error))?;
    let name = String::from_utf8_lossy(&name).into_owned();
    let tensor_error = |cause: String| damaged(format!("tensor {} {cause}", quote(&name)));

    let axis_count = u32::from_le_bytes(read_bytes(reader)?);
    if !(1..=MAX_AXES).contains(&axis_count) {
        return Err(tensor_error(format!("has {axis_count} axes, outside 1 to {MAX_AXES}")));
    }
    let mut shape = Vec::new();
    let mut value_count = 1u64;
    for _ in 0..axis_count {
        let length = u64::from_le_bytes(read_bytes(reader)?);
        if !(1..=MAX_AXIS_LENGTH).contains(&length) {
            return Err(tensor_error(format!("has an axis of length {length}, outside 1 to {MAX_AXIS_LENGTH}")));
        }
        value_count = value_count.saturating_mul(length);
        shape.insert(0, length as usize);
    }
    if value_count > MAX_TENSOR_VALUES {
        return Err(tensor_error(format!("has shape {shape:?}, and the limit is {MAX_TENSOR_VALUES} values")));
    }

    let type_id = u32::from_le_bytes(read_bytes(reader)?);
    let offset = u64::from_le_bytes(read_bytes(reader)?);
    Ok(GgufTensorInfo { name, shape, type_id, offset })
}

fn read_bytes<const COUNT: usize>(reader: &mut impl Read) -> Result<[u8; COUNT]> {
    let mut bytes = [0; COUNT];
    reader.read_exact(&mut bytes).map_err(|error| describe_error(&error))?;
    Ok(bytes)
}

fn describe_error(error: &io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => damaged("it ends within its list of tensors"),
        _ => damaged(format!("its list of tensors cannot be read: {error}")),
    }
}
