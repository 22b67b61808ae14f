//! A YAML file with its variables and overrides applied, which remembers where each value came from.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    bare_keys,
    conform::{conform, unknown_keys},
    limits::{self, MOST_PROBLEMS},
    overrides::Override,
    problem::{Keys, Problem, to_pointer},
    snippet,
    variables::References,
    variants::VariantSetting,
    yaml::{self, Position},
};
use crate::{
    error::{Error, Result},
    text::printable,
};

/// A null under these says something: it removes a field or a key.
pub(super) const VERBATIM: [&str; 2] = ["extra_body", "variants"];

/// The keys that mean something with no value: all their settings have defaults.
const BARE: [&str; 2] = ["/load/trace", "/load/search"];

pub(crate) struct Document {
    path: PathBuf,
    text: String,
    /// The text as it was parsed: with placeholders for its variables.
    parsed_text: String,
    value: Value,
    /// The file's own `gates`, before any override.
    written_gates: Value,
    overridden: Vec<Keys>,
    /// The text of values that were not typed as YAML: variables and overrides.
    loose: Vec<(Keys, String)>,
    problems: Vec<Problem>,
}

impl Document {
    pub fn read(path: &Path, overrides: &[String]) -> Result<Self> {
        Self::parse(path, limits::FILE.read(path)?, overrides, &|name| std::env::var(name).ok())
    }

    pub fn parse(
        path: &Path,
        text: String,
        overrides: &[String],
        lookup: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let mut references = References::default();
        let parsed_text = references.hide(&text);
        let mut document = Self {
            path: path.into(),
            text,
            parsed_text,
            value: Value::Null,
            written_gates: Value::Null,
            overridden: Vec::new(),
            loose: Vec::new(),
            problems: Vec::new(),
        };
        document.value = yaml::parse(&document.parsed_text).map_err(|error| document.syntax_error(&error))?;
        for key in BARE {
            if let Some(bare @ Value::Null) = document.value.pointer_mut(key) {
                *bare = Value::Object(Default::default());
            }
        }
        let bare_keys = bare_keys::find(&document.parsed_text, &document.value, &[]);
        let filled = references.fill(&mut document.value, lookup);
        if let Some(excess) = filled.excess {
            return Err(finish(&[document.draw(None, &excess.cause(), excess.fix())]));
        }
        (document.problems, document.loose) = (filled.problems, filled.loose);
        document.problems.extend(bare_keys);
        document.written_gates = document.value["gates"].clone();
        for setting in overrides {
            let setting = Override::parse(setting)?;
            setting.apply(&mut document.value)?;
            document.problems.retain(|problem| !problem.path.starts_with(&setting.path));
            document.problems.extend(bare_keys::find(&setting.text, &setting.value, &setting.path));
            document.loose.retain(|(path, _)| !path.starts_with(&setting.path));
            document.loose.push((setting.path.clone(), setting.text));
            document.overridden.push(setting.path);
        }
        if document.value.is_null() {
            document.value = Value::Object(Default::default());
        }
        Ok(document)
    }

    fn syntax_error(&self, error: &yaml::SyntaxError) -> Error {
        if let Some(excess) = error.excess {
            return finish(&[self.draw(error.position, &error.message, excess.fix())]);
        }
        let line = error.position.and_then(|(line, _)| self.text.lines().nth(line.checked_sub(1)?)).unwrap_or("");
        let fix = match &error.message {
            _ if line.trim_start_matches(' ').starts_with('\t') => "indent with spaces, not tabs",
            _ if self.text.contains('\u{a0}') => "replace the file's no-break spaces with plain ones",
            _ if self.text.trim_start().starts_with("```") => "remove the ``` lines of the Markdown block",
            message if message.contains("duplicate") => "write each key once",
            message if message.contains("more than one document") => "remove the `---` and what follows it",
            message if message.contains("escape") => "use single quotes around text with backslashes",
            _ => "check the indentation, brackets and quotes here and just above; quote text that holds `: ` or ` #`",
        };
        finish(&[self.draw(error.position, &format!("this is not valid YAML: {}", error.message), fix)])
    }

