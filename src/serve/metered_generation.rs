//! Updates the server's metrics as the tokens of a request pass.

use std::{sync::Arc, time::Duration};

use super::{loaded_model::LoadedModel, metrics::OutcomeLabel, state::ServerState};
use crate::{
    engine::{Generation, Token},
    error::{Error, Result},
};

/// The tokens of one request. Dropping it records the request's outcome, and cancels it if it has not ended.
pub(super) struct MeteredGeneration {
    /// This field is dropped before `model`. Otherwise the engine's thread would be waited for in mid-request.
    pub generation: Generation,
    pub model: Arc<LoadedModel>,
    pub prompt_tokens: usize,
    pub generated_tokens: usize,
    state: Arc<ServerState>,
    /// The outcome that is recorded if the request is dropped now.
    outcome: OutcomeLabel,
}

impl MeteredGeneration {
    pub fn new(
        state: &Arc<ServerState>,
        model: &Arc<LoadedModel>,
        prompt_tokens: usize,
        generation: Generation,
    ) -> Self {
        Self {
            generation,
            model: model.clone(),
            prompt_tokens,
            generated_tokens: 0,
            state: state.clone(),
            outcome: OutcomeLabel::Cancelled,
        }
    }

    /// Waits for the next token. Do not call this after the last token or an error.
    pub async fn next_token(&mut self) -> Result<Token> {
        let received = self.generation.receive().await;
        let item = received.unwrap_or_else(|| Err(Error::unavailable("the request has ended")));
        match &item {
            Ok(token) => self.record(token),
            Err(_) => self.outcome = OutcomeLabel::Failed,
        }
        item
    }

    fn record(&mut self, token: &Token) {
        let metrics = &self.state.metrics;
        if self.generated_tokens == 0 {
            metrics.prompt_tokens.inc_by(self.prompt_tokens as u64);
            metrics.cached_tokens.inc_by(token.cached_tokens as u64);
        }
        self.generated_tokens += 1;
        metrics.generated_tokens.inc();
        if let Some(stats) = token.stats {
            self.outcome = OutcomeLabel::Finished;
            let time_to_first_token = Duration::from_nanos(stats.queue_ns + stats.prefill_ns);
            let latency = time_to_first_token + Duration::from_nanos(stats.decode_ns);
            metrics.queue_time.observe(Duration::from_nanos(stats.queue_ns).as_secs_f64());
            metrics.time_to_first_token.observe(time_to_first_token.as_secs_f64());
            metrics.request_latency.observe(latency.as_secs_f64());
        }
    }
}

impl Drop for MeteredGeneration {
    fn drop(&mut self) {
        self.state.metrics.count_request(self.outcome);
    }
}
