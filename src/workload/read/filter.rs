//! The filter of a catalog's profile or of a replay, which keeps the rows whose columns have certain values.

use std::collections::BTreeMap;

use super::{
    cells,
    fields::{JsonObject, as_text},
};
use crate::spec::FilterValue;

/// The names of columns, and the value that each must have for a row to be read.
#[derive(Clone, Default)]
pub(in crate::workload) struct RowFilter(pub BTreeMap<String, FilterValue>);

impl RowFilter {
    pub fn from_texts(texts: BTreeMap<String, String>) -> Self {
        Self(texts.into_iter().map(|(name, text)| (name, FilterValue::Text(text))).collect())
    }

    pub(super) fn matches(&self, object: &JsonObject) -> bool {
        self.0.iter().all(|(name, wanted)| {
            let text = cells::find(object, name).and_then(|value| as_text(&value));
            text.is_some_and(|text| wanted.matches(&text))
        })
    }

    /// Whether the filter looks at this column of a file.
    pub(super) fn uses(&self, column: &str) -> bool {
        self.0.keys().any(|name| cells::refers_to(name, column))
    }
}
