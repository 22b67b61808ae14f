//! Defines the `classes` source: kinds of traffic that share one load, each with a source and limits of its own.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{class_request::ClassRequest, settings::Settings, slo::Slo, source::Source};
use crate::random::RandomStream;

/// The SLO of each class that has one, by the class's name.
pub(crate) type ClassSlos = BTreeMap<String, Slo>;

/// Kinds of traffic that share one load.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Classes {
    /// From a name to its class, such as `{chat: {weight: 4, source: {kind: dataset, dataset: conversations}}}`.
    pub classes: BTreeMap<String, TrafficClass>,
}

/// One kind of traffic.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TrafficClass {
    /// How often it is drawn, relative to the others. A session is one draw.
    #[serde(default = "default_weight")]
    #[schemars(range(max = 1e15), extend("exclusiveMinimum" = 0))]
    pub weight: f64,
    /// Where its requests come from: any kind of source but `classes`.
    pub source: Source,
    /// What makes one of its requests good. It replaces the spec's `slo` as a whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slo: Option<Slo>,
    /// What its requests ask for, over the spec's `request`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<ClassRequest>,
    /// The model or LoRA adapter that its requests ask for. Default: the target's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub model: Option<String>,
}

fn default_weight() -> f64 {
    1.0
}

/// A class that the rows of a file name.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReplayedClass {
    /// What makes one of its requests good. It replaces the spec's `slo` as a whole.
    pub slo: Slo,
}

impl Source {
    /// Returns each class with its name, in the order of the names. Only `kind: classes` has any.
    pub fn classes(&self) -> impl Iterator<Item = (&String, &TrafficClass)> {
        let classes = if let Self::Classes(source) = self { Some(&source.classes) } else { None };
        classes.into_iter().flatten()
    }

    /// Returns the source of each class, or else this source itself.
    pub fn parts(&self) -> Vec<&Self> {
        match self {
            Self::Classes(source) => source.classes.values().map(|class| &class.source).collect(),
            _ => vec![self],
        }
    }

    pub fn class_slos(&self) -> ClassSlos {
        match self {
            Self::Replay(replay) => replay.classes.iter().map(|(name, class)| (name.clone(), class.slo)).collect(),
            _ => self.classes().filter_map(|(name, class)| Some((name.clone(), class.slo?))).collect(),
        }
    }

    /// Pins the file of each class to the digest that it had in this run. `digests` has them by the class's name.
    pub fn pin_classes(&mut self, digests: &BTreeMap<String, String>) {
        let Self::Classes(source) = self else { return };
        for (name, class) in &mut source.classes {
            if let Some(sha256) = digests.get(name) {
                class.source.pin(sha256);
            }
        }
    }
}

impl Settings {
    /// Returns the spec from which a class's entries are made. It has the class's source, with that source's default
    /// for `prompt`. Its seed follows from the class's name, so no two classes generate the same text.
    pub fn for_class(&self, name: &str, class: &TrafficClass) -> Self {
        let seed = RandomStream::new(self.seed, &format!("class {name}"), &[]).next_u64();
        let mut settings = Self { seed, source: class.source.clone(), ..self.clone() };
        settings.fill_defaults(self.name());
        settings
    }

    /// Returns the spec of each class, or else this spec itself.
    pub fn for_each_class(&self) -> Vec<Self> {
        match &self.source {
            Source::Classes(_) => self.source.classes().map(|(name, class)| self.for_class(name, class)).collect(),
            _ => vec![self.clone()],
        }
    }
}
