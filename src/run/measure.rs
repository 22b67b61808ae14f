//! Runs every case of every repeat, and writes the records as they come.

use std::{
    io::Write,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use tokio::{runtime::Runtime, time::Instant};

use super::{
    folder::{Folder, RECORDS},
    prepare::Workload,
};
use crate::{
    analysis::Tally,
    drive::{Driver, Interrupt, Label, Trace, pace_by_thread},
    error::{Error, Result},
    progress::{Progress, Task, Unit},
    record::Phase,
    spec::Settings,
    target::Target,
};

/// How long records may sit in memory. Waking for each would take time from the measuring.
const WRITE_EVERY: Duration = Duration::from_millis(50);

pub(super) struct Measurement<'a> {
    pub spec: &'a Settings,
    pub workload: &'a Workload,
    pub folder: &'a Folder,
    pub runtime: &'a Runtime,
    pub interrupt: &'a Interrupt,
    pub progress: &'a dyn Progress,
}

impl Measurement<'_> {
    /// One tally for each case.
    pub fn run(&self, target: impl Target) -> Result<Vec<Tally>> {
        let Self { spec, interrupt, .. } = *self;
        let driver = Arc::new(Driver {
            target,
            timeouts: spec.timeouts,
            seed: spec.seed,
            interrupt: interrupt.clone(),
            pacer: pace_by_thread,
        });
        let (cases, repeats) = (spec.load.cases(), spec.load.repeats());
        let mut recorder = Recorder {
            file: Box::new(self.folder.open(RECORDS)?),
            tallies: cases.iter().map(|_| Tally::default()).collect(),
            origin: Instant::now(),
            measurement: self,
        };
        for (number, slice) in self.workload.population.slices.iter().enumerate() {
            let (index, repeat) = (number % cases.len(), (number / cases.len()) as u32);
            for phase in [Phase::Warmup, Phase::Measured] {
                let (case, entries) = (&cases[index], slice.phase(phase));
                if entries.is_empty() || interrupt.is_requested() {
                    continue;
                }
                let round = if repeats > 1 { format!(", repeat {} of {repeats}", repeat + 1) } else { String::new() };
                let title = format!("{}{}{round}", case.name, if phase == Phase::Warmup { " warm-up" } else { "" });
                let task = self.progress.start(&title, Some(entries.len() as u64), Unit::Items);
                let (sender, traces) = mpsc::channel();
                let driving = driver.drive(case.pace, entries, Label { case: index, repeat, phase }, sender);
                thread::scope(|scope| {
                    let writer = scope
                        .spawn(|| recorder.drain(traces, &case.name, &*task).inspect_err(|_| _ = interrupt.request()));
                    self.runtime.block_on(driving);
                    writer.thread().unpark();
                    writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })?;
            }
        }
        Ok(recorder.tallies)
    }
}

struct Recorder<'a> {
    file: Box<dyn Write + Send>,
    tallies: Vec<Tally>,
    origin: Instant,
    measurement: &'a Measurement<'a>,
}

impl Recorder<'_> {
    /// Returns when the phase has ended and all its records are in the file.
    fn drain(&mut self, traces: mpsc::Receiver<Trace>, case: &str, task: &dyn Task) -> Result<()> {
        let Measurement { workload, folder, .. } = self.measurement;
        let unwritable = |error| Error::writing(&folder.0.join(RECORDS), &error);
        loop {
            match traces.try_recv() {
                Ok(trace) => {
                    let (tally, entry) =
                        (&mut self.tallies[trace.label.case], &workload.population.entries[trace.entry]);
                    let record = trace.into_record(case, entry, self.origin, &workload.tokenizer)?;
                    let mut line = serde_json::to_vec(&record).expect("a record is plain data");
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
