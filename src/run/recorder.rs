//! Turns ended requests into records, and appends them to `records.jsonl` while the run goes on.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::PathBuf,
    sync::mpsc::{Receiver, TryRecvError},
    thread,
    time::Duration,
};

use super::ideal_tokens::IdealTokens;
use crate::{
    analysis::ServerSample,
    case_key::Point,
    drive::{RecordContext, RequestState},
    error::{Error, Result},
    record::Record,
    results::{
        OutputsFile, ResultsFolder,
        folder::{RECORDS, SERVER_METRICS},
        server_samples,
    },
};

/// Ended requests wait at most this long to be written. Waking for each one would take time from the measuring path.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The recorder offers its core to the measuring threads after each of this many records in a row. On a shared core, a
/// whole batch would delay their sends by milliseconds. With more in a row, it is behind and must keep the core.
const MAX_YIELDS_IN_A_ROW: u32 = 64;

pub(super) struct Recorder {
    file: BufWriter<File>,
    path: PathBuf,
    /// This is set if the replies are saved.
    pub outputs: Option<OutputsFile>,
    /// The point of the sweep that is being measured.
    point: Option<Point>,
    /// The number of records that have been written.
    pub record_count: u64,
    /// The figures for the round that is being sent.
    pub ideal_tokens: IdealTokens,
}

impl Recorder {
    pub fn new(
        file: BufWriter<File>,
        outputs: Option<OutputsFile>,
        folder: &ResultsFolder,
        point: Option<Point>,
    ) -> Self {
        let path = folder.path.join(RECORDS);
        Self { file, path, outputs, point, record_count: 0, ideal_tokens: IdealTokens::default() }
    }

    /// Gives samples their point, and appends them to `server_metrics.jsonl`, which is beside the records.
    pub fn record_server_samples(&self, samples: &mut [ServerSample]) -> Result<()> {
        for sample in samples.iter_mut() {
            sample.point.clone_from(&self.point);
        }
        server_samples::append(&self.path.with_file_name(SERVER_METRICS), samples)
    }

    /// Writes a record for each request and passes it to `on_record`. It returns when the channel has closed and all
    /// records are in the file.
    pub fn record_all(
        &mut self,
        ended_requests: Receiver<RequestState>,
        context: RecordContext,
        mut on_record: impl FnMut(&Record),
    ) -> Result<()> {
        let mut line = Vec::new();
        let mut yields_left = MAX_YIELDS_IN_A_ROW;
        loop {
            match ended_requests.try_recv() {
                Ok(request) => {
                    let record = self.make_record(request, context)?;
                    // A line is written in one call, so that the buffer never flushes half of one.
                    line.clear();
                    serde_json::to_writer(&mut line, &record).expect("a record is plain data");
                    line.push(b'\n');
                    self.file.write_all(&line).map_err(|error| Error::writing(&self.path, &error))?;
                    self.record_count += 1;
                    on_record(&record);
                    if yields_left > 0 {
                        yields_left -= 1;
                        thread::yield_now();
                    }
                }
                Err(TryRecvError::Empty) => {
                    self.flush()?;
                    thread::park_timeout(POLL_INTERVAL);
                    yields_left = MAX_YIELDS_IN_A_ROW;
                }
                Err(TryRecvError::Disconnected) => return self.flush(),
            }
        }
    }

    /// Returns a request's record with the results of its checks, and saves its reply if that is asked for.
    fn make_record(&mut self, mut request: RequestState, context: RecordContext) -> Result<Record> {
        let inspection = request.inspection.take();
        let mut record = request.into_record(context)?;
        self.ideal_tokens.fill(&mut record);
        record.point.clone_from(&self.point);
        if let Some(inspection) = inspection {
            let reply = inspection.finish(record.outcome);
            record.checks = reply.checks;
            if let Some(outputs) = self.outputs.as_mut().filter(|_| record.is_counted()) {
                outputs.write(&record, &reply.text)?;
            }
        }
        Ok(record)
    }

    fn flush(&mut self) -> Result<()> {
        self.outputs.as_mut().map_or(Ok(()), OutputsFile::flush)?;
        self.file.flush().map_err(|error| Error::writing(&self.path, &error))
    }
}
