//! The table of the properties by which the requests of a case are grouped, for breakdowns and for a gate's `where`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::record::Record;

/// Defines `Dimension` from rows that give a variant, its name, and how to read its value from a record.
macro_rules! dimension_table {
    ($($(#[$attribute:meta])* $dimension:ident($name:literal): $value_of:expr,)*) => {
        /// A property by which the requests of a case are grouped.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        pub(crate) enum Dimension { $($(#[$attribute])* #[serde(rename = $name)] $dimension),* }

        impl Dimension {
            pub const ALL: &[Self] = &[$(Self::$dimension),*];

            /// Returns the name that `breakdowns` and `where` use.
            pub fn name(self) -> &'static str {
                match self { $(Self::$dimension => $name),* }
            }

            /// Returns a request's value. A record has none if all the requests to its target have the same.
            pub fn value_of(self, record: &Record) -> Option<String> {
                let value_of: fn(&Record) -> Option<String> = match self { $(Self::$dimension => $value_of),* };
                value_of(record)
            }
        }
    };
}

dimension_table! {
    /// The traffic class of a request.
    Class("class"): |record| record.class.clone(),
    /// The replica that a request went to.
    Url("url"): |record| record.url.clone(),
    /// The model that a request asked for.
    Model("model"): |record| record.model.clone(),
}
