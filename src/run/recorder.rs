//! Turns finished requests into records, writes them as the run goes, and tallies them.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::PathBuf,
    sync::mpsc,
    thread,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    folder::{Folder, RECORDS},
    prepare::Workload,
};
use crate::{
    analysis::Tally,
    drive::Trace,
    error::{Error, Result},
    progress::Task,
    workload::Entry,
};

/// How long records may sit in memory. Waking for each would take time from the measuring.
const WRITE_EVERY: Duration = Duration::from_millis(20);

pub(super) struct Recorder<'a> {
    file: BufWriter<File>,
    path: PathBuf,
    origin: Instant,
    workload: &'a Workload,
}

/// The entries of one phase of one case.
pub(super) struct Part<'a> {
    pub case: &'a str,
    pub entries: &'a [Entry],
    /// The line of the first in the population.
    pub first: usize,
}

impl<'a> Recorder<'a> {
    /// Starts the run's clock.
    pub fn new(folder: &Folder, workload: &'a Workload) -> Result<Self> {
        Ok(Self { file: folder.open(RECORDS)?, path: folder.0.join(RECORDS), origin: Instant::now(), workload })
    }

    /// Returns when the phase has ended and all its records are in the file.
    pub fn drain(
        &mut self,
        traces: mpsc::Receiver<Trace>,
        part: &Part,
        tally: &mut Tally,
        task: &dyn Task,
    ) -> Result<()> {
        let (unwritable, mut line) = (|error| Error::writing(&self.path, &error), Vec::new());
        loop {
            match traces.try_recv() {
                Ok(trace) => {
                    let entry = &part.entries[trace.entry];
                    let mut record = trace.into_record(
                        part.case,
                        entry,
                        self.workload.gallery.is_some(),
                        self.origin,
                        &self.workload.tokenizer,
                    )?;
                    record.entry += part.first as u64;
                    line.clear();
                    serde_json::to_writer(&mut line, &record).expect("a record is plain data");
                    line.push(b'\n');
                    self.file.write_all(&line).map_err(unwritable)?;
                    tally.add(&record);
                    task.advance(1);
                }
                Err(idle) => {
                    self.file.flush().map_err(unwritable)?;
                    if idle == mpsc::TryRecvError::Disconnected {
                        return Ok(());
                    }
                    thread::park_timeout(WRITE_EVERY);
                }
            }
        }
    }
}
