//! Defines the engine's settings, and reads them from files, overrides and requests.

mod choices;
mod file;
mod settings;

pub use self::file::EngineConfig;
pub(crate) use self::{
    choices::{AdapterChoice, Precision, QuantType, QuantizedLayers},
    settings::{Bnf, EngineSettings, Pins, RANDOM_MODEL_PREFIX},
};
