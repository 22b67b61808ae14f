//! Adds the later turns to the entries of a `random` source that has `turns`.

use std::{sync::Arc, time::Duration};

use super::random_entries::{EntryGenerator, EntryPosition};
use crate::{
    error::Result,
    request::Message,
    spec::{Length, Random, Source, ThinkTime},
    workload::{
        entry::Entry,
        session::{Session, Turn, TurnInput},
        size_limit::ENTRY_OVERHEAD_TOKENS,
    },
};
