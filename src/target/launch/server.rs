//! Starts a server, waits until it is ready, notices if it ends by itself, and stops it.

use std::{
    io::PipeWriter,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use super::{
    log::ServerLog,
    port::{Port, PortState},
    process_group::ProcessGroup,
};
use crate::{
    error::{Error, Result},
    interrupt::Interrupt,
    secret_names::is_secret_name,
    secrets,
    spec::{Endpoint, HumanDuration, LaunchCommand, Settings},
    target::http::ReadinessCheck,
    text::escape_for_terminal,
};

const DEFAULT_READY_TIMEOUT: HumanDuration = HumanDuration::seconds(600);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A process ends, and its port closes, within this time of each other.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);

/// A server that inferlab has started. Dropping it stops the server.
pub(crate) struct LaunchedServer {
    group: ProcessGroup,
    port: Port,
    readiness: ReadinessCheck,
    ready_timeout: HumanDuration,
    pub log: ServerLog,
}

/// How a server that had been ready came to its end.
pub(crate) struct ServerLoss {
    /// This is one line, which the results can store.
    pub cause: String,
    /// This has the end of the log too.
    pub error: Error,
}

impl LaunchedServer {
    /// Starts the server that is to listen at `endpoint`. Its log in the results folder is named after `label`.
    pub fn start(
        command: &LaunchCommand,
        settings: &Settings,
        endpoint: &Endpoint,
        results_folder: &Path,
        label: &str,
    ) -> Result<Self> {
        // This registers the target's credentials as secrets, before the server can print them.
        let readiness = ReadinessCheck::new(settings, endpoint)?;
        register_inherited_secrets();
        let port = Port::of(readiness.address())?;
        if port.state() == PortState::Open {
            let address = readiness.address().origin();
            return Err(Error::unavailable(format!(
                "another process listens at {address} already, and would be measured in place of the launched server"
            ))
            .fix("stop that process, or use a free port, as `{port}` is"));
        }
        if !command.directory.is_dir() {
            let cause = format!("`target.launch.directory`: {} is not a folder", command.directory.display());
            return Err(Error::input(cause).fix("name a folder that exists, or remove the key"));
        }

        let heading = format!("# {}", escape_for_terminal(&command.to_string()));
        let (log, output) = ServerLog::create(results_folder, label, &heading)?;
        let group =
            ProcessGroup::spawn(to_process(command, output).map_err(|error| Error::writing(&log.path, &error))?)?;
        Ok(Self { group, port, readiness, ready_timeout: endpoint.wait_ready.unwrap_or(DEFAULT_READY_TIMEOUT), log })
    }

    /// Waits until the server has loaded its model. If it does not, it is stopped.
    pub async fn wait_until_ready(&mut self, interrupt: &Interrupt) -> Result<()> {
        let mut obstacle = "it has not answered".to_owned();
        let (cause, fix) = tokio::select! {
            biased;
            () = interrupt.requested() => return Err(Error::interrupted("interrupted before the server was ready")),
            status = wait_for_exit(&mut self.group) => {
                let fix = match status.success() {
                    true => "keep the server in the foreground: inferlab cannot stop one that detaches itself",
                    false => "read the log, and correct `target.launch`",
                };
                (format!("the server ended before it was ready ({status})"), fix)
            }
            ready = self.readiness.wait(&mut obstacle) => return ready,
            () = tokio::time::sleep(self.ready_timeout.0) => (
                format!("the server was not ready after {}", self.ready_timeout),
                "raise `target.wait_ready`, and check that the server listens at `target.url`",
            ),
        };
        let has_ended = self.group.exit_status().is_some();
        let cause = if has_ended { cause } else { format!("{cause}: {}", escape_for_terminal(&obstacle)) };
        Err(self.stop_with_error(&cause).fix(fix))
    }

    /// Returns how the server ended, if it has ended or no longer takes connections.
    pub fn check_lost(&mut self) -> Option<ServerLoss> {
        if self.group.exit_status().is_none() && self.port.state() != PortState::Closed {
            return None;
        }
        wait_briefly(|| self.group.exit_status().is_some());
        let cause = match self.group.exit_status() {
            Some(status) => format!("the server ended during the run ({status})"),
            None => "the server stopped listening during the run".into(),
        };
        let error = self.stop_with_error(&cause);
        Some(ServerLoss { cause: format!("{cause}; read {}", self.log.name), error })
    }

    fn stop_with_error(&mut self, cause: &str) -> Error {
        self.group.stop();
        self.log.wait_for_end();
        Error::unavailable(format!("{cause}; {}", self.log.describe_end()))
    }
}

impl Drop for LaunchedServer {
    fn drop(&mut self) {
        self.group.stop();
        self.log.wait_for_end();
        // A container's port closes a moment after its client has ended, and the next server may need that port.
        wait_briefly(|| self.port.state() != PortState::Open);
    }
}

/// Registers the secrets among this process's environment variables, which the server gets too and may print.
fn register_inherited_secrets() {
    for (name, value) in std::env::vars_os() {
        if let (Some(name), Some(value)) = (name.to_str(), value.to_str())
            && is_secret_name(name)
        {
            secrets::register_variable(name, value);
        }
    }
}

fn to_process(command: &LaunchCommand, output: PipeWriter) -> std::io::Result<Command> {
    let (program, arguments) = command.arguments.split_first().expect("a checked command has a program");
    // Systems differ in the folder that they take a relative program from.
    let program = if program.contains('/') { command.directory.join(program) } else { PathBuf::from(program) };
    let mut process = Command::new(program);
    process.args(arguments).envs(&command.env).current_dir(&command.directory);
    process.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    Ok(process)
}

async fn wait_for_exit(group: &mut ProcessGroup) -> ExitStatus {
    loop {
        if let Some(status) = group.exit_status() {
            return status;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn wait_briefly(mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + SETTLE_TIMEOUT;
    while !is_done() && Instant::now() < deadline {
        std::thread::sleep(POLL_INTERVAL);
    }
}
