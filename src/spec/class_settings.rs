//! Reads the classes of a spec, and derives from it the spec that each class's entries are made with.

use std::collections::BTreeMap;

use super::{
    classes::{ClassSlos, TrafficClass},
    settings::Settings,
    source::Source,
};
use crate::random::RandomStream;

impl Source {
    /// Returns each class with its name, in the order of the names. Only `kind: classes` has any.
    pub fn classes(&self) -> impl Iterator<Item = (&String, &TrafficClass<Self>)> {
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
    pub fn for_class(&self, name: &str, class: &TrafficClass<Source>) -> Self {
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
