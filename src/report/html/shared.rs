//! The style, the plotting code and the filling of templates, which a run's report and a history's page share.

use minijinja::{Environment, value::Serde};
use serde_json::Value;

use crate::text::escape_for_terminal;

pub(in crate::report) const STYLE: &str = include_str!("style.css");

/// The start of a page's only script, which knows nothing of benchmarks. Each file uses only the files before it.
pub(in crate::report) const PLOT_SCRIPT: &str = concat!(
    "\"use strict\";\n",
    include_str!("plot/util.js"),
    include_str!("plot/scales.js"),
    include_str!("plot/marks.js"),
    include_str!("plot/legend.js"),
    include_str!("plot/tooltip.js"),
    include_str!("plot/labels.js"),
    include_str!("plot/zoom.js"),
    include_str!("plot/axes.js"),
    include_str!("plot/export.js"),
    include_str!("plot/figure.js"),
);

/// Fills in a template, which escapes values as HTML and may import from `macros.html`.
pub(in crate::report) fn fill_template(template: &str, context: &Value) -> String {
    let mut environment = Environment::new();
    environment.add_template("macros.html", include_str!("macros.html")).expect("the macros are valid");
    let page = environment.render_named_str("page.html", template, minijinja::Value::from(Serde(context)));
    page.expect("the template is valid")
}

/// Returns JSON without a `<`, which therefore cannot close the script element that holds it.
pub(in crate::report) fn embeddable_json(data: &Value) -> String {
    data.to_string().replace('<', "\\u003c")
}

/// Replaces the control characters in every string of a JSON value with visible escapes.
pub(in crate::report) fn escape_control_characters(value: &mut Value) {
    match value {
        Value::String(text) => *text = escape_for_terminal(text),
        Value::Array(items) => items.iter_mut().for_each(escape_control_characters),
        Value::Object(entries) => entries.values_mut().for_each(escape_control_characters),
        _ => {}
    }
}
