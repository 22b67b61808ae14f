//! Joins the folders of a run's shards into one.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::{
    Results, ResultsFolder, SavedRun, check_reference,
    folder::{BASELINE, MANIFEST, POPULATION, RECORDS, SPEC},
    open_baseline, open_manifest, records,
};
use crate::{
    analysis::{ClientLoad, Manifest},
    digest,
    error::{Error, Result},
    progress::Progress,
    text::{excerpt, printable},
};

/// How to merge shards.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MergeOptions {
    /// The results folder that `max_regression` compares with.
    pub baseline: Option<PathBuf>,
}

struct ShardResults {
    folder: ResultsFolder,
    manifest: Manifest,
    index: u32,
    count: u32,
}

/// Joins the records of all the shards of one run into a new results folder, and judges the gates on them.
pub fn merge(shards: &[PathBuf], out: &Path, options: &MergeOptions, progress: &dyn Progress) -> Result<Results> {
    ResultsFolder::check(out)?;
    let mut shards = shards.iter().map(|path| ShardResults::open(path)).collect::<Result<Vec<_>>>()?;
    check_set(&mut shards)?;
    let baseline = options.baseline.as_deref().map(open_baseline).transpose()?;
    let mut manifest = shards[0].manifest.clone();
    check_reference(&manifest.gates, manifest.variants.len(), baseline.is_some())?;

    // Every record is read before anything is written, so that a refusal leaves no folder in the way.
    let (mut warnings, mut seen) = (Vec::new(), HashSet::new());
    for shard in &mut shards {
        let path = shard.folder.0.join(RECORDS);
        let reading = records::read(&path, &shard.manifest, |case, record, _| {
            let wrong = match seen.insert((case, record.repeat, record.phase, record.entry)) {
                _ if record.shard != shard.index => format!("records of shard {}", record.shard),
                false => format!("a second record of entry {}", record.entry),
                true => return Ok(()),
            };
            Err(Error::input(format!("{} has {wrong}", path.display()))
                .fix(format!("restore the file that shard {} wrote", shard.index)))
        })?;
        let mut own = reading.settle(&path, &mut shard.manifest)?;
        own.extend(shard.manifest.records.is_none().then(|| "it did not come to its end".into()));
        warnings.extend(own.into_iter().map(|warning| format!("shard {}: {warning}", shard.index)));
    }
    let open = |name| {
        let path = shards[0].folder.0.join(name);
        File::open(&path).map(|file| (name, file)).map_err(|error| Error::reading(&path, &error))
    };
    let copies = [open(SPEC)?, open(POPULATION)?];
    let population = shards[0].folder.0.join(POPULATION);
    digest::verify(population.display(), Some(&manifest.population.sha256), &digest::of_file(&population)?)
        .map_err(|error| error.fix("copy the file from another shard, as all have the same"))?;

    let folder = ResultsFolder::create(out)?;
    let (mut joined, unwritable) = (folder.open(RECORDS)?, |error| Error::writing(&out.join(RECORDS), &error));
    for ShardResults { folder, manifest, .. } in &shards {
        records::read(&folder.0.join(RECORDS), manifest, |_, _, line| {
            joined.write_all(line).and_then(|()| writeln!(joined)).map_err(unwritable)
        })?;
    }
    joined.flush().map_err(unwritable)?;
    for (name, mut file) in copies {
        folder.write(name, |out| io::copy(&mut file, out).map(drop))?;
    }
    baseline.iter().try_for_each(|baseline| folder.write_json(BASELINE, baseline))?;
    manifest.has_baseline = baseline.is_some();
    manifest.records = shards.iter().map(|shard| shard.manifest.records).sum();
    manifest.shard.iter_mut().for_each(|shard| shard.index = None);
    for other in &shards[1..] {
        for (case, own) in manifest.cases.iter_mut().zip(&other.manifest.cases) {
            own.doubts.iter().for_each(|doubt| case.doubt(Some(doubt.clone())));
            case.client = case.client.into_iter().chain(own.client).reduce(worst);
        }
    }
    folder.write_json(MANIFEST, &manifest)?;

    let results = SavedRun { warnings, ..SavedRun::open(out)? }.conclude(progress)?;
    results.save().map(|()| results)
}

