//! Reads the metadata at the start of a GGUF file, and nothing of the tensors after it.

use std::{
    fmt::Display,
    fs::File,
    io::{self, Read},
    path::Path,
};

use gguf_rs_lib::{
    error::GGUFError,
    format::{GGUFValueType, Metadata, MetadataArray, MetadataValue},
};

use super::model_folder::ModelFolder;
use crate::{
    digest::Hasher,
    error::{Error, Result},
    progress::{Progress, format_bytes},
};

const MAGIC: [u8; 4] = *b"GGUF";
/// Both versions have the same layout.
const VERSIONS: [u32; 2] = [2, 3];
/// The largest vocabularies take about 16 MiB.
const MAX_METADATA_BYTES: u64 = 64 << 20;
/// The limit on all values together, the items of lists included. The largest vocabularies have about 1.3 million.
const MAX_VALUES: u64 = 4 << 20;
const MAX_KEYS: u64 = 1 << 16;
const MAX_QUOTED_CHARS: usize = 60;

/// The keys and values that describe a GGUF file's model and tokenizer.
pub(crate) struct GgufMetadata {
    pub values: Metadata,
    /// The digest of the file up to the end of its metadata.
    pub sha256: String,
    /// The number of tensors that the file claims to have.
    pub(super) tensor_count: u64,
}

impl GgufMetadata {
    /// Returns whether `path` names a GGUF file. Ollama stores such files without an extension.
    pub fn is_gguf(path: &Path) -> bool {
        let mut start = [0; MAGIC.len()];
        let has_extension = path.extension().is_some_and(|extension| extension == "gguf");
        // Reading from a pipe would take its first bytes away.
        let has_magic = path.is_file()
            && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start == MAGIC;
        has_magic || (has_extension && !path.is_dir())
    }

    /// Reads the metadata of a file in `folder`. Of a file on the hub, nothing more is downloaded.
    pub fn read(folder: &ModelFolder, file_name: &str, progress: &dyn Progress) -> Result<Self> {
        folder.read_start(file_name, progress, |mut start| Self::read_from(&mut start.reader))
    }

    /// Reads from the start of a file, and leaves `reader` at the descriptions of the tensors.
    pub fn read_from(reader: &mut impl Read) -> Result<Self> {
        let mut reader = HashingReader { inner: reader.take(MAX_METADATA_BYTES), hasher: Hasher::default() };
        match read_contents(&mut reader) {
            Ok(Contents { values, tensor_count }) => Ok(Self { values, sha256: reader.hasher.finish(), tensor_count }),
            Err(_) if reader.inner.limit() == 0 => {
                Err(damaged(format!("its metadata is larger than {}", format_bytes(MAX_METADATA_BYTES))))
            }
            Err(error) => Err(error),
        }
    }

    /// Returns the items of the list at `key`, each converted by `convert`.
    pub fn list<'a, T>(&'a self, key: &str, convert: impl Fn(&'a MetadataValue) -> Option<T>) -> Result<Vec<T>> {
        let items = match self.values.get(key) {
            Some(MetadataValue::Array(array)) => array.iter().map(convert).collect(),
            _ => None,
        };
        items.ok_or_else(|| Error::input(format!("`{key}` is missing, or is not a list of the right type")))
    }
}

struct Contents {
    values: Metadata,
    tensor_count: u64,
}

