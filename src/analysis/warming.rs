//! Notices when one of two things that are compared may have warmed a server's prefix cache for the other.

use url::Url;

use super::{Account, CaseSummary, Doubt, Manifest, Scope, Summary, TargetSummary, VariantSummary};
use crate::spec::CachePolicy;

pub(super) fn by_variants(case: &mut CaseSummary, account: &Account, manifest: &Manifest) {
    let neighbour = uncleared(case, manifest).and_then(|own| {
        let mut others = manifest.variants.iter().filter(|other| other.name != own.name);
        others.find(|other| is_one_server(&other.target, &own.target))?.name.as_deref()
    });
    if let Some(neighbour) = neighbour {
        let reason = format!(
            "variant `{neighbour}` sends the same prompts to the same server, whose cache was not cleared between them, so each may warm it for the other; use two servers, or turn its prefix cache off"
        );
        note(case, reason, account.oddities.unexplained_cache().is_some());
    }
}

pub(super) fn by_baseline(
    case: &mut CaseSummary,
    account: &Account,
    manifest: &Manifest,
    baseline: &Summary,
    old: &CaseSummary,
) {
    let Some(own) = uncleared(case, manifest) else { return };
    let cached = |case: &CaseSummary| case.pooled.metrics.cached_ratio;
    // As much cached in both runs is the workload's own sharing.
    let has_more = cached(case).is_some_and(|now| now > cached(old).unwrap_or(0.0) + 0.05);
    let is_shown = has_more && account.oddities.unexplained_cache().is_some();
    let is_unknown = cached(case).is_none() && own.cache.policy != CachePolicy::Uncontrolled;
    if is_shown || (is_unknown && is_one_server(baseline.target_of(old), &own.target)) {
        let reason = "the baseline sent the same prompts, and the server's cache could not be cleared; unless the server was restarted since, or has no prefix cache, this run looks faster than it is";
        note(case, reason.into(), is_shown);
    }
}

fn uncleared<'a>(case: &CaseSummary, manifest: &'a Manifest) -> Option<&'a VariantSummary> {
    manifest.variants.iter().find(|variant| variant.name == case.variant).filter(|own| !own.cache.cleared)
}

/// Only a server that counts cached tokens shows whether it happened.
fn note(case: &mut CaseSummary, reason: String, is_shown: bool) {
    case.warnings.push(reason.clone());
    case.doubts.extend(is_shown.then_some(Doubt { scope: Scope::All, reason }));
}

fn is_one_server(one: &TargetSummary, other: &TargetSummary) -> bool {
    server(one).is_some() && server(one) == server(other)
}

/// The host, port and model that a prefix cache belongs to.
fn server(target: &TargetSummary) -> Option<(String, Option<u16>, Option<&str>)> {
    let url = Url::parse(target.url.as_deref()?).ok()?;
    let host = match url.host_str() {
        Some("localhost" | "127.0.0.1" | "[::1]") => "localhost",
        host => host.unwrap_or(url.path()),
    };
    Some((host.into(), url.port_or_known_default(), target.model.as_deref()))
}
