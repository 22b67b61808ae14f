//! Ctrl-C and SIGTERM. The first lets a run or a server drain; a second ends it at once.

use std::{
    io, process, thread,
    time::{Duration, Instant},
};

use inferlab::Interrupt;

use super::{exit::Exit, output::note};

const ECHO: Duration = Duration::from_millis(500);

/// The handlers are in place when this returns.
pub fn forward(interrupt: Interrupt, notice: &'static str) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let mut next_signal = runtime.block_on(async { listen() })?;
    thread::Builder::new().name("signals".into()).spawn(move || {
        runtime.block_on(next_signal());
        if interrupt.request() {
            note(notice);
            // `timeout` and some shells send one signal twice: to the process, and to its group.
            let first = Instant::now();
            while {
                runtime.block_on(next_signal());
                first.elapsed() < ECHO
            } {}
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
