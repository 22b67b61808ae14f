//! Applies the flags that change the load: `--concurrency`, `--rate`, `--requests`, `--sessions` and `--duration`.

use serde_json::{Value, json};

use super::{
    editor::{Editor, one_or_many},
    spec_flags::SpecFlags,
};
use crate::{
    error::{Error, Result},
    spec::values::OneOrMany,
};

/// A flag that chooses a load model.
struct LoadModel {
    flag: &'static str,
    key: &'static str,
    /// The keys of the other load models.
    rival_keys: &'static [&'static str],
}

const CLOSED_LOOP: LoadModel = LoadModel {
    flag: "--concurrency",
    key: "load.concurrency",
    rival_keys: &["load.rate", "load.search", "load.ramp", "load.trace", "load.arrival", "load.max_concurrency"],
};

const OPEN_LOOP: LoadModel = LoadModel {
    flag: "--rate",
    key: "load.rate",
    rival_keys: &["load.concurrency", "load.search", "load.ramp", "load.trace"],
};

pub(super) fn apply(flags: &SpecFlags, editor: &mut Editor) -> Result<()> {
    if !flags.concurrency.is_empty() && !flags.rate.is_empty() {
        return Err(Error::input("`--concurrency` and `--rate` are different load models")
            .fix("keep one; to cap the requests in flight at a rate, use `--set load.max_concurrency=N`"));
    }
    if flags.rate.iter().any(|rate| !rate.is_finite()) {
        return Err(Error::input("`--rate` must be a finite number")
            .fix("to send as fast as the target answers, use `--concurrency N`"));
    }
    if !flags.concurrency.is_empty() {
        set_load_model(&CLOSED_LOOP, one_or_many(&flags.concurrency), editor)?;
    }
    if !flags.rate.is_empty() {
        set_load_model(&OPEN_LOOP, one_or_many(&flags.rate), editor)?;
    }

    // A case ends at the first of its two limits, so either one of the file's could override a flag.
    if !flags.requests.is_empty() || !flags.sessions.is_empty() || flags.duration.is_some() {
        editor.remove_from_file("load.sessions");
        editor.remove_from_file("load.requests");
        editor.remove_from_file("load.duration");
    }
    if !flags.requests.is_empty() {
        editor.set("--requests", "load.requests", one_or_many(&flags.requests))?;
    }
    if !flags.sessions.is_empty() {
        editor.set("--sessions", "load.sessions", one_or_many(&flags.sessions))?;
    }
    if let Some(duration) = &flags.duration {
        editor.set("--duration", "load.duration", json!(duration))?;
    }
    Ok(())
}

fn set_load_model(model: &LoadModel, levels: Value, editor: &mut Editor) -> Result<()> {
    for key in model.rival_keys {
        editor.remove_rival(model.flag, key)?;
    }
    let old_levels = editor.document.valid_section::<OneOrMany<f64>>(model.key);
    editor.set(model.flag, model.key, levels)?;

    // A list of request counts belongs to the cases that it was written for.
    let has_other_cases = old_levels != editor.document.valid_section(model.key);
    for key in ["load.requests", "load.sessions"] {
        if has_other_cases && editor.document.value_at(key).is_some_and(Value::is_array) {
            editor.remove_from_file(key);
        }
    }
    Ok(())
}
