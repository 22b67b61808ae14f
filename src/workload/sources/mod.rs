//! The kinds of source. Each has a file with a `build` function, and an arm in the `match` below.

mod classes;
mod dataset;
mod declared_sharing;
mod random;
mod replay;

use super::{context::SourceContext, population::SourceOutput};
use crate::{error::Result, spec::Source};

/// Builds the entries of the spec's source.
pub(super) fn build(context: SourceContext) -> Result<SourceOutput> {
    match &context.spec.source {
        Source::Random(settings) => random::build(context, settings.corpus.as_ref()),
        Source::RandomMixture(_) => random::build(context, None),
        Source::Dataset(settings) => dataset::build(context, settings),
        Source::Replay(settings) => replay::build(context, settings),
        Source::Classes(_) => classes::build(context, build),
    }
}
