//! The client of a server's `/tokenize` route, whose body differs from server to server.

use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::{control::ControlClient, server::HttpServer};
use crate::{
    error::{Error, Result},
    secrets::redact,
    text::{TokenizeRoute, escape_for_terminal},
    wire::Dialect,
};

const PATH: &str = "/tokenize";
/// The text with which a form of the route is tried.
const PROBE_TEXT: &str = "Hello there";
const MAX_CALLS_IN_FLIGHT: usize = 16;
/// A call takes no further text once it has this many bytes.
const BATCH_BYTES: usize = 256 << 10;
/// llama.cpp passes on an id that stands between two texts. No vocabulary has this one.
const SEPARATOR_ID: u32 = i32::MAX as u32;

/// The forms that the route's body and reply have.
#[derive(Clone, Copy, PartialEq)]
enum RouteForm {
    Vllm,
    /// This is vLLM's form, in which `prompt` may also be a list of texts.
    Sglang,
    LlamaCpp,
    /// The reply is a list of objects, and always has the special tokens.
    Tgi,
}

impl RouteForm {
    /// Returns the forms to try on a server.
    fn candidates(dialect: Option<Dialect>) -> &'static [Self] {
        match dialect {
            Some(Dialect::Vllm) => &[Self::Vllm],
            Some(Dialect::Sglang | Dialect::Inferlab) => &[Self::Sglang],
            Some(Dialect::LlamaCpp) => &[Self::LlamaCpp],
            Some(Dialect::Tgi) => &[Self::Tgi],
            Some(Dialect::Openai | Dialect::AzureOpenai | Dialect::Gemini) => &[],
            Some(_) => &[Self::Vllm, Self::LlamaCpp, Self::Tgi],
            None => &[Self::Tgi, Self::Vllm, Self::LlamaCpp],
        }
    }

    fn takes_several_texts(self) -> bool {
        matches!(self, Self::Sglang | Self::LlamaCpp)
    }

    fn body(self, texts: &[&str], model: Option<&str>) -> Value {
        let input = match texts {
            [text] => json!(text),
            _ if self == Self::LlamaCpp => {
                texts.iter().flat_map(|text| [json!(SEPARATOR_ID), json!(text)]).skip(1).collect()
            }
            _ => json!(texts),
        };
        let mut body = match self {
            Self::Vllm | Self::Sglang => json!({"prompt": input, "add_special_tokens": false}),
            Self::LlamaCpp => json!({"content": input, "add_special": false}),
            Self::Tgi => return json!({"inputs": input}),
        };
        if let Some(model) = model {
            body["model"] = model.into();
        }
        body
    }

    /// Returns the ids of each of `text_count` texts, or `None` if the reply has another form.
    fn parse(self, reply: &Value, text_count: usize) -> Option<Vec<Vec<u32>>> {
        let ids: Vec<Vec<u32>> = match self {
            Self::Tgi => {
                vec![reply.as_array()?.iter().map(|token| u32::deserialize(&token["id"]).ok()).collect::<Option<_>>()?]
            }
            Self::Sglang if text_count > 1 => Vec::deserialize(&reply["tokens"]).ok()?,
            Self::Vllm | Self::Sglang | Self::LlamaCpp => {
                let joined = Vec::<u32>::deserialize(&reply["tokens"]).ok()?;
                joined.split(|&id| id == SEPARATOR_ID).map(<[u32]>::to_vec).collect()
            }
        };
        (ids.len() == text_count).then_some(ids)
    }
}

struct CallFailure {
    cause: String,
    /// The server may have the route in another form.
    may_have_other_form: bool,
}

/// The tokenize route of a server's first replica.
pub(crate) struct TokenizeClient {
    control: ControlClient,
    model: Option<String>,
    form: RouteForm,
    /// The special tokens that the route puts around every text.
    special_ids: Vec<u32>,
    runtime: Runtime,
}

