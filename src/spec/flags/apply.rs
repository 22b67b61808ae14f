//! Applies all the flags to a document, section by section.

use super::{editor::Editor, load, source, spec_flags::SpecFlags, target};
use crate::{
    document::Document,
    error::{Error, Result},
};

/// Changes a document to which the overrides have been applied.
pub(in crate::spec) fn apply(flags: &SpecFlags, document: &mut Document) -> Result<()> {
    check_texts(flags)?;
    let mut editor = Editor { document };
    target::apply(flags, &mut editor)?;
    source::apply(flags, &mut editor)?;
    load::apply(flags, &mut editor)
}

/// Refuses an empty value, which is what a shell passes for a variable that is not set.
fn check_texts(flags: &SpecFlags) -> Result<()> {
    for (flag, texts) in [
        ("--url", flags.urls.as_slice()),
        ("--embedded", flags.embedded.as_slice()),
        ("--model", flags.model.as_slice()),
        ("--api-key-env", flags.api_key_env.as_slice()),
        ("--tokenizer", flags.tokenizer.as_slice()),
        ("--dataset", flags.dataset.as_slice()),
        ("--duration", flags.duration.as_slice()),
    ] {
        if texts.iter().any(|text| text.trim().is_empty()) {
            return Err(Error::input(format!("`{flag}` is empty")).fix("give it a value, or leave it out"));
        }
    }
    Ok(())
}
