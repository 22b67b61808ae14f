//! Waits until a server is up and has loaded its model.

use std::time::Duration;

use http::{Method, StatusCode};
use tokio::time::{Instant, sleep};

use super::control::{ControlClient, ControlResponse};
use crate::{
    error::{Error, Result},
    progress::Progress,
    secrets::redact,
    spec::{Endpoint, Settings, TargetSpec},
    text::escape_for_terminal,
    wire::{self, Address, Dialect},
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// What one attempt to reach the server showed.
enum Readiness {
    Ready(ControlResponse),
    /// The server may become ready later. The text says what is wrong now.
    NotYet(String),
    /// Waiting will not help.
    Misconfigured {
        cause: String,
        fix: &'static str,
    },
}

/// Asks a server that has just been launched whether it is ready.
pub(in crate::target) struct ReadinessCheck {
    control: ControlClient,
    endpoint: Endpoint,
    /// The address that the target's probe asks first.
    url: String,
}

impl ReadinessCheck {
    pub fn new(spec: &Settings, endpoint: &Endpoint) -> Result<Self> {
        let control = ControlClient::for_url(spec, endpoint, &endpoint.urls()[0])?;
        let is_tgi = matches!(spec.target, TargetSpec::Tgi(_));
        let url = if is_tgi { control.server_url("/info") } else { control.api_url("/models") };
        Ok(Self { control, endpoint: endpoint.clone(), url })
    }

    pub fn address(&self) -> &Address {
        &self.control.address
    }

    /// Waits without a limit. `obstacle` is kept up to date with the reason why the server is not ready.
    pub async fn wait(&self, obstacle: &mut String) -> Result<()> {
        loop {
            match check_readiness(&self.control, &self.url, &self.endpoint).await {
                Readiness::Ready(_) => return Ok(()),
                Readiness::Misconfigured { cause, fix } => return Err(request_error(&self.url, &cause, fix)),
                Readiness::NotYet(cause) => *obstacle = redact(&cause),
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

fn request_error(url: &str, cause: &str, fix: &str) -> Error {
    Error::unavailable(format!("GET {url}: {}", escape_for_terminal(&redact(cause)))).fix(fix)
}

/// Returns the response to a GET of `url` as soon as the server is ready, waiting for up to `target.wait_ready`.
pub(super) async fn get_when_ready(
    control: &ControlClient,
    url: &str,
    endpoint: &Endpoint,
    progress: &dyn Progress,
) -> Result<ControlResponse> {
    // A launched server has had its wait.
    let wait = endpoint.wait_ready.filter(|_| endpoint.launch.is_none());
    let deadline = Instant::now() + wait.map_or(Duration::ZERO, |span| span.0);
    let error = |cause: &str, fix: &str| request_error(url, cause, fix);
    let mut has_waited = false;
    loop {
        let cause = match check_readiness(control, url, endpoint).await {
            Readiness::Ready(response) => return Ok(response),
            Readiness::Misconfigured { cause, fix } => return Err(error(&cause, fix)),
            Readiness::NotYet(cause) => cause,
        };
        if Instant::now() >= deadline {
            let cause = if has_waited { format!("at the end of `target.wait_ready`, {cause}") } else { cause };
            let fix =
                "check that the server is running at `target.url`; `target.wait_ready` sets how long to wait for it";
            return Err(error(&cause, fix));
        }
        if !has_waited {
            progress.notice(&format!("waiting for {} to become ready", redact(&control.address.root())));
            has_waited = true;
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn check_readiness(control: &ControlClient, url: &str, endpoint: &Endpoint) -> Readiness {
    let response = match control.request_url(Method::GET, url).await {
        Ok(response) => response,
        Err(cause) if cause.contains("certificate") => {
            return Readiness::Misconfigured { cause, fix: "name the certificate's authority with SSL_CERT_FILE" };
        }
        Err(cause) if cause.contains("invalid HTTP version") => {
            let fix = "use the server's HTTP port, or `kind: tgi_grpc` if this is a gRPC one";
            return Readiness::Misconfigured { cause, fix };
        }
        Err(cause) => return Readiness::NotYet(format!("the server cannot be reached: {cause}")),
    };
    if response.status == StatusCode::UNAUTHORIZED {
        let fix = "set `target.api_key_env` to a variable that holds a valid key";
        return Readiness::Misconfigured { cause: response.describe(), fix };
    }
    if response.status.is_redirection() {
        let fix = "set `target.url` to the address that it redirects to";
        return Readiness::Misconfigured { cause: response.describe(), fix };
    }
    if is_unavailable(&response) {
        return Readiness::NotYet(response.describe());
    }
    // llama.cpp lists its model while it is still loading it, which only `/health` shows.
    if let Ok(health) = control.request(Method::GET, "/health").await
        && is_unavailable(&health)
        && is_health_of_model(&health, &response, endpoint)
    {
        return Readiness::NotYet(format!("the server is not ready: /health gives {}", health.describe()));
    }
    Readiness::Ready(response)
}

fn is_unavailable(response: &ControlResponse) -> bool {
    matches!(response.status, StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE | StatusCode::GATEWAY_TIMEOUT)
}

/// Returns whether `/health` is about the model. A gateway's is about all that is behind it, or about something else.
fn is_health_of_model(health: &ControlResponse, probe_response: &ControlResponse, endpoint: &Endpoint) -> bool {
    let probed = probe_response.json();
    let dialect = endpoint.server.or_else(|| Dialect::from_owner(probed["data"][0]["owned_by"].as_str()?));
    let is_tgi = probed["router"].is_string();
    endpoint.launch.is_some()
        || dialect.is_some_and(|dialect| dialect.profile().health_is_of_model)
        || is_tgi
        || wire::error_message(&health.body).to_lowercase().contains("loading")
}

/// Returns the warning for a server that has loaded another model than the spec names.
pub(super) fn other_model_warning(requested: &str, served: &str) -> String {
    let text = format!(
        "the server has `{served}` and not `{requested}`, so the results are those of `{served}`; check `target.model`"
    );
    escape_for_terminal(&redact(&text))
}
