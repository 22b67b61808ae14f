//! Finds the values in which a server's version and configuration differ from those of the baseline's server.

use serde_json::Value;

use super::{
    baseline::Baseline,
    format::{ServerChange, Summary},
};
use crate::text::excerpt;

/// The warning names this many changes, and shows this many characters of each value.
const MAX_NAMED_CHANGES: usize = 8;
const MAX_SHOWN_CHARS: usize = 60;

/// Returns the changes of each variant. There are none if either server stated nothing.
pub(super) fn server_changes(baseline: &Baseline, new: &Summary) -> Vec<ServerChange> {
    let mut changes = Vec::new();
    let mut compared_variants = Vec::new();
    for case in &new.cases {
        let Some(index) = baseline.counterpart(case) else { continue };
        let old_target = baseline.summary.target_of(&baseline.summary.cases[index]);
        let (Some(before), Some(after)) = (&old_target.server_info, &new.target_of(case).server_info) else { continue };
        if compared_variants.contains(&&case.variant) {
            continue;
        }
        compared_variants.push(&case.variant);

        let removed_keys = before.keys().filter(|key| !after.contains_key(*key));
        for key in after.keys().chain(removed_keys).filter(|key| before.get(*key) != after.get(*key)) {
            changes.push(ServerChange {
                variant: case.variant.clone(),
                point: case.point.clone(),
                key: key.clone(),
                baseline: before.get(key).cloned().unwrap_or_default(),
                value: after.get(key).cloned().unwrap_or_default(),
            });
        }
    }
    // A new release adds and removes many keys, which must not crowd its version and the changed values out.
    changes.sort_by_key(|change| (change.key != "version", change.baseline.is_null() || change.value.is_null()));
    changes
}

/// Returns the warning that names the changes, if there are any.
pub(super) fn warning(changes: &[ServerChange]) -> Option<String> {
    let mut named: Vec<String> = changes.iter().take(MAX_NAMED_CHANGES).map(describe).collect();
    if changes.len() > named.len() {
        named.push(format!("{} more are in `server_changes` in summary.json", changes.len() - named.len()));
    }
    (!named.is_empty()).then(|| {
        format!("the baseline's server had another configuration ({}); make sure that this is meant", named.join("; "))
    })
}

pub(super) fn describe(change: &ServerChange) -> String {
    let show =
        |value: &Value| if value.is_null() { "unset".into() } else { excerpt(&value.to_string(), MAX_SHOWN_CHARS) };
    let place = change.variant.as_ref().map_or(String::new(), |name| format!(" of variant `{name}`"));
    format!("`{}`{place} was {}, and is {}", change.key, show(&change.baseline), show(&change.value))
}
