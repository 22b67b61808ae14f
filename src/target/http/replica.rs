//! One address of an HTTP server, which has been probed.

use std::{fmt::Display, sync::Arc};

use super::{
    control::ControlClient,
    pool::{ConnectionPool, ConnectionReuse},
    protocol::{self, Protocol, ServerInfo},
    request::RequestHead,
};
use crate::{
    error::{Error, Result},
    progress::Progress,
    spec::{Endpoint, Settings},
};

/// A server that answers, with the protocol that it speaks and the connections to it.
pub(super) struct Replica {
    /// The address as results show it, without its secrets.
    pub label: Arc<str>,
    pub control: ControlClient,
    pub protocol: Box<dyn Protocol>,
    pub info: ServerInfo,
    pub pool: Arc<ConnectionPool>,
    pub head: RequestHead,
}

impl Replica {
    /// Checks that the server at `url` answers, and asks it for what the spec does not say, such as its model.
    pub async fn probe(spec: &Settings, endpoint: &Endpoint, url: &str, progress: &dyn Progress) -> Result<Self> {
        let control = ControlClient::for_url(spec, endpoint, url)?;
        let (protocol, info) = protocol::probe(spec, endpoint, &control, progress).await?;

        let cannot_connect = |cause: &dyn Display| {
            Error::unavailable(format!("cannot connect to {}: {cause}", control.address.root()))
                .fix("check `target.url` and the proxy variables")
        };
        let reuse = match protocol.capabilities().keeps_connections_open {
            true => ConnectionReuse::KeepAlive,
            false => ConnectionReuse::Never,
        };
        let pool =
            ConnectionPool::new(&control.address.url, info.address, reuse).map_err(|error| cannot_connect(&error))?;
        let head = RequestHead::new(&control, pool.proxy.as_ref()).map_err(|error| cannot_connect(&error))?;
        let position = endpoint.position_of(url).expect("the address is one of the endpoint's");
        let label = endpoint.replica_labels().swap_remove(position).into();
        Ok(Self { label, control, protocol, info, pool: Arc::new(pool), head })
    }
}
