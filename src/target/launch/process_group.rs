//! Runs a program in a process group of its own, and stops that whole group however this process ends.

use std::{
    io::{self, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use crate::error::{Error, Result};

/// The processes get this long to end after each of SIGTERM and SIGKILL.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The watchdog stops the group if this process cannot, as after SIGKILL. It reads the group's id from a pipe, and
/// then waits for that pipe to close, which the kernel does when this process ends.
///
/// It is a script because the current executable may be any program that uses this library. Nothing from a spec
/// reaches it. Its one argument is the number of seconds between SIGTERM and SIGKILL.
const WATCHDOG_SCRIPT: &str = r#"
trap '' HUP INT TERM
read -r group || exit 0
read -r _
kill -s TERM -- "-$group" || exit 0
waited=0
while [ "$waited" -lt "$1" ]; do
    sleep 1
    kill -s 0 -- "-$group" || exit 0
    waited=$((waited + 1))
done
kill -s KILL -- "-$group"
"#;

/// A program with all the processes that it starts. Dropping it stops them.
pub(super) struct ProcessGroup {
    leader: Child,
    /// This is `None` once the group has been stopped.
    watchdog: Option<Watchdog>,
}

impl ProcessGroup {
    /// Starts the program. A Ctrl-C in the terminal does not reach it, so it can finish the requests in flight.
    pub fn spawn(mut command: Command) -> Result<Self> {
        let mut watchdog = Watchdog::spawn().map_err(watchdog_error)?;
        let leader = command.process_group(0).spawn().map_err(|error| spawn_error(&command, &error))?;
        let watching = watchdog.watch(leader.id());
        let group = Self { leader, watchdog: Some(watchdog) };
        watching.map_err(watchdog_error)?;
        Ok(group)
    }

    /// Returns how the program itself ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.leader.try_wait().ok().flatten()
    }

    /// Sends SIGTERM to every process of the group, and SIGKILL to those that outlast it. It returns when they are gone.
    pub fn stop(&mut self) {
        let Some(watchdog) = self.watchdog.take() else { return };
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            let _ = killpg(self.id(), signal);
            if self.wait_until_empty() {
                break;
            }
        }
        drop(watchdog);
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.leader.id().cast_signed())
    }

    /// Returns whether the group's last process ended in time.
    fn wait_until_empty(&mut self) -> bool {
        let deadline = Instant::now() + STOP_TIMEOUT;
        while Instant::now() < deadline {
            if self.exit_status().is_some() && killpg(self.id(), None).is_err() {
                return true;
            }
            thread::sleep(POLL_INTERVAL);
        }
        false
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.stop();
    }
}

/// The process that runs [`WATCHDOG_SCRIPT`]. Dropping it ends it before it sends any signal.
struct Watchdog(Child);

impl Watchdog {
    fn spawn() -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", WATCHDOG_SCRIPT, "inferlab-watchdog", &STOP_TIMEOUT.as_secs().to_string()]);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // A signal to this process's own group must not end the watchdog too.
        command.process_group(0).spawn().map(Self)
    }

    fn watch(&mut self, group_id: u32) -> io::Result<()> {
        let pipe = self.0.stdin.as_mut().expect("the watchdog's input is a pipe");
        // One write cannot be cut short, which would name another group.
        pipe.write_all(format!("{group_id}\n").as_bytes())
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn watchdog_error(error: io::Error) -> Error {
    Error::unavailable(format!("cannot start /bin/sh, which stops the server if inferlab is killed: {error}"))
        .fix("install a shell, or start the server yourself and give its address with `--url`")
}

fn spawn_error(command: &Command, error: &io::Error) -> Error {
    let program = command.get_program().to_string_lossy();
    let fix = match program.contains(' ') {
        true => "make the program and each argument an item of their own, as no shell splits them",
        false => "check that it is installed and may be executed, or give its whole path",
    };
    Error::unavailable(format!("`target.launch`: cannot start {program:?}: {error}")).fix(fix)
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_panic_stops_the_program_and_its_children() {
        let (mut reader, writer) = io::pipe().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", "sleep 600 & echo started; wait"]).stdout(writer);
        let group = ProcessGroup::spawn(command).unwrap();
        reader.read_exact(&mut [0; "started\n".len()]).unwrap();

        let panicking = thread::spawn(move || {
            let _group = group;
            panic!("this is meant to happen");
        });
        assert!(panicking.join().is_err());
        // The pipe ends only when the last process that holds it is gone.
        assert_eq!(reader.read_to_end(&mut Vec::new()).unwrap(), 0);
    }
}
