//! Changes the default of a run without a spec file from chat to plain text, if the embedded model cannot chat.

use std::borrow::Cow;

use crate::{
    engine::Model,
    error::Result,
    progress::Progress,
    spec::{Spec, TargetSpec},
};

/// Returns the spec to carry out. A `prompt` that the user chose is never changed.
pub(super) fn fit_prompt_to_model<'a>(spec: &'a Spec, progress: &dyn Progress) -> Result<Cow<'a, Spec>> {
    if let TargetSpec::Embedded(settings) = &spec.settings().target
        && spec.has_default_chat_on_engine()
        && !Model::open(settings, progress)?.frontend.tokenizer.has_chat_template()
    {
        progress.notice("the model has no chat template, so its prompts are plain text");
        return Ok(Cow::Owned(spec.with_flat_prompts()));
    }
    Ok(Cow::Borrowed(spec))
}
