//! Reads the tensor index of a PyTorch checkpoint, which is a zip archive of a pickled state dict and raw storages.

use std::{fs::File, io::BufReader, sync::Arc};

use zip::{CompressionMethod, ZipArchive};

use super::{
    DType, StoredType, Tensor,
    file::WeightsFile,
    index::{IndexEntry, TensorIndex},
    state_dict::{StateDict, TensorView},
};
use crate::{error::Result, text::escape_for_terminal};

const PICKLE_MEMBER: &str = "data.pkl";
const MAX_METADATA_BYTES: u64 = 64 << 20;
const MAX_TENSORS: usize = 100_000;
/// Tensors may share a storage, as tied weights do, but each may be copied when it is read. Their total size is
/// therefore limited to this multiple of the file's size.
const MAX_EXPANSION: u64 = 16;
const RESAVE_FIX: &str = "save the weights alone, with torch.save(model.state_dict(), path) in PyTorch 1.6 or later";

const ZIP_MEMBER_SIGNATURE: &[u8] = b"PK\x03\x04";
const ZIP_END_SIGNATURE: &[u8] = b"PK\x05\x06";
/// The end record of a zip archive lies within this many bytes of the end of the file.
const ZIP_END_SEARCH_BYTES: u64 = 1 << 17;

pub(super) fn is_archive(signature: &[u8]) -> bool {
    signature.starts_with(ZIP_MEMBER_SIGNATURE)
}

/// Fails if the file is a bare pickle of protocol 2 to 5, as PyTorch wrote before version 1.6.
pub(super) fn reject_bare_pickle(signature: &[u8], file: &WeightsFile) -> Result<()> {
    match signature {
        [0x80, 2..=5, ..] => Err(file.error("is a bare pickle, not a PyTorch archive").fix(RESAVE_FIX)),
        _ => Ok(()),
    }
}

pub(super) fn read_index(file: &Arc<WeightsFile>) -> Result<TensorIndex> {
    let mut archive = Archive::open(file)?;
    if archive.read_metadata("byteorder").is_ok_and(|order| order != b"little") {
        return Err(file.error("is big-endian").fix("convert it to safetensors"));
    }
    let pickle = archive.read_metadata(PICKLE_MEMBER)?;
    let state_dict = StateDict::parse(&pickle).map_err(|cause| file.error(cause).fix(RESAVE_FIX))?;
    check_limits(&state_dict, file)?;

    let mut index = TensorIndex::new();
    for (name, value) in state_dict.entries() {
        let entry_error = |cause: &str| file.error(format!("has an entry {} that {cause}", escape_for_terminal(name)));
        let view = state_dict.tensor_view(value).ok_or_else(|| entry_error("is not a tensor").fix(RESAVE_FIX))?;
        let Some(dtype) = view.dtype() else {
            let dtype_name = escape_for_terminal(view.storage_class.trim_end_matches("Storage"));
            index.insert(name.into(), IndexEntry::UnsupportedDType(dtype_name));
            continue;
        };
        let tensor = archive.tensor(view, dtype)?.ok_or_else(|| entry_error("reaches outside its storage"))?;
        index.insert(name.trim_start_matches("_forward_module.").into(), IndexEntry::Tensor(tensor));
    }
    Ok(index)
}

/// Checks the number and the total size of the tensors before any of them is read.
fn check_limits(state_dict: &StateDict, file: &WeightsFile) -> Result<()> {
    if state_dict.entries().count() > MAX_TENSORS {
        return Err(file.error(format!("has more than {MAX_TENSORS} tensors")).fix(RESAVE_FIX));
    }
    let mut total_bytes: u64 = 0;
    for view in state_dict.entries().filter_map(|(_, value)| state_dict.tensor_view(value)) {
        // A tensor that is larger than the file is rejected later, with an error that names it.
        total_bytes = total_bytes.saturating_add(view.bytes_to_read().min(file.length));
    }
    if total_bytes > file.length.saturating_mul(MAX_EXPANSION) {
        let cause = format!("has tensors that overlap, and add up to more than {MAX_EXPANSION} times its size");
        return Err(file.error(cause).fix("convert it to safetensors"));
    }
    Ok(())
}

