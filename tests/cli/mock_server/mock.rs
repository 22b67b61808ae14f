//! Starts the mock server and records the requests that it receives.

use std::{
    net::TcpListener,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use serde_json::json;

use super::{
    completion::completion_response,
    connection,
    message::{Request, Response},
};

/// A handle to a mock server. The server keeps running after the handle is dropped, until the test binary exits.
pub struct MockServer {
    pub url: String,
    received: Arc<Mutex<Vec<Request>>>,
}

impl MockServer {
    /// Starts a server on a free port that gives every request to `respond`.
    pub fn start(respond: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        Self::start_on(0, respond)
    }

    /// Does the same on a given port.
    pub fn start_on(port: u16, respond: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), received: Arc::default() };
        let received = server.received.clone();
        let record_and_respond = Arc::new(move |request: &Request| {
            received.lock().unwrap().push(request.clone());
            respond(request)
        });
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let respond = record_and_respond.clone();
                thread::spawn(move || connection::serve(&stream, &*respond));
            }
        });
        server
    }

    /// Starts a server that lists the model `m` and gives every POST to `respond`.
    pub fn openai(respond: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        Self::start(move |request| match &*request.method {
            "POST" => respond(request),
            _ if request.path.ends_with("/v1/models") => Response::json(200, &json!({"data": [{"id": "m"}]})),
            _ => Response::text(404, "not found"),
        })
    }

    /// Starts a server like `openai`, whose `respond` also gets the index of the POST, counted from 0.
    pub fn openai_indexed(respond: impl Fn(usize, &Request) -> Response + Send + Sync + 'static) -> Self {
        let next_index = AtomicUsize::new(0);
        Self::openai(move |request| respond(next_index.fetch_add(1, Ordering::SeqCst), request))
    }

    /// Starts a server like `openai`, which completes its first `success_count` POSTs and fails the rest with HTTP 500.
    pub fn openai_failing_after(success_count: usize) -> Self {
        Self::openai_indexed(move |index, request| {
            if index < success_count { completion_response(request) } else { Response::text(500, "no") }
        })
    }

    /// Returns the requests so far, in the order of their arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.received.lock().unwrap().clone()
    }

    /// Returns the POST requests so far, in the order of their arrival.
    pub fn posts(&self) -> Vec<Request> {
        self.requests().into_iter().filter(|request| request.method == "POST").collect()
    }

    /// Waits until `count` POST requests have arrived, or until `client` has exited.
    #[cfg(unix)]
    pub fn wait_for_posts(&self, count: usize, client: &mut std::process::Child) {
        while self.posts().len() < count && client.try_wait().unwrap().is_none() {
            thread::sleep(std::time::Duration::from_millis(2));
        }
    }
}
