//! An HTTP server that has been probed, before any population is known.

use std::{fmt::Display, sync::Arc, time::Duration};

use super::{
    control::ControlClient,
    pool::{ConnectionPool, ConnectionReuse},
    protocol::{self, Protocol, ServerInfo},
    request::RequestHead,
};
use crate::{
    error::{Error, Result},
    progress::Progress,
    spec::{Endpoint, PromptKind, Settings},
};

/// A server that answers, with the protocol that it speaks and the connections to it.
pub(crate) struct HttpServer {
    pub(super) control: ControlClient,
    pub(super) protocol: Box<dyn Protocol>,
    pub(super) info: ServerInfo,
    pub(super) pool: Arc<ConnectionPool>,
    pub(super) head: RequestHead,
    pub(super) connect_timeout: Duration,
}

impl HttpServer {
    /// Checks that the server answers, and asks it for what the spec does not say, such as its model.
    pub async fn probe(spec: &Settings, endpoint: &Endpoint, progress: &dyn Progress) -> Result<Self> {
        let connect_timeout = spec.timeouts.connect.0;
        let control = ControlClient::new(endpoint, connect_timeout)?;
        let (protocol, info) = protocol::probe(spec, endpoint, &control, progress).await?;
        check_settings(&*protocol, spec, progress)?;

        let cannot_connect = |cause: &dyn Display| {
            Error::unavailable(format!("cannot connect to {}: {cause}", control.base))
                .fix("check `target.url` and the proxy variables")
        };
        let reuse = match protocol.capabilities().keeps_connections_open {
            true => ConnectionReuse::KeepAlive,
            false => ConnectionReuse::Never,
        };
        let pool = ConnectionPool::new(&control.url, info.address, reuse).map_err(|error| cannot_connect(&error))?;
        let head = RequestHead::new(&control, pool.proxy.as_ref()).map_err(|error| cannot_connect(&error))?;
        Ok(Self { control, protocol, info, pool: Arc::new(pool), head, connect_timeout })
    }

    pub fn model(&self) -> Option<&str> {
        self.info.model.as_deref()
    }

    /// Returns the endpoint with the model and the dialect that the probe found.
    pub fn resolve_endpoint(&self, endpoint: &Endpoint) -> Endpoint {
        Endpoint { model: self.info.model.clone(), server: self.info.dialect, ..endpoint.clone() }
    }
}

/// Refuses settings that the server would reject or ignore, and warns of those that it treats differently.
fn check_settings(protocol: &dyn Protocol, spec: &Settings, progress: &dyn Progress) -> Result<()> {
    let capabilities = protocol.capabilities();
    let dialect = protocol.dialect_name();
    if let Some(key) = spec.request.first_unsupported_field(capabilities.optional_fields) {
        return Err(Error::input(format!("a server of dialect `{dialect}` is not known to honour `request.{key}`"))
            .fix("remove it, set `target.server`, or send the server's own field with `request.extra_body`"));
    }
    if spec.request.ignore_eos && !capabilities.honours_ignore_eos {
        progress.warning(&format!(
            "`{dialect}` has no `ignore_eos`, so outputs may end early; set `request.ignore_eos: false` to accept that"
        ));
    }
    if capabilities.templates_text_prompts && spec.prompt.is_some_and(|kind| kind != PromptKind::ServerChat) {
        progress.warning(
            "Ollama applies its chat template on the completions route too, so prompts grow; use `prompt: server_chat`",
        );
    }
    Ok(())
}
