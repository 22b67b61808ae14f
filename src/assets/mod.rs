//! Finds models, tokenizers and datasets: in local folders, on the Hugging Face hub, or in the download cache.

pub(crate) mod cache;
mod checksum_file;
mod data_file;
mod download;
mod env;
mod gguf;
mod gguf_file;
mod gguf_names;
mod hub;
mod hub_env;
mod hub_gguf;
mod location;
mod model_folder;
mod network;

pub(crate) use data_file::{DataFile, DataOrigin, bundled_file};
pub(crate) use env::read_api_key;
pub(crate) use gguf::GgufMetadata;
pub(crate) use gguf_file::{GgufFile, GgufTensorInfo};
pub(crate) use gguf_names::gguf_part_names;
pub(crate) use hub::HubRepo;
pub(crate) use location::{Location, OpenedLocation, resolve_local_path};
pub(crate) use model_folder::{ModelFolder, PendingDownload};
pub(crate) use network::{install_tls, is_loopback};
