//! The parts that the transformer families share. Each part is a method of `Decoder` that adds its ops.

mod attention;
mod decoder;
mod experts;
mod mlp;

pub(super) use self::decoder::{Decoder, Destination, add_tied_head};
