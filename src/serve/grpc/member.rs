//! One request of a batch, between the protocol's messages and the engine's.

use tonic::Status;

use super::status;
use crate::{
    engine::{self, FinishReason, Sampling},
    error::ErrorKind,
    serve::{check_stops, host::Served, loaded::Loaded},
    wire::grpc::generate::v1::{self as wire, GeneratedText, Generation, PrefillTokens, Request, TopTokens},
};

const MOST_TOP_TOKENS: u32 = 128;

/// What the replies need to know of a request.
pub(super) struct ReplySettings {
    id: u64,
    pub prompt: Vec<u32>,
    max_new_tokens: usize,
    scores_prompt: bool,
    /// `None` if it is greedy.
    seed: Option<u64>,
}

impl ReplySettings {
    pub fn read(wanted: Request, model: &Loaded) -> Result<(Self, engine::Request), Status> {
        let (id, choice, stopping) =
            (wanted.id, wanted.parameters.unwrap_or_default(), wanted.stopping_parameters.unwrap_or_default());
        let refuse = |cause: &str| Err(Status::invalid_argument(format!("request {id}: {cause}")));
        if choice.watermark {
            return refuse("`watermark` is not supported");
        }
        if wanted.top_n_tokens > MOST_TOP_TOKENS {
            return refuse(&format!("`top_n_tokens` is over {MOST_TOP_TOKENS}"));
        }
        let front = &model.engine.front;
        let kept = wanted.truncate as usize;
        let mut prompt = match kept {
            1.. if kept <= front.limits.context => {
                front.tokenizer.tail(&wanted.inputs, kept).and_then(|tail| front.tokenizer.encode_prompt(tail))
            }
            _ => front.encode_prompt(&wanted.inputs),
        }
        .map_err(|error| status(error.at(format!("request {id}"))))?;
        if kept > 0 {
            prompt.drain(..prompt.len().saturating_sub(kept));
        }

        // As in TGI, any setting that reshapes the distribution turns sampling on.
        let set = |value: f32| Some(value).filter(|&value| value != 0.0 && value != 1.0);
        let [temperature, top_p, typical_p] = [choice.temperature, choice.top_p, choice.typical_p].map(set);
        let top_k = Some(choice.top_k as usize).filter(|&count| count > 0);
        let samples = choice.do_sample || top_k.is_some() || temperature.or(top_p).or(typical_p).is_some();
        let temperature = if samples { temperature.unwrap_or(1.0) } else { 0.0 };
        let repetition_penalty = set(choice.repetition_penalty);
        let request = engine::Request {
            sampling: Sampling {
                temperature,
                top_k,
                top_p,
                typical_p,
                repetition_penalty,
                seed: choice.seed,
                ..Sampling::default()
            },
            ignore_eos: stopping.ignore_eos_token,
            stop: stopping.stop_sequences,
            logprobs: Some(wanted.top_n_tokens as usize),
            prompt_logprobs: wanted.prefill_logprobs,
            ..engine::Request::new(prompt.clone(), stopping.max_new_tokens as usize)
        };
        check_stops(&request.stop)
            .and_then(|()| model.engine.front.check(&request))
            .map_err(|error| status(error.at(format!("request {id}"))))?;
        let seed = samples.then_some(choice.seed);
        Ok((
            Self { id, prompt, max_new_tokens: request.max_tokens, scores_prompt: wanted.prefill_logprobs, seed },
            request,
        ))
    }
}

pub(super) struct BatchMember {
    pub id: u64,
    pub served: Served,
    /// Its prompt and its longest output.
    pub most_tokens: usize,
    /// The prompt, while its log-probabilities are still to be given.
    scored: Option<Vec<u32>>,
    seed: Option<u64>,
    text: String,
}

impl BatchMember {
    pub fn new(
        served: Served,
        ReplySettings { id, prompt, max_new_tokens, scores_prompt, seed }: ReplySettings,
    ) -> Self {
        Self {
            id,
            served,
            most_tokens: prompt.len() + max_new_tokens,
            scored: scores_prompt.then_some(prompt),
            seed,
            text: String::new(),
        }
    }

    pub async fn next(&mut self) -> Result<Generation, Status> {
        let token = self.served.next().await.map_err(|error| match error.kind() {
            ErrorKind::Input => status(error),
            _ => Status::internal(error.one_line()),
        })?;
        let model = &self.served.model;
        self.text += &token.text;
        let prefill_tokens = self.scored.take().map(|ids| PrefillTokens {
            logprobs: [f32::NAN].into_iter().chain(token.prompt.iter().map(|scored| scored.logprob)).collect(),
            texts: ids.iter().map(|&id| model.text(id)).collect(),
            ids,
        });
        let top_tokens = (!token.top.is_empty()).then(|| TopTokens {
            ids: token.top.iter().map(|one| one.id).collect(),
            logprobs: token.top.iter().map(|one| one.logprob).collect(),
            texts: token.top.iter().map(|one| model.text(one.id)).collect(),
            is_special: token.top.iter().map(|one| model.special(one.id).is_some()).collect(),
        });
        let generated_text = token.finish.map(|reason| GeneratedText {
            text: std::mem::take(&mut self.text),
            generated_tokens: self.served.generated as u32,
            finish_reason: match reason {
                FinishReason::Length => wire::FinishReason::Length,
                FinishReason::EosToken => wire::FinishReason::EosToken,
                FinishReason::StopSequence => wire::FinishReason::StopSequence,
            } as i32,
            seed: self.seed,
        });
        let token_is_special = token.finish == Some(FinishReason::EosToken) || model.special(token.id).is_some();
        Ok(Generation {
            request_id: self.id,
            prefill_tokens,
            token_id: token.id,
            token_logprob: token.logprob.unwrap_or(f32::NAN),
            token_text: if token_is_special { model.text(token.id) } else { token.text },
            token_is_special,
            generated_text,
            top_tokens,
        })
    }
}
