//! The table of the properties by which the requests of a case are grouped, for breakdowns and for a gate's `where`.

use std::ops::RangeInclusive;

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
    /// A request's place among the turns of its session. Late turns are grouped, as in `9-16`.
    Turn("turn"): |record| record.turn.map(turn_group),
}

/// Each turn up to this one is a group of its own. Every later group is twice as large as the one before.
const LAST_SINGLE_TURN: u32 = 8;

fn turn_group(turn: u32) -> String {
    if turn <= LAST_SINGLE_TURN {
        return turn.to_string();
    }
    let last = u64::from(turn).next_power_of_two();
    format!("{}-{last}", last / 2 + 1)
}

/// Reads one turn, such as `3`, or a range of turns, such as `9-16`.
pub(crate) fn parse_turns(text: &str) -> Option<RangeInclusive<u64>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let turns = first.trim().parse().ok()?..=last.trim().parse().ok()?;
    (*turns.start() > 0 && !turns.is_empty()).then_some(turns)
}
