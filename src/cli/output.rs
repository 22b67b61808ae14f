//! Writes results to stdout, and everything else to stderr. Unlike `println!`, nothing here panics on a closed stream.

use std::{
    io::{self, Write},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use super::exit::{CommandError, CommandResult, Exit};

static HAS_PRINTED_TO_STDERR: AtomicBool = AtomicBool::new(false);

/// Writes `text` to stdout as it is, and flushes it. A closed pipe only causes a warning.
pub fn print_stdout(text: &str) -> CommandResult<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(()),
        // A reader such as `head` closes the pipe once it has enough. The exit code must still report the verdict.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            print_stderr("warning: standard output was closed before everything was written to it");
            Ok(())
        }
        Err(error) => Err(CommandError {
            exit: Exit::CouldNotRun,
            message: format!("cannot write to standard output: {error}\n  fix: send it somewhere that has room"),
        }),
    }
}

/// Writes a sanitized line to stderr, and ignores a failure to do so.
pub fn print_stderr(line: &str) {
    HAS_PRINTED_TO_STDERR.store(true, Relaxed);
    let _ = writeln!(io::stderr(), "{}", sanitize(line));
}

pub fn has_printed_to_stderr() -> bool {
    HAS_PRINTED_TO_STDERR.load(Relaxed)
}

pub fn print_error(error: &CommandError) {
    print_stderr(&format!("error: {}", error.message));
}

/// Replaces the control characters that could drive a terminal. Line breaks and tabs are kept.
pub fn sanitize(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}
