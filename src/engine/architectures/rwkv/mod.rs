//! Supports the RWKV architectures, from version 4 to version 7. The forward pass starts in `model`.

mod block;
mod channel_mix;
mod layout;
mod model;
mod shape;
mod time_mix;

pub(super) use self::model::build;
pub(crate) use self::{
    layout::{is_rwkv, normalize_layout},
    shape::{Ranks, RwkvShape, Version},
};