    /// The folder that the document's paths are relative to.
    pub fn folder(&self) -> &Path {
        self.path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    /// Whether the file has a gate on `metric`, even if an override removed it.
    pub fn had_gate_on(&self, metric: &str) -> bool {
        self.written_gates.as_array().is_some_and(|gates| gates.iter().any(|gate| gate["metric"] == metric))
    }

    pub fn is_overridden(&self, key: &str) -> bool {
        self.overridden.iter().any(|path| path[0] == key)
    }

    /// Holds the document to the schema of `T`, then to `meaning`, and reports all that fails at once.
    pub fn check<T: DeserializeOwned + JsonSchema>(
        &mut self,
        meaning: impl FnOnce(&Self) -> Vec<Problem>,
    ) -> Result<T> {
        self.examine(meaning).map_err(|problems| self.report(&problems))
    }

    pub(super) fn examine<T: DeserializeOwned + JsonSchema>(
        &mut self,
        meaning: impl FnOnce(&Self) -> Vec<Problem>,
    ) -> Result<T, Vec<Problem>> {
        let as_typed = |path: &Keys, value: &Value| match self.loose.iter().find(|(loose, _)| loose == path) {
            Some((_, text)) => Some(text.clone()),
            // `1.10` would come back as 1.1, so a decimal has to be quoted.
            None => (value.is_boolean() || value.is_u64() || value.is_i64()).then(|| value.to_string()),
        };
        let schema = schemars::schema_for!(T);
        let written = self.value.clone();
        visit(&mut self.value, &drop_empty_keys);
        let mut found = Vec::new();
        if written != self.value {
            // An unknown key is an error even when it is empty.
            found = unknown_keys(&written, schema.as_value());
            found.retain(|problem| written.pointer(&to_pointer(&problem.path)) == Some(&Value::Null));
        }
        found.extend(conform(&mut self.value, schema.as_value(), &as_typed));
        visit(&mut self.value, &make_whole);
        found.truncate(MOST_PROBLEMS + 1);
        // A value whose variable is missing has nothing else worth saying about it.
        found.retain(|new| !self.problems.iter().any(|old| old.path == new.path));
        self.problems.extend(found);
        if self.problems.len() <= MOST_PROBLEMS {
            let found = meaning(self);
            self.problems.extend(found);
        }
        if self.problems.is_empty() {
            match T::deserialize(&self.value) {
                Ok(typed) => return Ok(typed),
                Err(error) => self.problems.push(Problem::new("", error.to_string(), "use a smaller value")),
            }
        }
        Err(std::mem::take(&mut self.problems))
    }

    /// The document with a variant's changes made.
    pub(super) fn changed(&self, changes: &[VariantSetting]) -> Result<Self, Vec<Problem>> {
        let (mut value, mut loose) = (self.value.clone(), self.loose.clone());
        for VariantSetting { origin, path, value: new } in changes {
            let setting = Override { path: path.clone(), text: String::new(), value: new.clone() };
            setting.apply(&mut value).map_err(|error| vec![Problem::of(&path.join("."), error)])?;
            loose.retain(|(old, _)| !old.starts_with(path));
            let moved = |(old, text): &(Keys, String)| {
                Some(([&path[..], old.strip_prefix(&origin[..])?].concat(), text.clone()))
            };
            loose.extend(self.loose.iter().filter_map(moved));
        }
        // Only the original draws errors, so this needs no text.
        let (text, parsed_text, written_gates, overridden, problems) = Default::default();
        Ok(Self { path: self.path.clone(), text, parsed_text, value, written_gates, overridden, loose, problems })
    }

    pub(super) fn add(&mut self, problem: Problem) {
        self.problems.push(problem);
    }

    /// An error with the problems that were added, if any were.
    pub(super) fn verdict(&self) -> Result<()> {
        if self.problems.is_empty() { Ok(()) } else { Err(self.report(&self.problems)) }
    }

    fn report(&self, problems: &[Problem]) -> Error {
        let mut placed: Vec<_> =
            problems.iter().take(MOST_PROBLEMS).map(|problem| (self.locate(problem), problem)).collect();
        placed.sort_by_key(|(position, _)| *position);
        let draw = |(position, problem): (_, &Problem)| match &problem.nested {
            Some(error) => format!("error: {error}"),
            None => self.draw(position, &problem.message, &problem.fix),
        };
        let more = (problems.len() > MOST_PROBLEMS).then(|| format!("only {MOST_PROBLEMS} errors are shown"));
        finish(&placed.into_iter().map(draw).chain(more).collect::<Vec<_>>())
    }

    /// The part at a dotted path, if it is there and sound, so that its meaning can be checked
    /// whatever is wrong elsewhere.
    pub fn part<T: DeserializeOwned>(&self, dotted: &str) -> Option<T> {
        let path = Problem::new(dotted, "", "").path;
        let sound = !self.problems.iter().any(|problem| problem.path.starts_with(&path));
        T::deserialize(self.value.pointer(&to_pointer(&path)).filter(|_| sound)?).ok()
    }

    /// Like `part`, where a missing part is its default.
    pub fn part_or_default<T: DeserializeOwned + Default>(&self, key: &str) -> Option<T> {
        if self.value.get(key).is_none() { Some(T::default()) } else { self.part(key) }
    }

    pub fn has(&self, key: &str) -> bool {
        self.value.get(key).is_some()
    }

    /// How many items the list at `key` has.
    pub fn items(&self, key: &str) -> usize {
        self.value.get(key).and_then(Value::as_array).map_or(0, Vec::len)
    }

    /// The place in the file, or of the nearest thing around it that is there. `None` for the command line.
    fn locate(&self, problem: &Problem) -> Option<Position> {
        let path = &problem.path;
        let exact = yaml::locate(&self.parsed_text, path, problem.at_key);
        if self.overridden.iter().any(|set| path.starts_with(set) || (exact.is_none() && set.starts_with(path))) {
            return None;
        }
        exact
            .or_else(|| (0..path.len()).rev().find_map(|depth| yaml::locate(&self.parsed_text, &path[..depth], true)))
            .or(Some((1, 1)))
    }

    fn draw(&self, position: Option<Position>, message: &str, fix: &str) -> String {
        let file = self.path.display().to_string();
        match position.filter(|_| !file.is_empty()) {
            Some(position) => {
                snippet::draw(&file, &snippet::masked_line(&self.text, position.0), position, message, fix)
            }
            None => {
                let place = if self.overridden.is_empty() && !file.is_empty() { &file } else { "the command line" };
                format!("error: {}\n --> {place}\n  = fix: {}", printable(message), printable(fix))
            }
        }
    }
}

/// The caller prints the first "error: " itself.
fn finish(drawn: &[String]) -> Error {
    let all = drawn.join("\n\n");
    Error::input(all.strip_prefix("error: ").unwrap_or(&all))
}

/// Applies `change` to every value that is ours to read.
fn visit(value: &mut Value, change: &dyn Fn(&mut Value)) {
    change(value);
    match value {
        Value::Object(entries) => entries
            .iter_mut()
            .filter(|(key, _)| !VERBATIM.contains(&key.as_str()))
            .for_each(|(_, value)| visit(value, change)),
        Value::Array(items) => items.iter_mut().for_each(|item| visit(item, change)),
        _ => {}
    }
}

/// An empty key is a key left out.
fn drop_empty_keys(value: &mut Value) {
    if let Value::Object(entries) = value {
        entries.retain(|_, value| !value.is_null());
    }
}

/// `8.0` is 8, to the schema and so to us.
fn make_whole(value: &mut Value) {
    if let Some(whole) = value.as_f64().filter(|float| value.is_f64() && float.fract() == 0.0 && float.abs() < 1e15) {
        *value = (whole as i64).into();
    }
}
