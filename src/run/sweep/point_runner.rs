//! Runs the points of a sweep that are not finished, each as an ordinary run, and records those that fail.

use super::{baseline::SweepBaseline, checks::at_point, source_files};
use crate::{
    analysis::Manifest,
    error::{Error, Result},
    progress::Progress,
    results::SweepFolder,
    run::{
        execute::{Destination, send_load, set_up},
        options::RunOptions,
    },
    spec::Spec,
    text::escape_for_terminal,
};

pub(super) struct PointRunner<'a> {
    pub folder: &'a mut SweepFolder,
    pub baseline: Option<SweepBaseline>,
    pub options: &'a RunOptions,
    pub progress: &'a dyn Progress,
}

impl PointRunner<'_> {
    /// Goes on until the last point or an interrupt. `specs` has the spec of each of the folder's points.
    ///
    /// A failed point is an error only if no point at all was measured, so that there is nothing to report.
    pub fn run_unfinished(mut self, specs: &[Spec]) -> Result<()> {
        let mut first_error = None;
        for (index, spec) in specs.iter().enumerate() {
            let entry = &self.folder.manifest.points[index];
            if entry.is_finished() || self.options.interrupt.is_requested() {
                continue;
            }
            let point = entry.point.clone();
            self.progress.notice(&escape_for_terminal(&format!("point {} of {}: {point}", index + 1, specs.len())));

            let Err(error) = self.run_point(index, spec) else { continue };
            // An interrupt also cuts short a point's wait for its server, which is no failure of the point.
            if self.options.interrupt.is_requested() {
                self.folder.end_early(index, None)?;
                return self.require_measured_point(Error::interrupted("the sweep was interrupted"));
            }
            self.warn(&format!("the point {point} failed: {error}"));
            self.folder.end_early(index, Some(&error))?;
            first_error.get_or_insert(at_point(&point)(error));
        }
        first_error.map_or(Ok(()), |error| self.require_measured_point(error))
    }

    /// Gives a warning of several lines, such as one that ends with a server's log.
    fn warn(&self, message: &str) {
        let mut lines = message.lines().map(escape_for_terminal);
        self.progress.warning(&lines.next().unwrap_or_default());
        lines.for_each(|line| self.progress.notice(&line));
    }

    /// Returns the `cause` as an error if no point has anything to report.
    fn require_measured_point(&self, cause: Error) -> Result<()> {
        if self.folder.manifest.points.iter().any(|entry| entry.run.is_some()) {
            return Ok(());
        }
        Err(cause.at(format!("no point of the sweep in {} could be measured", self.folder.folder.path.display())))
    }

    /// Runs one point. Its targets are let go before this returns, so that the next point has the machine to itself.
    fn run_point(&mut self, index: usize, spec: &Spec) -> Result<()> {
        let Self { options, progress, .. } = *self;
        let source_files = source_files::digests(spec)?;
        source_files::check_unchanged(&self.folder.manifest, &source_files)?;
        let entry = &mut self.folder.manifest.points[index];
        entry.error = None;
        entry.source_files = source_files;
        let point = entry.point.clone();

        let baseline = self.baseline.as_ref().map(|baseline| baseline.at_point(&point));
        let ready = set_up(spec, baseline.as_ref(), Some(&self.folder.folder), options, progress)?;
        if let Some(baseline) = &mut self.baseline {
            baseline.add_gates(ready.run.stored_gates(), self.folder)?;
        }

        // From here on there are results to keep, so an interrupt ends the sweep in good order.
        options.interrupt.enable_graceful_shutdown();
        self.folder.store_population(index, &ready.run.workload.population)?;
        let folder = self.folder.folder.clone();
        let records_file = self.folder.append_records()?;
        let save_manifest = &mut |manifest: &Manifest| self.folder.save_point(index, manifest);
        let destination = Destination { folder: &folder, records_file, point: Some(&point), save_manifest };
        send_load(spec, ready, baseline.as_ref(), destination, options, progress)?;
        Ok(())
    }
}
