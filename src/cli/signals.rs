//! Ctrl-C and SIGTERM. The first lets a run write its results; a second ends it at once.

use std::{io, process, thread};

use inferlab::Interrupt;

use super::{exit::Exit, output::note};

/// The handlers are in place when this returns.
pub fn forward(interrupt: Interrupt) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let mut next_signal = runtime.block_on(async { listen() })?;
    thread::Builder::new().name("signals".into()).spawn(move || {
        runtime.block_on(next_signal());
        if interrupt.request() {
            note("interrupted: finishing the requests in flight and writing the results");
            runtime.block_on(next_signal());
        }
        process::exit(Exit::Interrupted as i32)
    })?;
    Ok(())
}

#[cfg(unix)]
fn listen() -> io::Result<impl AsyncFnMut() + Send> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move || {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn listen() -> io::Result<impl AsyncFnMut() + Send> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move || _ = interrupt.recv().await)
}
