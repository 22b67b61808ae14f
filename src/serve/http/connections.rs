//! Accepts HTTP connections, and drops those whose client stalls before it has sent a request's head.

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

use crate::serve::ServeOptions;

/// How long to wait after a failed accept, which mostly means that the process has no descriptor left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Returns once the server was interrupted and its last reply is out.
pub(super) async fn accept(listener: TcpListener, routes: Router, options: &ServeOptions) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => _ = connections.spawn(answer(stream, routes.clone(), options.clone())),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            },
            Some(_) = connections.join_next() => {}
            () = options.interrupt.requested() => break,
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

async fn answer(stream: TcpStream, routes: Router, options: ServeOptions) {
    // Without this option, a token would wait for the acknowledgement of the one before.
    let _ = stream.set_nodelay(true);
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(options.idle_timeout)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
    );
    tokio::select! {
        _ = connection.as_mut() => return,
        () = options.interrupt.requested() => connection.as_mut().graceful_shutdown(),
    }
    // A connection's error is its client's doing, and there is nobody left to tell.
    let _ = connection.await;
}