/// Reads the header and the keys. The crate's own reader of keys refuses those with a hyphen, which `gpt-oss` and other
/// architectures have, so only the numbers are left to it.
fn read_contents(reader: &mut impl Read) -> Result<Contents> {
    if read_bytes(reader)? != MAGIC {
        return Err(damaged("it is not a GGUF file"));
    }
    let version = u32::from_le_bytes(read_bytes(reader)?);
    if !VERSIONS.contains(&version) {
        return Err(Error::input(format!("it has version {version} of the GGUF format, and only 2 and 3 are read"))
            .fix("convert the model again, in little-endian order"));
    }
    let tensor_count = u64::from_le_bytes(read_bytes(reader)?);
    let key_count = u64::from_le_bytes(read_bytes(reader)?);
    if key_count > MAX_KEYS {
        return Err(damaged(format!("its metadata claims to have {key_count} keys")));
    }

    let mut values = Metadata::new();
    let mut remaining_values = MAX_VALUES - key_count;
    for _ in 0..key_count {
        let key = read_text(reader)?;
        let value = match read_type(reader)? {
            GGUFValueType::Array => read_list(reader, &mut remaining_values)?,
            value_type => read_single_value(reader, value_type)?,
        };
        if values.contains_key(&key) {
            return Err(damaged(format!("its metadata has the key {} twice", quote(&key))));
        }
        values.insert(key, value);
    }
    Ok(Contents { values, tensor_count })
}

fn read_bytes<const COUNT: usize>(reader: &mut impl Read) -> Result<[u8; COUNT]> {
    let mut bytes = [0; COUNT];
    reader.read_exact(&mut bytes).map_err(|error| describe_error(error.into()))?;
    Ok(bytes)
}

fn read_type(reader: &mut impl Read) -> Result<GGUFValueType> {
    GGUFValueType::from_u32(u32::from_le_bytes(read_bytes(reader)?)).map_err(describe_error)
}

/// Reads a list, and subtracts its length from `remaining_values` before it reads any item.
fn read_list(reader: &mut impl Read, remaining_values: &mut u64) -> Result<MetadataValue> {
    let element_type = read_type(reader)?;
    let length = u64::from_le_bytes(read_bytes(reader)?);
    *remaining_values = remaining_values
        .checked_sub(length)
        .ok_or_else(|| unreadable(format!("it has more than {MAX_VALUES} values")))?;
    let values = (0..length).map(|_| read_single_value(reader, element_type)).collect::<Result<_>>()?;
    Ok(MetadataValue::Array(Box::new(MetadataArray { element_type, length, values })))
}

fn read_single_value(reader: &mut impl Read, value_type: GGUFValueType) -> Result<MetadataValue> {
    match value_type {
        // llama.cpp refuses such a file too.
        GGUFValueType::Array => Err(unreadable("it has a list within a list")),
        GGUFValueType::String => read_text(reader).map(MetadataValue::String),
        _ => MetadataValue::read_from(reader, value_type).map_err(describe_error),
    }
}

/// The crate clears 8 KiB for each text that it reads, which takes seconds for millions of them.
fn read_text(reader: &mut impl Read) -> Result<String> {
    let length = u64::from_le_bytes(read_bytes(reader)?);
    if length > MAX_METADATA_BYTES {
        return Err(unreadable(format!("it claims to have a text of {length} bytes")));
    }
    let mut bytes = vec![0; length as usize];
    reader.read_exact(&mut bytes).map_err(|error| describe_error(error.into()))?;
    String::from_utf8(bytes).map_err(|_| unreadable("it has a text that is not UTF-8"))
}

fn describe_error(error: GGUFError) -> Error {
    match error {
        GGUFError::Io(error) if error.kind() == io::ErrorKind::UnexpectedEof => damaged("it ends within its metadata"),
        other => unreadable(other),
    }
}

fn unreadable(cause: impl Display) -> Error {
    damaged(format!("its metadata cannot be read: {cause}"))
}

/// Quotes the start of a name from a file, with any control characters escaped.
pub(super) fn quote(name: &str) -> String {
    format!("{:?}", name.chars().take(MAX_QUOTED_CHARS).collect::<String>())
}

pub(super) fn damaged(cause: impl Display) -> Error {
    Error::input(cause).fix("download the file again")
}

/// Hashes the bytes that are read through it.
struct HashingReader<R> {
    inner: R,
    hasher: Hasher,
}

impl<R: Read> Read for HashingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..length]);
        Ok(length)
    }
}
