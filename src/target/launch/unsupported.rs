//! Takes the place of `process_group` on systems that have no process groups, where no server is launched.

use std::process::{Command, ExitStatus};

use crate::error::{Error, Result};

pub(super) enum ProcessGroup {}

impl ProcessGroup {
    pub fn spawn(_command: Command) -> Result<Self> {
        Err(Error::input("`target.launch` works only on Linux, macOS and other Unix systems")
            .fix("start the server yourself, and give its address with `--url`"))
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        match *self {}
    }

    pub fn stop(&mut self) {
        match *self {}
    }
}
