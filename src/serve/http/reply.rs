//! Carries a completion from its body to its reply, whole or streamed.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use axum::{
    body::Body,
    extract::{Request, State},
    response::IntoResponse,
};
use http::{
    StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE},
};
use tokio::sync::mpsc;

use super::{
    AppState, HttpResult, Refusal, Route, aside,
    ask::{Ask, Manner},
    json_reply, read_object,
    shapes::Draft,
};
use crate::serve::host::{Host, Served};

/// Chunks that may wait for a client, beyond what its socket holds.
const BACKLOG: usize = 64;

/// A place among the requests in flight.
struct InFlightPermit(Arc<Host>);

impl Drop for InFlightPermit {
    fn drop(&mut self) {
        self.0.counters.http_requests.fetch_sub(1, Relaxed);
    }
}

pub(super) async fn complete(State(host): AppState, route: Route, request: Request) -> HttpResult {
    let (body, model) = (read_object(&host, request).await?, host.healthy()?);
    let (before, place) = (host.counters.http_requests.fetch_add(1, Relaxed), InFlightPermit(host.clone()));
    if before as usize >= model.engine.front.settings.max_batch.saturating_add(host.options.max_queue) {
        return Err(Refusal::new(
            StatusCode::TOO_MANY_REQUESTS,
            format!("{before} requests are in flight, and the queue is full; try again soon"),
        ));
    }
    let (mut served, mut manner) = aside(move || {
        let Ask { request, manner } = Ask::read(route, &body, &model.engine.front)?;
        Ok((Served::new(&host, &model, request.prompt.len(), model.engine.submit(request)?), manner))
    })
    .await?;
    let mut draft = Draft::new(route, served.model.clone(), served.prompt_tokens, &mut manner);
    if !manner.streams {
        while draft.finish.is_none() {
            draft.add(served.next().await.map_err(Refusal::failed)?);
        }
        let choice = draft.take(false);
        return Ok(json_reply(&draft.wrap(Some(choice), false, true)));
    }
    // A task of its own goes on, and can give up, while the connection is not being written.
    let (sender, mut chunks) = mpsc::channel(BACKLOG);
    tokio::spawn(async move {
        tokio::select! {
            _ = stream(served, draft, manner, &sender, &place.0) => {}
            () = sender.closed() => {}
        }
        drop(place);
    });
    let body = Body::from_stream(futures_util::stream::poll_fn(move |context| {
        chunks.poll_recv(context).map(|chunk| chunk.map(Ok::<_, Infallible>))
    }));
    Ok(([(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-cache")], body).into_response())
}

/// `None` if the client stopped reading.
async fn stream(
    mut served: Served,
    mut draft: Draft,
    manner: Manner,
    sender: &mpsc::Sender<String>,
    host: &Host,
) -> Option<()> {
    let send =
        async |event: String| sender.send_timeout(format!("data: {event}\n\n"), host.options.idle_timeout).await.ok();
    while draft.finish.is_none() {
        match served.next().await {
            Ok(token) => draft.add(token),
            // Without a finish reason or `[DONE]`, no client can take it for a success.
            Err(error) => return send(Refusal::failed(error).body().to_string()).await,
        }
        // A token without text gets a chunk too, so that a client can time it.
        let choice = draft.take(true);
        send(draft.wrap(Some(choice), true, manner.running_usage).to_string()).await?;
    }
    if manner.final_usage {
        send(draft.wrap(None, true, true).to_string()).await?;
    }
    send("[DONE]".into()).await
}
