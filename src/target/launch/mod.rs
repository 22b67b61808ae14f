//! A server that inferlab starts itself: its processes, its port and its log.

mod log;
mod port;
#[cfg(unix)]
mod process_group;
#[cfg(not(unix))]
#[path = "unsupported.rs"]
mod process_group;
mod server;

pub(crate) use self::{
    port::free_port,
    server::{LaunchedServer, ServerLoss},
};
