//! Refuses the options that do not fit a sweep, or one of its points.

use crate::{
    case_key::Point,
    error::{Error, Result},
    run::options::RunOptions,
};

/// Refuses the options that no sweep can have.
pub(super) fn check_options(options: &RunOptions) -> Result<()> {
    if options.shard.is_some() {
        return Err(Error::input("--shard: no shard can know when the others are ready for the next point of a sweep")
            .fix("run one point at a time, as with `--set sweep=null --set source.input_tokens=128`"));
    }
    if options.start_at.is_some() {
        return Err(Error::input("--start-at: each point of a sweep starts as soon as it is ready")
            .fix("remove `--start-at`"));
    }
    Ok(())
}

/// Returns a function that adds the point's name to an error.
pub(super) fn at_point(point: &Point) -> impl Fn(Error) -> Error {
    move |error| error.at(format!("point {point}"))
}
