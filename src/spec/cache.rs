//! Defines the spec's `cache`: the policy for the target's prefix cache, which makes a repeated prompt look far faster.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{load::Load, source::Source};
use crate::document::Problem;

/// What is done about the target's prefix cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CachePolicy {
    /// Each case and repeat has its own entries, and the cache is cleared first where the server allows.
    Fresh,
    /// Each sends the same entries, after a verified reset.
    Cold,
    /// As `cold`, and then each shared prefix is sent once.
    Primed,
    /// Each sends the same entries, and nothing is done.
    Uncontrolled,
}

impl CachePolicy {
    pub(super) fn check(self, source: &Source, load: &Load) -> Option<Problem> {
        let shares_prefix = |part: &Source| part.prefix_sharing().is_some() || part.shared_system_content().is_some();
        let has_shared_prefix = source.parts().into_iter().any(shares_prefix);
        let is_run_repeatedly = load.cases().len() > 1 || load.max_repeats() > 1;
        match self {
            Self::Primed if !has_shared_prefix => {
                let fix = "give the source `prefix_sharing` or `shared_system_content`, or use `cold`";
                Some(Problem::new("cache", "`primed` has no shared prefix to send", fix))
            }
            Self::Fresh if load.has_several_speeds() => {
                let message = "`fresh` would give each speed another part of the trace, so they could not be compared";
                Some(Problem::new("cache", message, "remove `cache`, or use `cold`"))
            }
            Self::Fresh if is_run_repeatedly && load.is_whole_file(source) => {
                let message = "`fresh` needs new entries for each case and repeat, but each sends the whole file";
                Some(Problem::new("cache", message, "set `load.requests`, or use `cold`"))
            }
            _ => None,
        }
    }
}