impl TokenizeClient {
    /// Finds the form in which the server has the route. The error says why it has none that works.
    pub fn connect(server: &HttpServer, runtime: Runtime) -> Result<Self> {
        let replica = &server.replicas[0];
        let model = server.model().map(String::from);
        let mut client =
            Self { control: replica.control.clone(), model, form: RouteForm::Vllm, special_ids: Vec::new(), runtime };

        let mut first_cause = None;
        for &form in RouteForm::candidates(replica.info.dialect) {
            client.form = form;
            match client.runtime.block_on(client.probe()) {
                Ok(special_ids) => return Ok(Self { special_ids, ..client }),
                Err(failure) => {
                    first_cause.get_or_insert(failure.cause);
                    if !failure.may_have_other_form {
                        break;
                    }
                }
            }
        }
        Err(match first_cause {
            Some(cause) => client.error("the server has no usable tokenize route", &cause),
            None => Error::unavailable("this provider has no tokenize route"),
        })
    }

    /// Tries the route, and returns the special tokens that it adds.
    async fn probe(&self) -> Result<Vec<u32>, CallFailure> {
        // llama.cpp answers a body in another form with an empty list.
        if self.call(&[PROBE_TEXT]).await?.concat().is_empty() {
            return Err(CallFailure { cause: "a reply without tokens".into(), may_have_other_form: true });
        }
        if self.form == RouteForm::Tgi { Ok(self.call(&[""]).await?.concat()) } else { Ok(Vec::new()) }
    }

    async fn call(&self, texts: &[&str]) -> Result<Vec<Vec<u32>>, CallFailure> {
        let body = self.form.body(texts, self.model.as_deref());
        let response = self.control.post_json(PATH, &body).await;
        let response = response.map_err(|cause| CallFailure { cause, may_have_other_form: false })?;
        let status = response.status;
        self.form.parse(&response.json(), texts.len()).ok_or_else(|| CallFailure {
            cause: if status.is_success() { "a reply without token ids".into() } else { response.describe() },
            may_have_other_form: status.is_success()
                || matches!(status, StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY),
        })
    }

    /// Sends the texts in one call. If the server does not take them together, they are sent one by one.
    async fn call_batch(&self, texts: &[&str]) -> Result<Vec<Vec<u32>>, CallFailure> {
        match self.call(texts).await {
            Err(failure) if failure.may_have_other_form && texts.len() > 1 => {
                stream::iter(texts.chunks(1)).then(|text| self.call(text)).try_concat().await
            }
            outcome => outcome,
        }
    }

    fn batches<'a>(&self, texts: &'a [&'a str]) -> Vec<&'a [&'a str]> {
        let mut batches = Vec::new();
        let mut start = 0;
        let mut bytes = 0;
        for (index, text) in texts.iter().enumerate() {
            bytes += text.len();
            if bytes >= BATCH_BYTES || index + 1 == texts.len() || !self.form.takes_several_texts() {
                batches.push(&texts[start..=index]);
                start = index + 1;
                bytes = 0;
            }
        }
        batches
    }

    /// Removes the special tokens, some of which come before the text and the rest after it.
    fn without_special_tokens(&self, ids: &[u32]) -> Vec<u32> {
        let leading = ids.iter().zip(&self.special_ids).take_while(|(id, special)| id == special).count();
        let rest = &ids[leading..];
        rest.strip_suffix(&self.special_ids[leading..]).unwrap_or(rest).to_vec()
    }

    fn error(&self, summary: &str, cause: &str) -> Error {
        let url = self.control.server_url(PATH);
        // The cause is redacted before it is escaped, which could hide a secret from the redaction.
        let cause = escape_for_terminal(&redact(cause));
        Error::unavailable(format!("{summary} (POST {url}: {cause})"))
            .fix("check the server, or set `tokenizer` to the model's hub id, tokenizer.json or .gguf file")
    }
}

impl TokenizeRoute for TokenizeClient {
    fn tokenize(&self, texts: &[&str]) -> Result<Vec<Vec<u32>>> {
        let calls = stream::iter(self.batches(texts)).map(|batch| self.call_batch(batch));
        let replies = self.runtime.block_on(calls.buffered(MAX_CALLS_IN_FLIGHT).try_concat());
        let ids = replies.map_err(|failure| self.error("the server did not count a text", &failure.cause))?;
        Ok(ids.iter().map(|ids| self.without_special_tokens(ids)).collect())
    }
}
