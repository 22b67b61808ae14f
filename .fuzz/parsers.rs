//! Fuzzes the parser that the `PARSER` environment variable names. All parsers share one binary, as linking is slow.
#![no_main]

use std::sync::LazyLock;

use inferlab::fuzzing::{FuzzTarget, PARSERS};

static TARGET: LazyLock<FuzzTarget> = LazyLock::new(|| {
    let requested = std::env::var("PARSER").unwrap_or_default();
    match PARSERS.iter().find(|(name, _)| *name == requested) {
        Some((_, target)) => *target,
        None => panic!("set PARSER to one of {:?}", PARSERS.map(|(name, _)| name)),
    }
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    TARGET(bytes);
});
