//! The forms in which results are shown and stored.

mod bars;
pub(crate) mod hlog;
mod table;
pub(crate) mod terminal;

pub(crate) use self::table::Table;

/// A figure for people: three significant digits, and every digit before the point.
fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        size => format!("{value:.*}", (2 - size.log10().floor() as i32).clamp(0, 6) as usize),
    }
}

fn optional(value: Option<f64>) -> String {
    value.map_or("-".into(), number)
}
