//! The format of a sweep's `run.json`, which holds the manifest of each point.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{manifest::Manifest, metadata::TargetSummary, tags::Tags};
use crate::case_key::Point;

/// What the records of a run, or of a sweep, cannot say.
#[derive(JsonSchema)]
#[serde(untagged)]
#[schemars(title = "inferlab run")]
#[expect(dead_code, reason = "only its schema is used")]
pub(crate) enum RunFile {
    /// A run without a sweep.
    Run(Box<Manifest>),
    /// A sweep.
    Sweep(SweepManifest),
}

/// What a sweep's records cannot say. It is written before the first point, and kept up to date.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SweepManifest {
    /// The version of the results folder's format.
    pub format: u32,
    /// The run's name.
    pub name: String,
    /// The labels from `--tag`.
    #[serde(default)]
    pub tags: Tags,
    /// The digest of `spec.yaml`, from which `--resume` continues.
    pub spec_sha256: String,
    /// Whether prompts are sent unsalted, so that outputs can be compared.
    pub compares_outputs: bool,
    /// Whether `baseline.json` belongs to the folder.
    pub has_baseline: bool,
    /// Whether it started with `--as-baseline`. Left out if not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub as_baseline: bool,
    /// Each point, in the order of the spec.
    pub points: Vec<PointManifest>,
    /// The unfinished attempts at points, whose records were dropped.
    pub dropped_attempts: Vec<DroppedAttempt>,
}

/// An attempt at a point that did not come to its end. Its prompts may still be in a server's cache.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct DroppedAttempt {
    /// When it started, in RFC 3339.
    pub started_at: String,
    /// The target of each of its variants.
    pub targets: Vec<TargetSummary>,
}

/// How far one point of a sweep has come.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct PointManifest {
    /// The value of each swept key.
    pub point: Point,
    /// Why it could not be measured, or null.
    pub error: Option<String>,
    /// From each local file or folder that its requests were made from to its digest.
    pub source_files: BTreeMap<String, String>,
    /// The file in the results folder that holds its population. Null until it has started.
    pub population_file: Option<String>,
    /// Its own manifest. Null until it has started.
    pub run: Option<Manifest>,
}

impl PointManifest {
    /// Returns the entry of a point that has not started.
    pub fn new(point: Point) -> Self {
        Self { point, error: None, source_files: BTreeMap::new(), population_file: None, run: None }
    }

    /// Returns whether the point ran to its end.
    pub fn is_finished(&self) -> bool {
        self.run.as_ref().is_some_and(Manifest::is_complete)
    }
}
