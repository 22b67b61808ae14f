//! Implements the methods of Python's strings and lists that chat templates call and `minijinja_contrib` lacks.

use minijinja::{
    Error, ErrorKind, State, Value,
    value::{ValueKind, from_args},
};

/// Calls a Python method that MiniJinja itself does not know.
pub(super) fn call_method(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Result<Value, Error> {
    match (value.as_str(), method) {
        (Some(text), "rsplit") => {
            let (separator, max_splits): (Option<&str>, Option<i64>) = from_args(args)?;
            // A negative limit means that there is none.
            let max_splits = max_splits.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(text.len());
            Ok(rsplit(text, separator, max_splits)?.into_iter().rev().map(Value::from).collect())
        }
        (Some(text), "partition") => {
            let separator = non_empty(string_argument(args)?)?;
            let parts = text.split_once(separator).map_or([text, "", ""], |(left, right)| [left, separator, right]);
            Ok(parts.into_iter().map(Value::from).collect())
        }
        (Some(text), "rpartition") => {
            let separator = non_empty(string_argument(args)?)?;
            let parts = text.rsplit_once(separator).map_or(["", "", text], |(left, right)| [left, separator, right]);
            Ok(parts.into_iter().map(Value::from).collect())
        }
        (Some(text), "removeprefix") => Ok(text.strip_prefix(string_argument(args)?).unwrap_or(text).into()),
        (Some(text), "removesuffix") => Ok(text.strip_suffix(string_argument(args)?).unwrap_or(text).into()),
        (Some(text), "index") => {
            let offset = text.find(string_argument(args)?).ok_or_else(|| value_error("substring not found"))?;
            // Python counts characters and not bytes.
            Ok(text[..offset].chars().count().into())
        }
        (None, "index") if value.kind() == ValueKind::Seq => {
            let (wanted,): (Value,) = from_args(args)?;
            let position = value.try_iter()?.position(|item| item == wanted);
            position.map(Value::from).ok_or_else(|| value_error("the item is not in the list"))
        }
        _ => minijinja_contrib::pycompat::unknown_method_callback(state, value, method, args),
    }
}

/// Splits from the end, at a separator or else at runs of whitespace. Returns the last part first.
fn rsplit<'a>(text: &'a str, separator: Option<&str>, max_splits: usize) -> Result<Vec<&'a str>, Error> {
    if let Some(separator) = separator {
        return Ok(text.rsplitn(max_splits.saturating_add(1), non_empty(separator)?).collect());
    }
    let mut parts = Vec::new();
    let mut rest = text.trim_end();
    while parts.len() < max_splits
        && let Some((left, word)) = rest.rsplit_once(char::is_whitespace)
    {
        parts.push(word);
        rest = left.trim_end();
    }
    if !rest.is_empty() {
        parts.push(rest);
    }
    Ok(parts)
}

fn string_argument(args: &[Value]) -> Result<&str, Error> {
    let (argument,): (&str,) = from_args(args)?;
    Ok(argument)
}

fn non_empty(separator: &str) -> Result<&str, Error> {
    if separator.is_empty() { Err(value_error("empty separator")) } else { Ok(separator) }
}

fn value_error(message: &'static str) -> Error {
    Error::new(ErrorKind::InvalidOperation, message)
}

#[cfg(test)]
mod tests {
    use crate::text::jinja::new_environment;

    fn evaluate(expression: &str) -> Option<String> {
        new_environment().unwrap().render_str(&format!("{{{{ {expression} | tojson }}}}"), ()).ok()
    }

    #[test]
    fn each_method_gives_what_python_gives() {
        for (expression, expected) in [
            ("'a,b,c'.rsplit(',', 1)", r#"["a,b", "c"]"#),
            ("',a,'.rsplit(',', -1)", r#"["", "a", ""]"#),
            ("' a  b c '.rsplit()", r#"["a", "b", "c"]"#),
            ("' a  b c '.rsplit(none, 1)", r#"[" a  b", "c"]"#),
            ("'a=b=c'.partition('=')", r#"["a", "=", "b=c"]"#),
            ("'a=b=c'.rpartition('=')", r#"["a=b", "=", "c"]"#),
            ("'a'.partition('=')", r#"["a", "", ""]"#),
            ("'a'.rpartition('=')", r#"["", "", "a"]"#),
            ("'aab'.removeprefix('a').removeprefix('x')", r#""ab""#),
            ("'abb'.removesuffix('b')", r#""ab""#),
            ("'éab'.index('b')", "2"),
            ("['a', 'b'].index('b')", "1"),
        ] {
            assert_eq!(evaluate(expression).as_deref(), Some(expected), "{expression}");
        }
        for failing in ["'a'.index('b')", "['a'].index('b')", "'a'.partition('')", "'a'.rsplit('')"] {
            assert_eq!(evaluate(failing), None, "{failing}");
        }
    }
}
