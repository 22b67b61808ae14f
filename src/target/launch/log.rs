//! Copies a launched server's output to a file without its secrets, and keeps the last lines for error messages.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use crate::{
    error::{Error, Result},
    mutex::lock,
    secrets::redact,
    text::{escape_for_terminal, excerpt},
};

/// The folder inside a results folder that holds the logs.
const LOG_FOLDER: &str = "logs";
/// A longer line is copied in pieces.
const MAX_LINE_BYTES: u64 = 1 << 20;
/// An error shows this many lines from the end of the log, and this many characters of each.
const SHOWN_LINES: usize = 20;
const SHOWN_CHARS: usize = 300;
/// A process that has left the server's group may keep the output open, so its end is awaited only this long.
const END_TIMEOUT: Duration = Duration::from_secs(2);

/// The log of one launch.
pub(crate) struct ServerLog {
    /// The file's path inside the results folder.
    pub name: String,
    pub path: PathBuf,
    last_lines: Arc<Mutex<VecDeque<String>>>,
    /// Nothing is ever sent. The channel closes when the output has been copied to its end.
    copying: mpsc::Receiver<()>,
}

impl ServerLog {
    /// Creates `logs/<label>-<number>.log` with the first number that is free, and with `heading` as its first line.
    /// Returns the log, and the pipe whose contents it gets.
    pub(super) fn create(results_folder: &Path, label: &str, heading: &str) -> Result<(Self, PipeWriter)> {
        let create = || -> io::Result<_> {
            let (name, mut file) = create_numbered_file(results_folder, label)?;
            writeln!(file, "{heading}")?;
            let (reader, writer) = io::pipe()?;
            let last_lines = Arc::default();
            let (sender, copying) = mpsc::channel();
            let lines_for_thread = Arc::clone(&last_lines);
            thread::Builder::new().name("server-log".into()).spawn(move || {
                copy_lines(reader, file, &lines_for_thread);
                drop(sender);
            })?;
            Ok((Self { path: results_folder.join(&name), name, last_lines, copying }, writer))
        };
        create().map_err(|error| Error::writing(&results_folder.join(LOG_FOLDER), &error))
    }

    /// Waits until all output of a server that has been stopped is in the file.
    pub(super) fn wait_for_end(&self) {
        let _ = self.copying.recv_timeout(END_TIMEOUT);
    }

    /// Returns a clause for an error message, with the log's path and its last lines.
    pub(super) fn describe_end(&self) -> String {
        let lines = lock(&self.last_lines);
        if lines.is_empty() {
            return "it printed nothing".into();
        }
        let quoted: String = lines.iter().map(|line| format!("\n  | {}", escape_for_terminal(line))).collect();
        format!("its log, {}, ends with:{quoted}", self.path.display())
    }
}

fn create_numbered_file(results_folder: &Path, label: &str) -> io::Result<(String, File)> {
    fs::create_dir_all(results_folder.join(LOG_FOLDER))?;
    let mut number = 1;
    loop {
        let name = format!("{LOG_FOLDER}/{label}-{number}.log");
        match File::create_new(results_folder.join(&name)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
            created => return Ok((name, created?)),
        }
    }
}

fn copy_lines(reader: PipeReader, mut file: File, last_lines: &Mutex<VecDeque<String>>) {
    let mut reader = BufReader::new(reader);
    let mut bytes = Vec::new();
    while reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).is_ok_and(|count| count > 0) {
        let line = redact(&String::from_utf8_lossy(&bytes));
        bytes.clear();
        // The reading must go on if the disk is full, or the server would block.
        let _ = file.write_all(line.as_bytes());

        // A progress bar draws itself again after each carriage return.
        let shown = console::strip_ansi_codes(line.trim_end().rsplit('\r').next().unwrap_or_default());
        if !shown.is_empty() {
            let mut lines = lock(last_lines);
            if lines.len() == SHOWN_LINES {
                lines.pop_front();
            }
            lines.push_back(excerpt(&shown, SHOWN_CHARS));
        }
    }
}
