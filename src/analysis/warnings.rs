//! What a reader should know before trusting a case's figures.

use super::{CaseLoad, Tally, summary::Metrics};
use crate::spec::Pace;

pub(super) fn about(tally: &Tally, load: &CaseLoad, metrics: &Metrics) -> Vec<String> {
    let (mut warnings, ok) = (Vec::new(), tally.requests.ok);
    if let Pace::Closed { concurrency } = load.pace
        && load.requests < concurrency.into()
    {
        warnings.push(format!("{} requests cannot fill {concurrency} streams; raise `load.requests`", load.requests));
    }
    if tally.failed_warmups > 0 {
        warnings.push(format!("{} warm-up requests failed; records.jsonl has their errors", tally.failed_warmups));
    }
    if tally.counted_here > 0 {
        warnings.push(format!(
            "the server gave no output token count for {} of {ok} requests, so the tokenizer counted their text; make sure that `tokenizer` is the model's",
            tally.counted_here
        ));
    }
    if tally.untimed > 0 {
        warnings.push(format!("{} of {ok} requests had tokens but no text, so they have no timings", tally.untimed));
    }
    if let Some(ratio) = metrics.output_length_ratio.filter(|&ratio| ratio < 0.99) {
        warnings.push(format!(
            "outputs had only {:.0}% of the tokens asked for; for fixed lengths, set `request.ignore_eos`, drop `request.stop`, and use a server that honours both",
            (ratio * 100.0).floor()
        ));
    }
    warnings
}
