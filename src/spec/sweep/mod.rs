//! Expands the spec's `sweep` into points, each of which is checked as a spec of its own.
//!
//! `axis` reads the swept keys, and `axis_checks` refuses those that cannot take effect. `points` edits the document for
//! each combination of values, with the gates that `point_gates` finds for it, and `point_problems` places what is wrong
//! with it in the file. `saved` writes the spec that repeats the sweep, in which `secret_values` hides the secrets.

mod axis;
mod axis_checks;
mod launch_directory;
mod point_gates;
mod point_problems;
mod points;
mod saved;
mod secret_values;
#[cfg(test)]
mod tests;

pub(crate) use self::points::Sweep;
pub(super) use self::points::expand;
