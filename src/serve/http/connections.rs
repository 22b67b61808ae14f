//! Accepts HTTP connections, and drops those whose client stalls before it has sent a request's headers.

use std::{pin::pin, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use crate::serve::options::ServeOptions;

/// The pause after a failed accept, which mostly means that the process has no file descriptor left.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Returns once the server has been interrupted and its last reply is sent.
pub(super) async fn accept_until_interrupted(listener: TcpListener, router: Router, options: &ServeOptions) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    connections.spawn(serve_connection(stream, router.clone(), options.clone()));
                }
                Err(_) => tokio::time::sleep(ACCEPT_RETRY_DELAY).await,
            },
            // Joining a finished task frees its memory.
            Some(_) = connections.join_next() => {}
            () = options.interrupt.requested() => break,
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

async fn serve_connection(stream: TcpStream, router: Router, options: ServeOptions) {
    // Without this option, a token would wait for the acknowledgement of the one before.
    let _ = stream.set_nodelay(true);
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(options.idle_timeout)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
    );
    tokio::select! {
        _ = connection.as_mut() => return,
        () = options.interrupt.requested() => connection.as_mut().graceful_shutdown(),
    }
    // An error here was caused by the client, which is no longer there to be told.
    let _ = connection.await;
}
