//! Handles a completion from its request to its reply, which is sent whole or as server-sent events.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use axum::{
    body::Body,
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use http::{
    StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE},
};
use serde_json::Value;
use tokio::sync::mpsc::{self, error::SendTimeoutError};

use super::{
    blocking::run_blocking,
    completion_request::{CompletionRequest, CompletionRoute, StreamOptions},
    error::{ApiError, HttpResult},
    json_body::{json_response, read_json_object},
    prompt_batch::{append_reply, parse_each, prompt_count},
    reply_builder::ReplyBuilder,
};
use crate::serve::{loaded_model::LoadedModel, metered_generation::MeteredGeneration, state::ServerState};

/// This many events may wait for a client, beyond what its socket holds.
const EVENT_BACKLOG: usize = 64;

pub(super) async fn complete(
    State(state): State<Arc<ServerState>>,
    route: CompletionRoute,
    request: Request,
) -> HttpResult {
    let idle_timeout = state.options.idle_timeout;
    let body = read_json_object(request.into_body(), idle_timeout).await?;
    let model = state.healthy_model()?;
    let permits = (0..prompt_count(route, &body)?).map(|_| InFlightPermit::acquire(&state, &model));
    let permits = permits.collect::<Result<Vec<_>, _>>()?;

    let mut completions = run_blocking(move || {
        let mut completions = Vec::new();
        for CompletionRequest { request, stream, echo } in parse_each(route, body, &model.engine.frontend)? {
            let prompt_tokens = request.prompt.len();
            let generation = model.engine.submit(request)?;
            completions.push(RunningCompletion {
                generation: MeteredGeneration::new(&state, &model, prompt_tokens, generation),
                reply: ReplyBuilder::new(route, model.clone(), prompt_tokens, echo),
                stream,
            });
        }
        Ok(completions)
    })
    .await?;

    let first = completions.remove(0);
    if first.stream.is_enabled {
        return Ok(first.respond_with_stream(permits, idle_timeout));
    }
    let mut reply = first.whole_reply().await?;
    for completion in completions {
        append_reply(&mut reply, completion.whole_reply().await?);
    }
    Ok(json_response(&reply))
}

/// Counts one request as in flight until it is dropped.
struct InFlightPermit(Arc<ServerState>);

impl InFlightPermit {
    /// Returns a permit, or an error if the engine's batch and the queue are both full.
    fn acquire(state: &Arc<ServerState>, model: &LoadedModel) -> Result<Self, ApiError> {
        let in_flight = state.http_in_flight.fetch_add(1, Relaxed);
        // The permit is made before the check, so that dropping it undoes the count on the error path too.
        let permit = Self(state.clone());
        let limit = model.engine.frontend.settings.max_batch.saturating_add(state.options.max_queue);
        if in_flight >= limit {
            let message = format!("{in_flight} requests are in flight, and the queue is full; try again soon");
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, message));
        }
        Ok(permit)
    }
}

impl Drop for InFlightPermit {
    fn drop(&mut self) {
        self.0.http_in_flight.fetch_sub(1, Relaxed);
    }
}

/// A completion that the engine has accepted.
struct RunningCompletion {
    generation: MeteredGeneration,
    reply: ReplyBuilder,
    stream: StreamOptions,
}

impl RunningCompletion {
    async fn whole_reply(mut self) -> Result<Value, ApiError> {
        while !self.reply.is_finished() {
            let token = self.generation.next_token().await.map_err(ApiError::generation_failed)?;
            self.reply.push(token);
        }
        Ok(self.reply.take_whole_reply())
    }

    fn respond_with_stream(self, permits: Vec<InFlightPermit>, idle_timeout: Duration) -> Response {
        let (sender, mut events) = mpsc::channel(EVENT_BACKLOG);
        // A task of its own keeps running, and can time out, while the connection is not being written.
        tokio::spawn(async move {
            tokio::select! {
                _ = self.send_events(&sender, idle_timeout) => {}
                () = sender.closed() => {}
            }
            drop(permits);
        });
        let body = Body::from_stream(futures_util::stream::poll_fn(move |context| {
            events.poll_recv(context).map(|event| event.map(Ok::<_, Infallible>))
        }));
        ([(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-cache")], body).into_response()
    }

    /// Sends every event of the stream. Returns an error if the client stopped reading.
    async fn send_events(
        mut self,
        sender: &mpsc::Sender<String>,
        idle_timeout: Duration,
    ) -> Result<(), SendTimeoutError<String>> {
        let send = |data: String| sender.send_timeout(format!("data: {data}\n\n"), idle_timeout);
        while !self.reply.is_finished() {
            match self.generation.next_token().await {
                Ok(token) => self.reply.push(token),
                // The stream ends without a finish reason or `[DONE]`, so no client can take it for a success.
                Err(error) => return send(ApiError::generation_failed(error).to_json().to_string()).await,
            }
            // A token without text gets a chunk too, so that a client can time it.
            let mut chunk = self.reply.take_chunk();
            if self.stream.continuous_usage {
                chunk["usage"] = self.reply.usage();
            }
            send(chunk.to_string()).await?;
        }
        if self.stream.include_usage {
            send(self.reply.usage_chunk().to_string()).await?;
        }
        send("[DONE]".into()).await
    }
}
