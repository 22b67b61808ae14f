//! Applies the flags that change the population: `--tokenizer`, `--dataset`, `--input-tokens` and `--output-tokens`.

use std::path::Path;

use serde_json::{Value, json};

use super::{defaults::target_route, editor::Editor, spec_flags::SpecFlags};
use crate::{
    assets::resolve_local_path,
    error::{Error, Result},
    spec::{api::Api, catalog::CatalogFile, tokenizer::TokenizerChoice},
    text::escape_for_terminal,
};

/// The keys of a source that describe its file, and so say nothing about another file.
const KEYS_OF_OLD_FILE: [&str; 3] = ["source.profile", "source.expected_sha256", "source.timestamp_unit"];

pub(super) fn apply(flags: &SpecFlags, editor: &mut Editor) -> Result<()> {
    if let Some(tokenizer) = &flags.tokenizer {
        let mut choice = TokenizerChoice::Named(tokenizer.clone());
        choice.resolve_path(Path::new("."));
        editor.set("--tokenizer", "tokenizer", json!(choice))?;
    }
    if let Some(dataset) = &flags.dataset {
        set_dataset(dataset, editor)?;
    }
    if let Some(tokens) = flags.input_tokens {
        check_takes_lengths("--input-tokens", editor)?;
        if editor.text_at("source.kind") == Some("dataset") {
            return Err(Error::input("`--input-tokens` is the length of made-up prompts, and a dataset has its own")
                .fix(format!("remove it, or limit them with `--set source.max_input_tokens={tokens}`")));
        }
        editor.set("--input-tokens", "source.input_tokens", tokens.into())?;
    }
    if let Some(tokens) = flags.output_tokens {
        check_takes_lengths("--output-tokens", editor)?;
        if target_route(editor.document).and_then(Api::from_route).is_some_and(|api| !api.generates_text()) {
            return Err(
                Error::input("`--output-tokens` has no meaning for an API that generates no text").fix("remove it")
            );
        }
        editor.set("--output-tokens", "source.output_tokens", tokens.into())?;
    }
    Ok(())
}

/// Refuses a flag for one length if the source has no single length.
fn check_takes_lengths(flag: &str, editor: &Editor) -> Result<()> {
    let key = flag.trim_start_matches('-').replace('-', "_");
    match editor.text_at("source.kind") {
        Some("random_mixture") => {
            Err(Error::input(format!("`{flag}` gives one length, and a mixture has one for each shape"))
                .fix(format!("change a shape with `--set`, as in `--set source.shapes.0.{key}=512`")))
        }
        Some("classes") => Err(Error::input(format!("`{flag}` gives one length, and each class has its own"))
            .fix(format!("change a class with `--set`, as in `--set source.classes.chat.source.{key}=512`"))),
        Some("replay") => Err(Error::input(format!("`{flag}` cannot change a replay, which sends its file as it is"))
            .fix("remove it, or use a `dataset` or a `random` source")),
        _ => Ok(()),
    }
}

fn set_dataset(dataset: &str, editor: &mut Editor) -> Result<()> {
    let file = find_file(dataset, editor)?;
    let stays_replay = editor.text_at("source.kind") == Some("replay") && file.is_some();
    let kind = if stays_replay { "replay" } else { "dataset" };
    if editor.kind_in_file("source") != Some(kind) {
        editor.clear_section("source");
    }
    editor.set_kind("--dataset", "source", kind)?;

    let Some(file) = file else {
        // An inline catalog is one dataset, which would be used whatever the name.
        if editor.document.value_at("source.catalog").is_some_and(Value::is_object) {
            editor.remove_rival("--dataset", "source.catalog")?;
        }
        if editor.text_at("source.dataset") != Some(dataset) {
            forget_old_file(editor);
        }
        editor.remove_rival("--dataset", "source.path")?;
        return editor.set("--dataset", "source.dataset", dataset.into());
    };
    let old_file = editor.text_at("source.path").map(|old| resolve_local_path(old.as_ref(), editor.document.folder()));
    if old_file.as_deref() != Some(Path::new(&file)) {
        forget_old_file(editor);
    }
    editor.remove_rival("--dataset", "source.dataset")?;
    editor.remove_rival("--dataset", "source.catalog")?;
    editor.set("--dataset", "source.path", file.into())
}

fn forget_old_file(editor: &mut Editor) {
    for key in KEYS_OF_OLD_FILE {
        editor.remove_from_file(key);
    }
}

/// Returns the absolute path of the file that `--dataset` names, or `None` if it gives a name in a catalog.
fn find_file(dataset: &str, editor: &Editor) -> Result<Option<String>> {
    if CatalogFile::built_in().find(Some(dataset)).is_ok() {
        return Ok(None);
    }
    let path = resolve_local_path(dataset.as_ref(), Path::new("."));
    if path.exists() && !path.is_dir() {
        return Ok(Some(path.display().to_string()));
    }
    // The names in a user's own catalog may have dots.
    let has_own_catalog = editor.text_at("source.catalog").is_some();
    let looks_like_path = dataset.contains('/') || dataset.contains('.') && !has_own_catalog;
    if looks_like_path {
        return Err(Error::input(format!("`--dataset`: there is no file {}", escape_for_terminal(dataset)))
            .fix("name a local file, or one of the datasets that `inferlab datasets list` shows"));
    }
    Ok(None)
}
