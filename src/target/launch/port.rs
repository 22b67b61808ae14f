//! Chooses the port of a launched server, and finds out whether anything listens on it.

use std::{
    io::ErrorKind,
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    time::Duration,
};

use crate::{
    error::{Error, Result},
    wire::Address,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// Returns a port that no process uses now.
pub(crate) fn free_port() -> Result<u16> {
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|listener| listener.local_addr());
    address.map(|address| address.port()).map_err(|error| {
        Error::unavailable(format!("cannot find a free port: {error}"))
            .fix("write a port's number in `target.launch` and in `target.url`")
    })
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum PortState {
    Open,
    Closed,
    /// No answer came, as from a server whose queue of connections is full.
    Unknown,
}

/// The port of a server, on each address that its host's name has.
pub(super) struct Port(Vec<SocketAddr>);

impl Port {
    pub fn of(address: &Address) -> Result<Self> {
        address.url.socket_addrs(|| None).map(Self).map_err(|error| {
            Error::unavailable(format!("cannot find the host {}: {error}", address.host())).fix("check `target.url`")
        })
    }

    pub fn state(&self) -> PortState {
        let mut state = PortState::Closed;
        for address in &self.0 {
            match TcpStream::connect_timeout(address, CONNECT_TIMEOUT) {
                Ok(_) => return PortState::Open,
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {}
                Err(_) => state = PortState::Unknown,
            }
        }
        state
    }
}