/// One client that lags distorts the whole.
fn worst(one: ClientLoad, other: ClientLoad) -> ClientLoad {
    ClientLoad {
        seconds: one.seconds.max(other.seconds),
        cpu_share: one.cpu_share.into_iter().chain(other.cpu_share).reduce(f64::max),
        max_lag_ms: one.max_lag_ms.max(other.max_lag_ms),
        stalled_ms: one.stalled_ms.max(other.stalled_ms),
    }
}

impl ShardResults {
    fn open(path: &Path) -> Result<Self> {
        let (folder, manifest) = open_manifest(path)?;
        match manifest.shard.as_ref().and_then(|shard| Some((shard.index?, shard.count))) {
            Some((index, count)) if index < count => Ok(Self { folder, manifest, index, count }),
            _ => Err(Error::input(format!("{} is a whole run, not a shard of one", path.display()))
                .fix("merge only folders that `inferlab run --shard` wrote")),
        }
    }

    /// What the shards of one run have in common.
    fn identity(&self) -> [(&'static str, Value); 9] {
        let run = &self.manifest;
        let cases = run.cases.iter().map(|case| json!([case.name, case.variant, case.load]));
        let targets = run
            .variants
            .iter()
            .map(|one| json!([one.target.kind, one.target.url, one.target.address_sha256, one.target.model]));
        [
            ("number of shards", self.count.into()),
            ("population", run.population.sha256.as_str().into()),
            ("`--start-at`", run.environment.started_at.as_str().into()),
            ("`--shard-gap`", json!(run.shard.as_ref().map(|shard| shard.gap_s))),
            ("load", cases.collect()),
            ("target", targets.collect()),
            ("images", json!(run.population.images_sha256)),
            ("seed, `request` or `timeouts`", run.settings_sha256.as_str().into()),
            ("gates or `slo`", json!([run.gates, run.slo, run.allow_inconclusive])),
        ]
    }
}

/// Puts the shards in order, if they are exactly those of one run.
fn check_set(shards: &mut [ShardResults]) -> Result<()> {
    let name = |shard: &ShardResults| shard.folder.0.display().to_string();
    // The stranger is the one that fewest agree with.
    let agreeing = |shard: &&ShardResults| shards.iter().filter(|other| other.identity() == shard.identity()).count();
    let Some(usual) = shards.iter().rev().max_by_key(agreeing) else {
        return Err(Error::input("there is nothing to merge").fix("name the folder of each shard"));
    };
    for shard in &*shards {
        if let Some(((what, own), (_, wanted))) =
            shard.identity().into_iter().zip(usual.identity()).find(|(a, b)| a != b)
        {
            let [own, wanted] = [own, wanted].map(|value| printable(&excerpt(&value.to_string(), 200)));
            return Err(Error::input(format!(
                "{} (shard {}) is from another run than {}: its {what} is {own}, not {wanted}",
                name(shard),
                shard.index,
                name(usual)
            ))
            .fix("merge only shards that ran one spec with one `--start-at`"));
        }
    }
    shards.sort_by_key(|shard| shard.index);
    let count = shards[0].count;
    if let Some([one, other]) = shards.windows(2).find(|pair| pair[0].index == pair[1].index) {
        return Err(Error::input(format!(
            "shard {} of {count} is repeated: {} and {}",
            one.index,
            name(one),
            name(other)
        ))
        .fix("name each shard once"));
    }
    let missing = (0..count).filter(|index| shards.binary_search_by_key(index, |shard| shard.index).is_err());
    match missing.take(32).map(|index| format!("shard {index}")).collect::<Vec<_>>() {
        missing if missing.is_empty() => Ok(()),
        missing => Err(Error::input(format!("of {count} shards, these are missing: {}", missing.join(", ")))
            .fix("name the folder of each; if one never ran, run them all again")),
    }
}