/// Fails early if the archive lacks its end record, because the zip library would search the whole file for one.
fn check_not_truncated(file: &WeightsFile) -> Result<()> {
    let mut tail = vec![0; file.length.min(ZIP_END_SEARCH_BYTES) as usize];
    file.read_at(file.length - tail.len() as u64, &mut tail)?;
    match memchr::memmem::rfind(&tail, ZIP_END_SIGNATURE) {
        Some(_) => Ok(()),
        None => Err(file.error("is truncated or damaged: it lacks the end of its archive")),
    }
}

struct Archive<'a> {
    file: &'a Arc<WeightsFile>,
    zip: ZipArchive<BufReader<&'a File>>,
    /// All members lie in this one folder. The name includes its trailing slash.
    folder: String,
}

/// The position of an uncompressed member's data in the file.
struct ByteRange {
    start: u64,
    length: u64,
}

impl<'a> Archive<'a> {
    fn open(file: &'a Arc<WeightsFile>) -> Result<Self> {
        check_not_truncated(file)?;
        let zip = ZipArchive::new(BufReader::new(&file.handle))
            .map_err(|error| file.error(format!("is truncated or damaged ({error})")))?;
        let folder = zip.file_names().flatten().find_map(|name| Some(name.strip_suffix(PICKLE_MEMBER)?.to_owned()));
        let folder = folder.ok_or_else(|| file.error("is an archive, but not of PyTorch weights").fix(RESAVE_FIX))?;
        Ok(Self { file, zip, folder })
    }

    fn locate(&mut self, name: &str) -> Result<ByteRange> {
        let file = self.file;
        let missing = || file.error(format!("is truncated or damaged: it lacks {}", escape_for_terminal(name)));
        let index = self.zip.index_for_name(&format!("{}{name}", self.folder)).ok_or_else(missing)?;
        let member = self.zip.by_index_raw(index).map_err(|_| missing())?;
        if member.compression() != CompressionMethod::Stored {
            return Err(file.error("is compressed").fix(RESAVE_FIX));
        }
        let length = member.size();
        match member.data_start() {
            Some(start) if start.saturating_add(length) <= file.length => Ok(ByteRange { start, length }),
            _ => Err(missing()),
        }
    }

    /// Reads all of a member that is not a storage.
    fn read_metadata(&mut self, name: &str) -> Result<Vec<u8>> {
        let member = self.locate(name)?;
        if member.length > MAX_METADATA_BYTES {
            let cause = format!("has a {name} of over {} MiB", MAX_METADATA_BYTES >> 20);
            return Err(self.file.error(cause).fix(RESAVE_FIX));
        }
        let mut bytes = vec![0; member.length as usize];
        self.file.read_at(member.start, &mut bytes)?;
        Ok(bytes)
    }

    /// Returns the tensor of a view, or `None` if the view is empty or does not lie within its storage.
    ///
    /// A contiguous tensor stays in the file, and any other is gathered into memory.
    fn tensor(&mut self, view: TensorView, dtype: DType) -> Result<Option<Tensor>> {
        let storage = self.locate(&format!("data/{}", view.storage_key))?;
        let storage_elements = storage.length as usize / dtype.bytes();
        let count = view.element_count();
        let span = view.storage_span();
        if count == 0 || view.offset.saturating_add(span.max(count)) > storage_elements {
            return Ok(None);
        }
        let start = storage.start + (view.offset * dtype.bytes()) as u64;
        if view.is_contiguous() {
            return Ok(Some(Tensor::in_file(self.file.clone(), start, StoredType::Float(dtype), view.shape)));
        }
        let stored = Tensor::in_file(self.file.clone(), start, StoredType::Float(dtype), vec![span]).values()?;
        let gathered: Vec<f32> = (0..count).map(|index| stored[view.storage_index(index)]).collect();
        Ok(Some(Tensor::from_values(&gathered, dtype, view.shape)))
    }
}
