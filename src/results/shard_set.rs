//! Opens the folders of a run's shards, and checks that they are exactly the shards of one run.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{folder::ResultsFolder, saved_run::read_manifest};
use crate::{
    analysis::{Manifest, ShardSummary},
    error::{Error, Result},
    text::{escape_for_terminal, excerpt},
};

/// An error names at most this many missing shards.
const MAX_NAMED_MISSING: usize = 32;

/// The results folder of one shard.
pub(super) struct ShardResults {
    pub folder: ResultsFolder,
    pub manifest: Manifest,
    pub index: u32,
    count: u32,
}

impl ShardResults {
    fn open(path: &Path) -> Result<Self> {
        let folder = ResultsFolder { path: path.into() };
        let manifest = read_manifest(&folder)?;
        match manifest.shard {
            Some(ShardSummary { index: Some(index), count, .. }) if index < count => {
                Ok(Self { folder, manifest, index, count })
            }
            _ => Err(Error::input(format!("{} is a whole run, not a shard of one", path.display()))
                .fix("merge only folders that `inferlab run --shard` wrote")),
        }
    }

    /// Returns the values on which the shards of one run agree, each with its name for an error message.
    fn run_identity(&self) -> [(&'static str, Value); 10] {
        let run = &self.manifest;
        let cases = run.cases.iter().map(|case| json!([case.name, case.variant, case.load]));
        let targets = run.variants.iter().map(|variant| &variant.target);
        let targets = targets.map(|target| {
            let addresses = json!([target.url, target.address_sha256, target.replicas, target.routing]);
            json!([target.kind, addresses, target.api, target.model, target.mix])
        });
        [
            ("number of shards", self.count.into()),
            ("population", run.population.sha256.as_str().into()),
            ("`--start-at`", run.environment.started_at.as_str().into()),
            ("`--shard-gap`", json!(run.shard.as_ref().map(|shard| shard.gap_s))),
            ("load", cases.collect()),
            ("target", targets.collect()),
            ("`cost`", run.variants.iter().map(|variant| json!(variant.cost)).collect()),
            ("images", json!(run.population.images_sha256)),
            ("seed, `request` or `timeouts`", run.settings_sha256.as_str().into()),
            ("gates or `slo`", json!([run.gates, run.slo, run.class_slos, run.allow_inconclusive])),
        ]
    }
}

/// Returns the shards in the order of their indices. There is at least one.
pub(super) fn open_all(paths: &[PathBuf]) -> Result<Vec<ShardResults>> {
    let mut shards = paths.iter().map(|path| ShardResults::open(path)).collect::<Result<Vec<_>>>()?;
    check_same_run(&shards)?;
    shards.sort_by_key(|shard| shard.index);
    check_each_once(&shards)?;
    Ok(shards)
}

fn check_same_run(shards: &[ShardResults]) -> Result<()> {
    // The error blames a shard that differs from the majority.
    let agreeing_shards =
        |shard: &&ShardResults| shards.iter().filter(|other| other.run_identity() == shard.run_identity()).count();
    let Some(majority) = shards.iter().rev().max_by_key(agreeing_shards) else {
        return Err(Error::input("there is nothing to merge").fix("name the folder of each shard"));
    };

    let show = |value: &Value| escape_for_terminal(&excerpt(&value.to_string(), 200));
    for shard in shards {
        for ((what, found), (_, expected)) in shard.run_identity().into_iter().zip(majority.run_identity()) {
            if found != expected {
                return Err(Error::input(format!(
                    "{} (shard {}) is from another run than {}: its {what} is {}, not {}",
                    shard.folder.path.display(),
                    shard.index,
                    majority.folder.path.display(),
                    show(&found),
                    show(&expected)
                ))
                .fix("merge only shards that ran one spec with one `--start-at`"));
            }
        }
    }
    Ok(())
}

fn check_each_once(sorted_shards: &[ShardResults]) -> Result<()> {
    let count = sorted_shards[0].count;
    if let Some([first, second]) = sorted_shards.windows(2).find(|pair| pair[0].index == pair[1].index) {
        return Err(Error::input(format!(
            "shard {} of {count} is repeated: {} and {}",
            first.index,
            first.folder.path.display(),
            second.folder.path.display()
        ))
        .fix("name each shard once"));
    }

    let is_missing = |index: &u32| sorted_shards.binary_search_by_key(index, |shard| shard.index).is_err();
    let missing: Vec<String> =
        (0..count).filter(is_missing).take(MAX_NAMED_MISSING).map(|index| format!("shard {index}")).collect();
    if !missing.is_empty() {
        return Err(Error::input(format!("of {count} shards, these are missing: {}", missing.join(", ")))
            .fix("name the folder of each; if one never ran, run them all again"));
    }
    Ok(())
}
