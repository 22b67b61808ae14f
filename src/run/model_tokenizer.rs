//! Opens the tokenizer that follows from the name of a served model.

use std::path::Path;

use crate::{
    assets::{HubRepo, Location, ModelFolder},
    error::{Error, Result},
    progress::Progress,
    secrets::redact,
    text::{Tokenizer, escape_for_terminal},
};

/// What to do if the hub does not answer at once.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum HubPatience {
    /// Only the cache is used then, as there are other ways to count tokens.
    GiveUpQuickly,
    /// The hub gets the retries and the timeouts of any download.
    Retry,
}

/// Opens the tokenizer of a model whose name is a hub id, or the absolute path of a folder that this machine has too.
/// Any other name is an error that costs no request.
pub(super) fn open_model_tokenizer(
    model: Option<&str>,
    patience: HubPatience,
    progress: &dyn Progress,
) -> Result<Tokenizer> {
    let fix = "set `tokenizer` to the model's hub id, folder, tokenizer.json or .gguf file";
    let Some(model) = model else {
        return Err(Error::input("neither `tokenizer` nor `target.model` says how to count tokens").fix(fix));
    };
    let cause = format!("no tokenizer follows from the model's name, `{}`", escape_for_terminal(&redact(model)));
    // A relative name belongs to the server's folder and not to ours, so it is resolved against one that cannot exist.
    let opened = match Location::parse(model, Path::new("/nonexistent")) {
        Location::Local(path) if !path.is_dir() => return Err(Error::input(cause).fix(fix)),
        // Ollama and gateways have names of this form too, which mean nothing on the hub.
        Location::Hub { gguf_tag: Some(_), .. } => return Err(Error::input(cause).fix(fix)),
        Location::Hub { id, revision, .. } if patience == HubPatience::GiveUpQuickly => {
            match HubRepo::check_reachable(&id, &revision) {
                Ok(()) => Tokenizer::open(model, None, progress),
                Err(unreachable) => open_cached(&id, &revision, progress).map_err(|_| unreachable),
            }
        }
        _ => Tokenizer::open(model, None, progress),
    };
    opened.map_err(|error| error.at(cause).fix(fix))
}

fn open_cached(id: &str, revision: &str, progress: &dyn Progress) -> Result<Tokenizer> {
    let folder = ModelFolder::Hub(HubRepo::open_cached(id, revision)?);
    let tokenizer = Tokenizer::from_folder(&folder, "tokenizer.json", None, progress)?;
    progress.warning(&format!("the hub did not answer; using the cached {}", tokenizer.name));
    Ok(tokenizer)
}
