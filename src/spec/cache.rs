//! The spec's `cache`: what is done about the target's prefix cache, which makes a repeated prompt look far faster.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Load, Problem, Source};

/// What is done about the target's prefix cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CachePolicy {
    /// Each case and repeat has its own entries, and the cache is cleared first where the server allows.
    Fresh,
    /// Each sends the same entries, after a verified reset.
    Cold,
    /// As `cold`, and then the shared prefix is sent once.
    Primed,
    /// Each sends the same entries, and nothing is done.
    Uncontrolled,
}

impl CachePolicy {
    pub(super) fn check(self, source: &Source, load: &Load) -> Option<Problem> {
        let is_repeated = load.cases().len() > 1 || load.repeats() > 1;
        match self {
            Self::Primed if source.prefix_sharing().is_none() && source.system_share().is_none() => Some(Problem::new(
                "cache",
                "`primed` has no shared prefix to send",
                "give the source `prefix_sharing` or `shared_system_content`, or use `cold`",
            )),
            Self::Fresh if is_repeated && load.is_whole(matches!(source, Source::Replay(_))) => Some(Problem::new(
                "cache",
                "`fresh` needs new entries for each case and repeat, but each sends the whole file",
                "set `load.requests`, or use `cold`",
            )),
            _ => None,
        }
    }
}
