//! Checks the settings that depend on whether there are sessions, which for a file is known only once it has been read.

use crate::{
    error::{Error, Result},
    spec::{Settings, Spec},
    workload::Entry,
};

const HOW_TO_GET_SESSIONS: &str = "or use a source with `turns`, or a file whose rows share a `session_id`";

/// Refuses a key for sessions if there are none, and a count of requests if there are some.
pub(super) fn check_session_keys(spec: &Spec, entries: &[Entry]) -> Result<()> {
    let first_session = entries.iter().find(|entry| entry.details.session.is_some());
    for variant in &spec.variants {
        let checked = match first_session {
            Some(session) => check_with_sessions(&variant.settings, session),
            None => check_without_sessions(&variant.settings),
        };
        checked.map_err(|error| variant.add_name_to_error(error))?;
    }
    Ok(())
}

fn check_with_sessions(settings: &Settings, session: &Entry) -> Result<()> {
    if settings.load.requests.is_some() {
        return Err(Error::input(format!(
            "`load.requests` counts single requests, and {} is a session",
            session.label()
        ))
        .fix("use `load.sessions` in its place"));
    }
    if let Some(endpoint) = settings.target.endpoint()
        && let Some(name) = endpoint.headers.keys().find(|name| name.eq_ignore_ascii_case(endpoint.session_header()))
    {
        return Err(Error::input(format!("`target.headers` sets `{name}`, which carries the id of each session"))
            .fix("remove it, or name another header in `target.session_header`"));
    }
    Ok(())
}

fn check_without_sessions(settings: &Settings) -> Result<()> {
    if settings.load.sessions.is_some() && !settings.source.has_turns() {
        return Err(Error::input("`load.sessions` counts sessions, and the source has none")
            .fix(format!("use `load.requests`, {HOW_TO_GET_SESSIONS}")));
    }
    let Some(endpoint) = settings.target.endpoint() else { return Ok(()) };
    let key = match (endpoint.sticky, &endpoint.session_header) {
        (Some(_), _) => "sticky",
        (None, Some(_)) => "session_header",
        (None, None) => return Ok(()),
    };
    Err(Error::input(format!("`target.{key}` is for sessions, and the source has none"))
        .fix(format!("remove it, {HOW_TO_GET_SESSIONS}")))
}

/// Refuses sessions under `--shard` if the shards could not know when a case ends, and the next one begins.
pub(super) fn check_sharded_sessions(spec: &Spec) -> Result<()> {
    let load = &spec.settings().load;
    let rounds = load.cases().len() * load.max_repeats() as usize * spec.variants.len();
    if rounds > 1 && load.duration.is_none() {
        return Err(Error::input("--shard: without `load.duration`, no shard can know when the others' sessions end")
            .fix("set `load.duration`, or run one case and one repeat at a time"));
    }
    Ok(())
}
