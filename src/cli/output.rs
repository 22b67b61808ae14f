//! Results go to stdout, and everything else to stderr. Neither panics when it is closed.

use std::io::{self, Write};

use super::exit::{CommandError, CommandResult, Exit};

pub fn print(text: &str) -> CommandResult<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Ok(()) => Ok(()),
        // A reader such as `head` has all that it wants, and the exit code must still be the verdict's.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            note("warning: standard output was closed before everything was written to it");
            Ok(())
        }
        Err(error) => Err(CommandError {
            exit: Exit::CouldNotRun,
            message: format!("cannot write to standard output: {error}\n  fix: send it somewhere that has room"),
        }),
    }
}

pub fn note(line: &str) {
    let _ = writeln!(io::stderr(), "{}", harmless(line));
}

/// Text without the control characters that could drive a terminal.
pub fn harmless(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}
