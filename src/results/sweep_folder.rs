//! The results folder of a sweep while one process writes it, from its start or after `--resume`.

use std::{
    fs::{self, File, TryLockError},
    io::{self, BufWriter},
    path::Path,
};

use super::{
    folder::{BREAKDOWNS, HISTOGRAMS, MANIFEST, POPULATION, RECORDS, RESTORE_FIX, ResultsFolder, SPEC},
    point_lines,
    saved_run::{is_sweep, read_manifest},
    saved_sweep::read_sweep_manifest,
    server_samples,
};
use crate::{
    analysis::{DroppedAttempt, FORMAT, Manifest, PointManifest, SweepManifest},
    digest,
    error::{Error, Result},
    progress::Progress,
    report::Format,
    spec::{Spec, Sweep},
    workload::Population,
};

/// The process that writes a sweep holds a lock on this file. The system releases it however the process ends.
const LOCK: &str = ".lock";
/// The name of a further population's file has this many digits of its digest.
const DIGEST_DIGITS_IN_NAME: usize = 12;

pub(crate) struct SweepFolder {
    pub folder: ResultsFolder,
    pub manifest: SweepManifest,
    _lock: File,
}

impl SweepFolder {
    /// Takes an empty folder for the `sweep` of `spec`, and writes the spec into it. The manifest is not yet saved.
    pub fn start(folder: ResultsFolder, spec: &Spec, sweep: &Sweep, progress: &dyn Progress) -> Result<Self> {
        folder.create_file(RECORDS)?;
        let lock = take_lock(&folder, progress)?;
        folder.write(SPEC, |out| out.write_all(sweep.saved_yaml.as_bytes()))?;
        let manifest = SweepManifest {
            format: FORMAT,
            name: spec.settings().name().into(),
            tags: Default::default(),
            spec_sha256: digest::of_bytes(sweep.saved_yaml.as_bytes()),
            compares_outputs: spec.compares_outputs,
            has_baseline: false,
            as_baseline: false,
            points: sweep.points.iter().map(|point| PointManifest::new(point.point.clone())).collect(),
            dropped_attempts: Vec::new(),
        };
        Ok(Self { folder, manifest, _lock: lock })
    }

    /// Opens a sweep to continue it, and changes none of its results. A point that lacks records counts as unfinished.
    pub fn reopen(path: &Path, progress: &dyn Progress) -> Result<Self> {
        let folder = ResultsFolder { path: path.into() };
        let spec_path = path.join(SPEC);
        if !is_sweep(path) {
            read_manifest(&folder)?;
            return Err(Error::input(format!("{} has no sweep, and only a sweep can be resumed", path.display()))
                .fix(format!("run it again from its start with `inferlab run {}`", spec_path.display())));
        }
        let lock = take_lock(&folder, progress)?;
        let mut manifest = read_sweep_manifest(&folder)?;
        if digest::of_file(&spec_path)? != manifest.spec_sha256 {
            let cause = format!("{} has changed since the sweep started", spec_path.display());
            return Err(Error::input(cause).fix(format!("{RESTORE_FIX}, or run it as a new sweep without `--resume`")));
        }

        let records_path = path.join(RECORDS);
        let spans = point_lines::find(&records_path, &manifest)?.spans;
        for (entry, span) in manifest.points.iter_mut().zip(spans) {
            let Some(run) = &mut entry.run else { continue };
            if run.records.is_some_and(|written| span.line_count > written) {
                let cause = format!("{} has more records of {} than it wrote", records_path.display(), entry.point);
                return Err(Error::input(cause).fix(RESTORE_FIX));
            }
            run.records = run.records.filter(|&written| written == span.line_count);
        }
        Ok(Self { folder, manifest, _lock: lock })
    }

    pub fn save(&self) -> Result<()> {
        self.folder.write_json(MANIFEST, &self.manifest)
    }

    /// Saves the latest manifest of the point at `index`.
    pub fn save_point(&mut self, index: usize, manifest: &Manifest) -> Result<()> {
        self.manifest.points[index].run = Some(manifest.clone());
        self.save()
    }

