//! Reads the files that accompany a tokenizer in a model's folder: its config, its special tokens and its chat template.

use std::path::PathBuf;

use serde_json::{Map, Value as Json};

use super::file;
use crate::{
    assets::ModelFolder,
    error::{ErrorKind, Result},
    progress::Progress,
};

const CONFIG_FILE: &str = "tokenizer_config.json";

/// The contents of a `tokenizer_config.json`.
#[derive(Default)]
pub(super) struct TokenizerConfig {
    pub fields: Map<String, Json>,
}

/// A chat template that is not compiled yet.
pub(super) struct TemplateSource {
    /// The text of one template, or a list of objects with a `name` and a `template`.
    pub templates: Json,
    /// The file that the template came from.
    pub path: PathBuf,
}

impl TokenizerConfig {
    /// Reads the config, and adds the special tokens that an older folder keeps in `special_tokens_map.json`.
    ///
    /// Either file may be missing.
    pub fn read(folder: &ModelFolder, progress: &dyn Progress) -> Result<Self> {
        let mut fields = Map::new();
        if let Some(path) = folder.find_file(CONFIG_FILE, progress)? {
            fields = file::read_json(&path)?;
        }

        // `transformers` takes this key as the sign of a folder that is new enough to need no other file.
        if !fields.contains_key("added_tokens_decoder")
            && let Some(path) = fetch_if_reachable(folder, "special_tokens_map.json", progress)?
        {
            fields.extend(file::read_json::<Map<String, Json>>(&path)?);
        }
        Ok(Self { fields })
    }

    pub fn eos_token(&self) -> Option<&str> {
        special_token_text(self.fields.get("eos_token")?)
    }

    /// Returns the name of each special token, such as `bos_token`, with its text.
    pub fn special_tokens(&self) -> impl Iterator<Item = (&str, &str)> {
        let token_fields = self.fields.iter().filter(|(name, _)| name.ends_with("_token"));
        token_fields.filter_map(|(name, token)| Some((name.as_str(), special_token_text(token)?)))
    }
}

/// Looks for a chat template in `chat_template.jinja`, then in the config, then in `chat_template.json`.
pub(super) fn find_template(
    folder: &ModelFolder,
    config: &TokenizerConfig,
    progress: &dyn Progress,
) -> Result<Option<TemplateSource>> {
    if let Some(path) = folder.find_file("chat_template.jinja", progress)? {
        return Ok(Some(TemplateSource { templates: file::read_text(&path)?.into(), path }));
    }

    if let Some(templates) = config.fields.get("chat_template")
        && !templates.is_null()
    {
        let path = folder.find_file(CONFIG_FILE, progress)?.unwrap_or_default();
        return Ok(Some(TemplateSource { templates: templates.clone(), path }));
    }

    if let Some(path) = fetch_if_reachable(folder, "chat_template.json", progress)? {
        let contents: Json = file::read_json(&path)?;
        return Ok(Some(TemplateSource { templates: contents["chat_template"].clone(), path }));
    }
    Ok(None)
}

/// Looks up a file that few folders have. If the hub is unreachable this only warns, so a cached tokenizer still works.
fn fetch_if_reachable(folder: &ModelFolder, name: &str, progress: &dyn Progress) -> Result<Option<PathBuf>> {
    match folder.find_file(name, progress) {
        Err(error) if error.kind() == ErrorKind::Unavailable => {
            progress.warning(&format!("the hub did not answer, so the tokenizer is used without any {name}"));
            Ok(None)
        }
        result => result,
    }
}

/// Returns a special token's text, which a config gives either as a string or as the `content` of an object.
fn special_token_text(token: &Json) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}
