//! Starts the servers of the variants that have `target.launch`, and keeps at most one of them up.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
};

use super::{options::RunOptions, runtime::new_runtime};
use crate::{
    analysis::{LaunchSummary, TargetSummary},
    digest,
    error::{Error, Result},
    interrupt::Interrupt,
    progress::Progress,
    random,
    spec::{Endpoint, LaunchCommand, Settings, Spec, Variant},
    target::{LaunchedServer, ServerLoss, free_port},
    text::escape_for_terminal,
};

/// Refuses variants that would run a command, unless the options allow that. The error shows each command.
pub(super) fn check_launch_allowed(variants: &[Variant], options: &RunOptions) -> Result<()> {
    if options.allow_launch || variants.iter().all(|variant| variant.settings.target.launch().is_none()) {
        return Ok(());
    }
    let mut lines = Vec::new();
    for command in variants.iter().filter_map(|variant| variant.settings.launch_command(None)) {
        let line = format!("\n    {}", escape_for_terminal(&command.to_string()));
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    Err(Error::input(format!("`target.launch` would run this on your machine:{}", lines.concat()))
        .fix("add `--allow-launch` if you trust the spec"))
}

/// Dropping the launcher stops its server. The default one is for a spec without `launch`, and starts nothing.
#[derive(Default)]
pub(super) struct Launcher {
    permission: Option<Permission>,
    running: Option<RunningServer>,
    /// The name of the log of each launch so far, with what was launched.
    logs: Vec<(ServerIdentity, String)>,
}

/// What a launcher needs in order to start servers.
struct Permission {
    results_folder: PathBuf,
    /// All the run's servers take this port in turn, so it is hardly ever free for another process to take.
    port: u16,
    /// This tells the run's servers from those that another run launched.
    run_id: u64,
    interrupt: Interrupt,
}

struct RunningServer {
    identity: ServerIdentity,
    server: LaunchedServer,
}

/// Variants that agree in this share one server.
#[derive(Clone, Debug, PartialEq)]
struct ServerIdentity {
    command: LaunchCommand,
    /// The digest of the host and the port.
    address_sha256: Option<String>,
}

impl Launcher {
    /// Returns a launcher for the spec, which keeps its logs in `results_folder`.
    pub fn new(spec: &Spec, options: &RunOptions, results_folder: &Path, progress: &dyn Progress) -> Result<Self> {
        check_launch_allowed(&spec.variants, options)?;
        if !spec.launches_servers() {
            return Ok(Self::default());
        }
        if spec.settings().load.warmup == 0 {
            progress.warning(
                "a server that has just started is slow for its first requests, which will be measured; set `load.warmup`",
            );
        }
        let permission = Permission {
            results_folder: results_folder.into(),
            port: free_port()?,
            run_id: random::unseeded_u64(),
            interrupt: options.interrupt.clone(),
        };
        Ok(Self { permission: Some(permission), ..Self::default() })
    }

    /// Returns the endpoint with the port of its launched server in place of `{port}`.
    pub fn with_port<'a>(&self, endpoint: &'a Endpoint) -> Cow<'a, Endpoint> {
        match &self.permission {
            Some(permission) if endpoint.launch.is_some() => Cow::Owned(endpoint.on_port(permission.port)),
            _ => Cow::Borrowed(endpoint),
        }
    }

    /// Makes sure that the variant's server is up and ready, if it is a launched one. Any other one is stopped first.
    pub fn ensure_running(&mut self, variant: &Variant, progress: &dyn Progress) -> Result<()> {
        let settings = &variant.settings;
        let Some(endpoint) = settings.target.http_endpoint().filter(|endpoint| endpoint.launch.is_some()) else {
            return Ok(());
        };
        let (Some(permission), Some(identity)) = (&self.permission, self.identity_of(settings)) else {
            return Err(Error::input("the tokenizer depends on the server, which only `inferlab run` launches")
                .fix("set `tokenizer` to the model's hub id, tokenizer.json or .gguf file, or give `--url`"));
        };
        if self.running.as_ref().is_some_and(|running| running.identity == identity) {
            return Ok(());
        }
        self.running = None;

        let label = variant.name.as_ref().map_or("server".into(), |name| format!("server-{name}"));
        let endpoint = self.with_port(endpoint);
        let mut server =
            LaunchedServer::start(&identity.command, settings, &endpoint, &permission.results_folder, &label)?;
        self.logs.push((identity.clone(), server.log.name.clone()));
        let notice = format!("started {}; its log is {}", identity.command, server.log.path.display());
        progress.notice(&escape_for_terminal(&notice));
        new_runtime(1)?.block_on(server.wait_until_ready(&permission.interrupt))?;
        self.running = Some(RunningServer { identity, server });
        Ok(())
    }

    pub fn stop(&mut self) {
        self.running = None;
    }

    /// Returns how the server that should be up has ended, if it has.
    pub fn check_lost(&mut self) -> Option<ServerLoss> {
        let loss = self.running.as_mut()?.server.check_lost()?;
        self.running = None;
        Some(loss)
    }

    /// Returns the error with which the server ended, if it has, because that explains any other. Else returns `error`.
    pub fn explain(&mut self, error: Error) -> Error {
        self.check_lost().map_or(error, |loss| loss.error.fix("read the log, and correct `target.launch`"))
    }

    /// Adds the logs to the description of a launched target, and gives it an address that no other server has.
    pub fn complete_summary(&self, settings: &Settings, summary: &mut TargetSummary) {
        let (Some(permission), Some(identity)) = (&self.permission, self.identity_of(settings)) else { return };
        summary.address_sha256 = Some(digest::of_bytes(format!("{} {identity:?}", permission.run_id).as_bytes()));
        if let Some(LaunchSummary { logs, .. }) = &mut summary.launch {
            *logs = self.logs.iter().filter(|(other, _)| *other == identity).map(|(_, name)| name.clone()).collect();
        }
    }

    fn identity_of(&self, settings: &Settings) -> Option<ServerIdentity> {
        let command = settings.launch_command(Some(self.permission.as_ref()?.port))?;
        let endpoint = self.with_port(settings.target.http_endpoint()?);
        Some(ServerIdentity { command, address_sha256: TargetSummary::digest_of_address(&endpoint.urls()[0]) })
    }
}
