//! Handles `/tokenize`, `/detokenize` and `/tokenizer_info`, in the form that vLLM has.

use std::sync::Arc;

use axum::extract::{Request, State};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    blocking::run_blocking,
    error::{ApiError, HttpResult},
    json_body::{json_response, read_json_object},
};
use crate::{
    serve::state::ServerState,
    text::{SpecialTokens, Tokenizer},
};

/// Tokenizing takes over a hundred bytes of memory for each byte of text, so requests take turns.
static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

pub(super) async fn tokenize(State(state): State<Arc<ServerState>>, request: Request) -> HttpResult {
    let body = read_json_object(request.into_body(), state.options.idle_timeout).await?;
    let model = state.healthy_model()?;
    let turn = TURN.lock().await;
    run_blocking(move || {
        // The work goes on if the client leaves, and so the turn must last as long.
        let _turn = turn;
        Ok(json_response(&reply(&body, &model.engine.frontend.tokenizer)?))
    })
    .await
}

/// Returns the text of some tokens, in which special tokens are spelled out.
pub(super) async fn detokenize(State(state): State<Arc<ServerState>>, request: Request) -> HttpResult {
    let body = read_json_object(request.into_body(), state.options.idle_timeout).await?;
    let model = state.healthy_model()?;
    run_blocking(move || {
        let limits = model.engine.frontend.limits;
        let is_known = |id: &u32| (*id as usize) < limits.vocab_size;
        let ids = body.get("tokens").and_then(|tokens| Vec::<u32>::deserialize(tokens).ok());
        let ids = ids.filter(|ids| ids.len() <= limits.max_context && ids.iter().all(is_known)).ok_or_else(|| {
            ApiError::invalid_field("tokens", "a list of the model's token ids that is no longer than its context")
        })?;
        Ok(json_response(&json!({"prompt": model.engine.frontend.tokenizer.decode_with_special_tokens(&ids)})))
    })
    .await
}

/// Returns what a client needs, beside the two routes above, to do without a tokenizer of its own.
pub(super) async fn tokenizer_info(State(state): State<Arc<ServerState>>) -> HttpResult {
    let model = state.healthy_model()?;
    let frontend = &model.engine.frontend;
    let tokenizer = &frontend.tokenizer;
    Ok(json_response(&json!({
        "bos_token": tokenizer.bos_token_text(),
        "eos_token": frontend.main_end_token().map(|id| model.token_text(id)),
        "chat_template": tokenizer.chat_template_source(),
    })))
}

fn reply(body: &Map<String, Value>, tokenizer: &Tokenizer) -> Result<Value, ApiError> {
    let adds_special_tokens = match body.get("add_special_tokens") {
        None | Some(Value::Null) => true,
        Some(value) => value.as_bool().ok_or_else(|| ApiError::invalid_field("add_special_tokens", "true or false"))?,
    };
    let encode = |prompt: &Value| -> Result<Vec<u32>, ApiError> {
        let text = prompt.as_str().ok_or_else(|| ApiError::invalid_field("prompt", "a text, or a list of texts"))?;
        Ok(if adds_special_tokens {
            tokenizer.encode_prompt(text)?
        } else {
            tokenizer.encode(text, SpecialTokens::Omit)?
        })
    };
    match body.get("prompt").unwrap_or(&Value::Null) {
        Value::Array(prompts) => {
            let tokens = prompts.iter().map(encode).collect::<Result<Vec<_>, _>>()?;
            let counts: Vec<usize> = tokens.iter().map(Vec::len).collect();
            Ok(json!({"count": counts, "tokens": tokens}))
        }
        prompt => {
            let tokens = encode(prompt)?;
            Ok(json!({"count": tokens.len(), "tokens": tokens}))
        }
    }
}
