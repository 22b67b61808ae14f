//! Reads the metadata at the start of a GGUF file, and nothing of the tensors after it.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    path::Path,
};

use gguf_rs_lib::{
    error::GGUFError,
    format::{GGUFHeader, Metadata, MetadataValue},
};

use crate::{
    digest::Hasher,
    error::{Error, Result},
};

const MAGIC: [u8; 4] = *b"GGUF";
/// The largest vocabularies take about 16 MiB.
const MAX_METADATA_BYTES: usize = 64 << 20;
/// The limit on the memory that the metadata takes once it is read.
const MAX_DECODED_BYTES: usize = 256 << 20;

/// The keys and values that describe a GGUF file's model and tokenizer.
pub(crate) struct GgufMetadata {
    pub values: Metadata,
    /// The digest of the file up to the end of its metadata.
    pub sha256: String,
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

    pub fn read(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(|error| Error::reading(path, &error))?;
        Self::read_from(&mut BufReader::new(file)).map_err(|error| error.at(path.display()))
    }

    /// Reads from the start of a file, and leaves `reader` at the descriptions of the tensors.
    pub fn read_from(reader: &mut impl Read) -> Result<Self> {
        let mut reader = HashingReader { inner: reader, hasher: Hasher::default() };
        let header = GGUFHeader::read_from(&mut reader).map_err(describe_error)?;
        let values = Metadata::read_from_with_limits(
            &mut reader,
            header.metadata_kv_count,
            MAX_METADATA_BYTES,
            MAX_DECODED_BYTES,
        )
        .map_err(describe_error)?;
        Ok(Self { values, sha256: reader.hasher.finish() })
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

fn describe_error(error: GGUFError) -> Error {
    let cause = match error {
        GGUFError::InvalidMagic { .. } => "it is not a GGUF file".into(),
        GGUFError::UnsupportedVersion(version) => {
            return Error::input(format!("it has version {version} of the GGUF format, and only version 3 is read"))
                .fix("convert the model again with a current llama.cpp");
        }
        GGUFError::Io(error) if error.kind() == io::ErrorKind::UnexpectedEof => "it ends within its metadata".into(),
        other => format!("its metadata cannot be read: {}", other.to_string().escape_debug()),
    };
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
