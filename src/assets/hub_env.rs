//! Reads the Hugging Face settings that `huggingface_hub` reads: the endpoint, offline mode, the token and the cache.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::env::non_empty_var;

pub(super) const DEFAULT_ENDPOINT: &str = "https://huggingface.co";

/// Returns the URL of the hub, or of the mirror that `HF_ENDPOINT` names, without a trailing slash.
pub(super) fn endpoint() -> String {
    match non_empty_var("HF_ENDPOINT") {
        Some(mirror) => mirror.trim_end_matches('/').into(),
        None => DEFAULT_ENDPOINT.into(),
    }
}

pub(super) fn is_offline() -> bool {
    is_enabled("HF_HUB_OFFLINE")
}

/// Returns the user's access token. The sources are tried in the same order as in `huggingface_hub`.
pub(super) fn token() -> Option<String> {
    if is_enabled("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return None;
    }
    let text =
        non_empty_var("HF_TOKEN").or_else(|| non_empty_var("HUGGING_FACE_HUB_TOKEN")).or_else(read_token_file)?;
    let token = text.trim();
    (!token.is_empty()).then(|| token.to_owned())
}

/// Returns the folder in which Hugging Face's own tools cache repositories.
pub(super) fn hugging_face_cache() -> Option<PathBuf> {
    match non_empty_var("HF_HUB_CACHE") {
        Some(folder) => Some(folder.into()),
        None => Some(hugging_face_home()?.join("hub")),
    }
}

/// Reads the file in which `hf auth login` saves the token.
fn read_token_file() -> Option<String> {
    let path = match non_empty_var("HF_TOKEN_PATH") {
        Some(path) => path.into(),
        None => hugging_face_home()?.join("token"),
    };
    fs::read_to_string(path).ok()
}

fn hugging_face_home() -> Option<PathBuf> {
    if let Some(home) = non_empty_var("HF_HOME") {
        return Some(home.into());
    }
    if let Some(user_cache) = non_empty_var("XDG_CACHE_HOME") {
        return Some(Path::new(&user_cache).join("huggingface"));
    }
    Some(dirs::home_dir()?.join(".cache/huggingface"))
}

fn is_enabled(variable: &str) -> bool {
    non_empty_var(variable).is_some_and(|value| matches!(&*value.to_lowercase(), "1" | "true" | "yes" | "on"))
}
