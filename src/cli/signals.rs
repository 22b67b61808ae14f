//! Handles Ctrl-C and SIGTERM. The first signal shuts a run or a server down gracefully, and a second exits at once.

use std::{
    io, process, thread,
    time::{Duration, Instant},
};

use inferlab::Interrupt;

use super::{exit::Exit, output::print_stderr};

/// A signal that arrives this soon after the first is ignored. `timeout` and some shells send one signal twice: to the
/// process, and to its group.
const DUPLICATE_SIGNAL_WINDOW: Duration = Duration::from_millis(500);

/// Starts a thread that triggers `interrupt` on the first signal, and prints `notice` if a graceful shutdown follows.
///
/// The handlers are in place when this returns.
pub fn install_handlers(interrupt: Interrupt, notice: &'static str) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let mut next_signal = runtime.block_on(async { listen() })?;
    thread::Builder::new().name("signals".into()).spawn(move || {
        runtime.block_on(next_signal());
        let is_shutting_down_gracefully = interrupt.request();
        if is_shutting_down_gracefully {
            print_stderr(notice);
            let first_signal_time = Instant::now();
            loop {
                runtime.block_on(next_signal());
                if first_signal_time.elapsed() >= DUPLICATE_SIGNAL_WINDOW {
                    break;
                }
            }
        }
        process::exit(Exit::Interrupted as i32)
    })?;
    Ok(())
}

/// Registers the handlers, and returns a function that waits for the next signal.
#[cfg(unix)]
fn listen() -> io::Result<impl AsyncFnMut() + Send> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut sigint = signal(SignalKind::interrupt())?;
    let mut sigterm = signal(SignalKind::terminate())?;
    Ok(async move || {
        tokio::select! {
            _ = sigint.recv() => {}
            _ = sigterm.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn listen() -> io::Result<impl AsyncFnMut() + Send> {
    let mut ctrl_c = tokio::signal::windows::ctrl_c()?;
    Ok(async move || _ = ctrl_c.recv().await)
}