    /// Opens `records.jsonl` for the records of one more point.
    pub fn append_records(&self) -> Result<BufWriter<File>> {
        let path = self.folder.path.join(RECORDS);
        File::options().append(true).open(&path).map(BufWriter::new).map_err(|error| Error::writing(&path, &error))
    }

    /// Writes the population of the point at `index`, unless another point has the same one.
    pub fn store_population(&mut self, index: usize, population: &Population) -> Result<()> {
        let points = &self.manifest.points;
        let has_same_population =
            |entry: &&PointManifest| entry.run.as_ref().is_some_and(|run| run.population.sha256 == population.sha256);
        let name = match points.iter().find(has_same_population).and_then(|entry| entry.population_file.clone()) {
            Some(name) => name,
            None => {
                let name = if self.is_population_used(POPULATION) {
                    format!("population-{}.jsonl", &population.sha256[..DIGEST_DIGITS_IN_NAME])
                } else {
                    POPULATION.into()
                };
                self.folder.write(&name, |out| population.write_json_lines(out))?;
                name
            }
        };
        self.manifest.points[index].population_file = Some(name);
        Ok(())
    }

    fn is_population_used(&self, name: &str) -> bool {
        self.manifest.points.iter().any(|entry| entry.population_file.as_deref() == Some(name))
    }

    /// Notes that the point at `index` ended before its last case, because of `error` or else an interrupt. What it has
    /// measured is kept for the report, until the sweep is resumed.
    pub fn end_early(&mut self, index: usize, error: Option<&Error>) -> Result<()> {
        let entry = &mut self.manifest.points[index];
        entry.error = error.map(Error::one_line);
        match &mut entry.run {
            Some(run) => run.records = None,
            None => entry.population_file = None,
        }
        // A full disk may have cut a record short, to which the next point must not append its own.
        if point_lines::ends_in_whole_line(&self.folder.path.join(RECORDS))? {
            self.save()
        } else {
            self.drop_unfinished()
        }
    }

    /// Removes what unfinished points have measured, so that another attempt counts none of it.
    ///
    /// The lines go before the manifest is saved, so that a crash between the two leaves none unaccounted for.
    pub fn drop_unfinished(&mut self) -> Result<()> {
        point_lines::keep_finished(&self.folder.path.join(RECORDS), &self.manifest)?;
        let finished = self.manifest.points.iter().filter(|entry| entry.is_finished());
        let finished_points: Vec<_> = finished.map(|entry| Some(&entry.point)).collect();
        server_samples::retain(&self.folder, |sample| finished_points.contains(&sample.point.as_ref()))?;
        for entry in self.manifest.points.iter_mut().filter(|entry| !entry.is_finished()) {
            entry.population_file = None;
            entry.source_files.clear();
            if let Some(run) = entry.run.take() {
                let targets = run.variants.into_iter().map(|variant| variant.target).collect();
                self.manifest.dropped_attempts.push(DroppedAttempt { started_at: run.environment.started_at, targets });
            }
        }
        self.save()
    }

    /// Removes the reports, which may show figures of records that are about to be dropped.
    pub fn remove_reports(&self) -> Result<()> {
        for name in Format::ALL.iter().filter_map(|format| format.file_name()).chain([BREAKDOWNS, HISTOGRAMS]) {
            let path = self.folder.path.join(name);
            if let Err(error) = fs::remove_file(&path)
                && error.kind() != io::ErrorKind::NotFound
            {
                return Err(Error::writing(&path, &error));
            }
        }
        Ok(())
    }
}

fn take_lock(folder: &ResultsFolder, progress: &dyn Progress) -> Result<File> {
    let path = folder.path.join(LOCK);
    let file = File::options().create(true).truncate(false).write(true).open(&path);
    let file = file.map_err(|error| Error::writing(&path, &error))?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            return Err(Error::input(format!("another inferlab is still writing {}", folder.path.display()))
                .fix("wait for it to end, or stop it first"));
        }
        // Some network file systems have no locks.
        Err(TryLockError::Error(error)) => progress.warning(&format!(
            "cannot lock {}: {error}; make sure that only one inferlab at a time runs this sweep",
            path.display()
        )),
    }
    Ok(file)
}
