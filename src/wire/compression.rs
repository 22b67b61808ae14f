//! Undoes a reply's `Content-Encoding`. No request asks for one, but some gateways compress regardless.

use std::io::Write;

use flate2::write::{MultiGzDecoder, ZlibDecoder};

use crate::text::excerpt;

pub(crate) enum Decompressor {
    Gzip(MultiGzDecoder<Vec<u8>>),
    Deflate(ZlibDecoder<Vec<u8>>),
    /// An encoding that cannot be read.
    Other(String),
}

impl Decompressor {
    /// A piece of this size grows to a few megabytes at most.
    pub const PIECE_BYTES: usize = 4096;

    /// `None` for a body that is not compressed.
    pub fn new(encoding: &str) -> Option<Self> {
        match encoding {
            "" | "identity" => None,
            "gzip" | "x-gzip" => Some(Self::Gzip(MultiGzDecoder::new(Vec::new()))),
            "deflate" => Some(Self::Deflate(ZlibDecoder::new(Vec::new()))),
            other => Some(Self::Other(excerpt(other, 40))),
        }
    }

    /// The bytes that `piece` adds to the body. The error is its cause in words.
    pub fn push(&mut self, piece: &[u8]) -> Result<Vec<u8>, String> {
        let (written, output) = match self {
            Self::Gzip(gzip) => (gzip.write_all(piece).and_then(|()| gzip.flush()), gzip.get_mut()),
            Self::Deflate(zlib) => (zlib.write_all(piece).and_then(|()| zlib.flush()), zlib.get_mut()),
            Self::Other(name) => {
                return Err(format!(
                    "the reply is compressed with `{name}`, and only gzip and deflate can be read (fix: turn off the gateway's compression)"
                ));
            }
        };
        written.map_err(|error| format!("the compressed reply is damaged: {error}"))?;
        Ok(std::mem::take(output))
    }
}
