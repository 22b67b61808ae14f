//! Refuses the options that do not fit a sweep, or one of its points.

use crate::{
    case_key::Point,
    error::{Error, Result},
    run::{launcher::check_launch_allowed, options::RunOptions},
    spec::Spec,
};

/// Refuses the options that no sweep can have.
pub(super) fn check_options(options: &RunOptions) -> Result<()> {
    if options.shard.is_some() {
        return Err(Error::input("--shard: no shard can know when the others are ready for the next point of a sweep")
            .fix("run one point at a time, as with `--set sweep=null --set source.input_tokens=128`"));
    }
    if options.start_at.is_some() {
        return Err(
            Error::input("--start-at: each point of a sweep starts as soon as it is ready").fix("remove `--start-at`")
        );
    }
    Ok(())
}

/// Refuses a sweep that has a point which cannot run with these options. `points` are those that are to be run.
pub(super) fn check_points<'a>(
    points: impl Iterator<Item = (&'a Point, &'a Spec)>,
    options: &RunOptions,
) -> Result<()> {
    let mut variants = Vec::new();
    for (point, spec) in points {
        options.check(spec).and_then(|()| options.check_file_limit(spec)).map_err(at_point(point))?;
        variants.extend_from_slice(&spec.variants);
    }
    // The user must see the commands of all points before allowing any.
    check_launch_allowed(&variants, options)
}

/// Returns a function that adds the point's name to an error.
pub(super) fn at_point(point: &Point) -> impl Fn(Error) -> Error {
    move |error| error.at(format!("point {point}"))
}
