//! Decompresses a reply that has a `Content-Encoding`. No request asks for one, but some gateways compress regardless.

use std::io::Write;

use flate2::write::{MultiGzDecoder, ZlibDecoder};

use crate::text::excerpt;

pub(crate) enum Decompressor {
    Gzip(MultiGzDecoder<Vec<u8>>),
    Deflate(ZlibDecoder<Vec<u8>>),
    /// The reply has an encoding of this name, which cannot be read.
    Unsupported(String),
}

impl Decompressor {
    /// Callers push at most this many bytes at a time, which decompress to a few megabytes at most.
    pub const PIECE_BYTES: usize = 4096;

    /// Returns `None` for a body that is not compressed.
    pub fn new(encoding: &str) -> Option<Self> {
        match encoding {
            "" | "identity" => None,
            "gzip" | "x-gzip" => Some(Self::Gzip(MultiGzDecoder::new(Vec::new()))),
            "deflate" => Some(Self::Deflate(ZlibDecoder::new(Vec::new()))),
            other => Some(Self::Unsupported(excerpt(other, 40))),
        }
    }

    /// Returns the decompressed bytes that `piece` adds to the body. The error is a message for the user.
    pub fn push(&mut self, piece: &[u8]) -> Result<Vec<u8>, String> {
        let output = match self {
            Self::Gzip(gzip) => {
                write_and_flush(gzip, piece)?;
                gzip.get_mut()
            }
            Self::Deflate(zlib) => {
                write_and_flush(zlib, piece)?;
                zlib.get_mut()
            }
            Self::Unsupported(name) => {
                return Err(format!(
                    "the reply is compressed with `{name}`, and only gzip and deflate can be read (fix: turn off the gateway's compression)"
                ));
            }
        };
        Ok(std::mem::take(output))
    }
}

fn write_and_flush(decoder: &mut impl Write, piece: &[u8]) -> Result<(), String> {
    let written = decoder.write_all(piece).and_then(|()| decoder.flush());
    written.map_err(|error| format!("the compressed reply is damaged: {error}"))
}
