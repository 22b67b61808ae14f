//! Opens a model's files. The small ones are read first, so that a run can be checked before its weights are
//! downloaded.

mod frontend;
mod gguf;
mod limits;
mod model;
mod resolve;
mod resolved;
mod states;
mod weight_files;

pub(crate) use self::{frontend::ModelFrontend, limits::Limits, model::Model, resolve::COMPANION_FILES};
