//! Sets up MiniJinja to behave like the Jinja environment in which `transformers` renders chat templates.

use minijinja::{Environment, Error, ErrorKind, Value, syntax::SyntaxConfig};

use super::{python_json::to_json, python_methods::call_method};

/// The number of instructions that one rendering may run, so that a template cannot hang a run.
const MAX_INSTRUCTIONS: u64 = 50_000_000;

/// Creates an environment with the syntax, functions, tests and filters that chat templates expect.
pub(super) fn new_environment() -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(MAX_INSTRUCTIONS));
    environment.set_unknown_method_callback(call_method);

    environment.add_function("raise_exception", |message: String| Err::<(), _>(template_error(message)));
    // MiniJinja can loop over `none`, but Python cannot.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    // In Jinja, anything with a length and an index is a sequence, including a string.
    environment.add_test("sequence", |value: &Value| value.len().is_some());
    environment.add_filter("tojson", to_json);

    environment.add_global("tools", ());
    environment.add_global("documents", ());
    Ok(environment)
}

/// Returns the template function `strftime_now`, which formats `now`.
pub(super) fn strftime_now(now: jiff::Timestamp) -> Value {
    Value::from_function(move |format: &str| {
        jiff::fmt::strtime::format(format, now).map_err(|error| template_error(error.to_string()))
    })
}

/// Normalizes a template's line endings, and replaces its `generation` blocks, which MiniJinja does not know.
///
/// Those blocks only mark the assistant's text for training, so they become `if true` blocks.
pub(super) fn preprocess(source: &str) -> String {
    let mut source = source.replace("\r\n", "\n");
    for (tag, replacement) in [("endgeneration", "endif"), ("generation", "if true")] {
        for (open, close) in [("{%", "%}"), ("{%-", "%}"), ("{%", "-%}"), ("{%-", "-%}")] {
            source = source.replace(&format!("{open} {tag} {close}"), &format!("{open} {replacement} {close}"));
        }
    }
    source
}

fn template_error(message: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, message)
}
