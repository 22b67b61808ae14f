//! Translates the metric names of vLLM's benchmark, AIPerf and GuideLLM into ours, by what each of them measures.

use super::{distribution::Statistic, table::Series};

/// The names that other tools have for one of our series or scalars.
struct PeerNames {
    /// The names, without a statistic and without a final `_ms`.
    theirs: &'static [&'static str],
    ours: &'static str,
    /// What a user must know to carry a bound over.
    difference: Option<&'static str>,
}

const fn same(theirs: &'static [&'static str], ours: &'static str) -> PeerNames {
    PeerNames { theirs, ours, difference: None }
}

const fn similar(theirs: &'static [&'static str], ours: &'static str, difference: &'static str) -> PeerNames {
    PeerNames { theirs, ours, difference: Some(difference) }
}

const PEER_NAMES: &[PeerNames] = &[
    same(&["ttft", "time_to_first_token"], "ttft_ms"),
    same(&["ttfo", "time_to_first_output_token"], "answer_ttft_ms"),
    same(&["e2el", "e2e", "e2e_latency", "latency"], "latency_ms"),
    similar(&["request_latency"], "latency_ms", "It is in milliseconds, as AIPerf's is, and GuideLLM's is in seconds"),
    same(&["tpot"], "tpot_ms"),
    similar(
        &["time_per_output_token"],
        "tpot_ms",
        "It leaves out the wait for the first token, which GuideLLM's time per output token includes",
    ),
    similar(
        &["inter_token_latency"],
        "tpot_ms",
        "Like the inter-token latency of AIPerf and GuideLLM, it is a mean for each request. `itl_ms` has every gap",
    ),
    similar(&["itl"], "itl_ms", "It has every gap, as vLLM's ITL does. The ITL of AIPerf and GuideLLM is `tpot_ms`"),
    same(&["inter_chunk_latency"], "itl_ms"),
    similar(
        &["output_token_throughput_per_user"],
        "output_tokens_per_s_per_user",
        "It is 1000 / `tpot_ms`, so its low percentiles are the high ones of `tpot_ms`",
    ),
    same(&["isl", "input_sequence_length", "prompt_token_count"], "input_tokens"),
    same(&["osl", "output_sequence_length", "output_token_count"], "output_tokens"),
    same(&["request_throughput", "requests_per_second"], "requests_per_s"),
    same(&["output_throughput", "output_token_throughput", "output_tokens_per_second"], "output_tokens_per_s"),
    same(&["total_token_throughput"], "total_tokens_per_s"),
    similar(
        &["tokens_per_second"],
        "total_tokens_per_s",
        "Like GuideLLM's, it counts the prompts too. `output_tokens_per_s` does not",
    ),
    same(&["goodput", "request_goodput"], "goodput_per_s"),
    same(&["good_request_fraction"], "good_ratio"),
    similar(&["request_error_rate"], "error_rate", "It is a share from 0 to 1, and AIPerf's is a percentage"),
    same(&["duration", "benchmark_duration"], "duration_s"),
];

/// Another tool's name for a metric.
pub(crate) struct PeerMetric {
    names: &'static PeerNames,
    /// The statistic in the name, in our spelling. It need not be one that we have.
    statistic: Option<String>,
}

impl PeerMetric {
    /// Recognizes names such as `e2el`, `p99_ttft_ms`, `ttft_p99` and `request_latency.avg`.
    pub fn parse(name: &str) -> Option<Self> {
        let name = name.to_lowercase().replace("p99.9", "p999");
        let mut words: Vec<&str> = name.split(['_', '.', '-', ' ']).collect();
        // GuideLLM nests its statistics, as in `request_latency.successful.percentiles.p99`.
        words.retain(|word| !matches!(*word, "ms" | "successful" | "percentiles"));
        let statistic = words.iter().find_map(|word| our_statistic(word));
        words.retain(|word| our_statistic(word).is_none());
        let stem = words.join("_");
        let names = PEER_NAMES.iter().find(|names| names.theirs.contains(&stem.as_str()))?;
        Some(Self { names, statistic })
    }

    /// Returns the name of our series or scalar.
    pub fn our_name(&self) -> &'static str {
        self.names.ours
    }

    pub fn has_statistic(&self) -> bool {
        self.statistic.is_some()
    }

    /// Returns the advice for a place that takes a whole metric, such as `ttft_ms.p99`.
    pub fn fix_for_gate(&self) -> String {
        let name = self.names.ours;
        if !Series::ALL.iter().any(|series| series.name() == name) {
            return self.advice(name);
        }
        let statistics: Vec<&str> = Statistic::ALL.iter().map(|statistic| statistic.name()).collect();
        match self.statistic.as_deref().filter(|statistic| statistics.contains(statistic)) {
            Some(statistic) => self.advice(&format!("{name}.{statistic}")),
            None => {
                let choices = statistics.join(", ");
                self.with_difference(format!(
                    "did you mean `{name}`? Name a statistic, as in `{name}.p50`: one of {choices}."
                ))
            }
        }
    }

    /// Returns the advice to write `name`.
    pub fn advice(&self, name: &str) -> String {
        self.with_difference(format!("did you mean `{name}`?"))
    }

    fn with_difference(&self, advice: String) -> String {
        match self.names.difference {
            Some(difference) => format!("{advice} {difference}"),
            None => advice,
        }
    }
}

/// Returns our spelling of a word that names a statistic.
fn our_statistic(word: &str) -> Option<String> {
    let is_percentile = word.strip_prefix('p').is_some_and(|level| level.parse::<u16>().is_ok());
    match word {
        "avg" => Some("mean".into()),
        "median" => Some("p50".into()),
        "mean" | "std" | "min" | "max" => Some(word.into()),
        _ => is_percentile.then(|| word.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metric::{Metric, Scalar};

    #[test]
    fn every_row_names_a_metric_that_exists() {
        for names in PEER_NAMES {
            let is_series = Series::ALL.iter().any(|series| series.name() == names.ours);
            let is_scalar = Scalar::ALL.iter().any(|scalar| scalar.name() == names.ours);
            assert!(is_series || is_scalar, "{}", names.ours);
        }
    }

    #[test]
    fn a_peers_name_leads_to_the_metric_with_the_same_definition() {
        for (theirs, advice) in [
            ("e2el_ms", "did you mean `latency_ms`? Name a statistic"),
            ("e2el.p90", "did you mean `latency_ms.p90`"),
            ("p99_ttft_ms", "did you mean `ttft_ms.p99`"),
            ("p99.9_ttft_ms", "did you mean `ttft_ms.p999`"),
            ("p75_ttft_ms", "did you mean `ttft_ms`? Name a statistic"),
            ("mean_tpot_ms", "did you mean `tpot_ms.mean`"),
            ("median_itl_ms", "did you mean `itl_ms.p50`"),
            ("inter_token_latency.avg", "did you mean `tpot_ms.mean`"),
            ("inter_token_latency_ms.successful.percentiles.p95", "did you mean `tpot_ms.p95`"),
            ("inter_chunk_latency.p99", "did you mean `itl_ms.p99`"),
            ("time_to_first_output_token.p50", "did you mean `answer_ttft_ms.p50`"),
            ("request_throughput.avg", "did you mean `requests_per_s`"),
            ("output_throughput", "did you mean `output_tokens_per_s`"),
            ("tokens_per_second", "did you mean `total_tokens_per_s`"),
            ("output_tokens_per_sec", "did you mean `output_tokens_per_s`?"),
        ] {
            let fix = Metric::suggest_fix(theirs);
            assert!(fix.starts_with(advice), "{theirs}: {fix}");
        }
    }
}
