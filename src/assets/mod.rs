//! Finds models, tokenizers and datasets: in local folders, on the Hugging Face hub, or in the download cache.

mod cache;
mod checksum_file;
mod data_file;
mod download;
mod env;
mod gguf;
mod hub;
mod hub_env;
mod location;
mod model_folder;
mod network;

pub(crate) use data_file::{DataFile, DataOrigin, bundled_file};
pub(crate) use env::read_api_key;
pub(crate) use gguf::GgufMetadata;
pub(crate) use hub::HubRepo;
pub(crate) use location::{Location, OpenedLocation, resolve_local_path};
pub(crate) use model_folder::{ModelFolder, PendingDownload};
pub(crate) use network::{install_tls, is_loopback};
