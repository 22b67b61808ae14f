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

use super::prepare::Workload;
use crate::{
    analysis::CaseStats,
    drive::RequestState,
    error::{Error, Result},
    progress::Task,
    results::{ResultsFolder, folder::RECORDS},
    spec::RequestSettings,
    workload::Entry,
};

/// How long records may sit in memory. Waking for each would take time from the measuring.
const WRITE_EVERY: Duration = Duration::from_millis(20);

pub(super) struct Recorder<'a> {
    file: BufWriter<File>,
    path: PathBuf,
    origin: Instant,
    shard: u32,
    /// The records written.
    pub count: u64,
    workload: &'a Workload,
}

/// The entries of one phase of one case.
pub(super) struct RecordLabels<'a> {
    pub case: &'a str,
    pub variant: Option<&'a str>,
    pub settings: &'a RequestSettings,
    /// Each with its line in the population.
    pub entries: &'a [(usize, &'a Entry)],
}

impl<'a> Recorder<'a> {
    /// Times are counted from `origin`.
    pub fn new(
        file: BufWriter<File>,
        folder: &ResultsFolder,
        origin: Instant,
        shard: u32,
        workload: &'a Workload,
    ) -> Self {
        Self { file, path: folder.0.join(RECORDS), origin, shard, count: 0, workload }
    }

    /// Returns when the phase has ended and all its records are in the file.
    pub fn drain(
        &mut self,
        traces: mpsc::Receiver<RequestState>,
        part: &RecordLabels,
        account: &mut CaseStats,
        task: &dyn Task,
    ) -> Result<()> {
        let (unwritable, mut line) = (|error| Error::writing(&self.path, &error), Vec::new());
        loop {
            match traces.try_recv() {
                Ok(trace) => {
                    let (number, entry) = part.entries[trace.entry];
                    let asked = self.workload.asked(entry, part.settings);
                    let mut record = trace.into_record(part.case, asked, self.origin, &self.workload.tokenizer)?;
                    (record.variant, record.shard, record.entry) =
                        (part.variant.map(String::from), self.shard, number as u64);
                    line.clear();
                    serde_json::to_writer(&mut line, &record).expect("a record is plain data");
                    line.push(b'\n');
                    self.file.write_all(&line).map_err(unwritable)?;
                    account.add(&record);
                    self.count += 1;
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
