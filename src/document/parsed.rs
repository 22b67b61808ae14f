//! Defines `Document`: a parsed YAML file with its variables and overrides applied, ready to be validated.

use std::path::Path;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{
    bare_keys,
    key_path::{KeyPath, from_dotted, to_pointer},
    limits::{FILE_LIMIT, MAX_PROBLEMS},
    normalize,
    overrides::{self, Override},
    problem::Problem,
    report::{DocumentSource, FlagPath},
    schema::SchemaValidator,
    variables::{OriginalText, Placeholders, VariableLookup},
    yaml,
};
use crate::error::{Error, Result};

/// A YAML file with its variables and overrides applied. It remembers where each value came from.
pub(crate) struct Document {
    source: DocumentSource,
    value: Value,
    value_before_overrides: Value,
    /// The text of the values that came from variables and overrides, which were not written as YAML.
    original_texts: Vec<OriginalText>,
    /// The problems that have been found and not yet reported.
    problems: Vec<Problem>,
}

/// A change that one part of a document makes to another part.
pub(crate) struct Edit {
    /// Where in the document the change is written.
    pub written_at: KeyPath,
    /// The path that it sets.
    pub path: KeyPath,
    pub value: Value,
}

impl Document {
    /// Reads a file, fills in its variables from the environment, and applies `KEY=VALUE` overrides.
    pub fn read(path: &Path, overrides: &[String]) -> Result<Self> {
        Self::parse(path, FILE_LIMIT.read_text(path)?, overrides, &|name| std::env::var(name).ok())
    }

    /// Does the same as [`Self::read`] for a text that errors call `path`, with variables from `lookup`.
    pub fn parse(path: &Path, text: String, overrides: &[String], lookup: VariableLookup) -> Result<Self> {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let mut placeholders = Placeholders::default();
        let parsed_text = placeholders.replace_references(&text);
        let source = DocumentSource { path: path.into(), text, parsed_text, ..DocumentSource::default() };

        let mut value = yaml::parse(&source.parsed_text).map_err(|error| source.parse_error(&error))?;
        normalize::fill_meaningful_empty_keys(&mut value);
        let bare_key_problems = bare_keys::find(&source.parsed_text, &value, &[]);
        let substitution =
            placeholders.substitute(&mut value, lookup).map_err(|limit| source.limit_error(limit, None))?;
        let mut problems = substitution.problems;
        problems.extend(bare_key_problems);

        let mut document = Self {
            source,
            value_before_overrides: value.clone(),
            value,
            original_texts: substitution.original_texts,
            problems,
        };
        for argument in overrides {
            document.apply_override(Override::parse(argument)?)?;
        }
        if document.value.is_null() {
            document.value = Map::new().into();
        }
        Ok(document)
    }

    /// Sets a value, and forgets the problems and the texts of the value that it replaces.
    fn apply_override(&mut self, Override { path, text, value }: Override) -> Result<()> {
        overrides::set_value(&mut self.value, &path, &value)?;
        self.problems.retain(|problem| !problem.path.starts_with(&path));
        self.problems.extend(bare_keys::find(&text, &value, &path));
        self.original_texts.retain(|original| !original.path.starts_with(&path));
        self.original_texts.push(OriginalText { path: path.clone(), text });
        self.source.overridden_paths.push(path);
        Ok(())
    }

    /// Returns a copy with `edits` made. The copy has no source text, so only the original can report its problems.
    pub fn with_edits(&self, edits: &[Edit]) -> Result<Self, Vec<Problem>> {
        let mut value = self.value.clone();
        let mut original_texts = self.original_texts.clone();
        for edit in edits {
            overrides::set_value(&mut value, &edit.path, &edit.value)
                .map_err(|error| vec![Problem::from_error(&edit.path.join("."), error)])?;
            original_texts.retain(|original| !original.path.starts_with(&edit.path));
            for original in &self.original_texts {
                if let Some(inner_path) = original.path.strip_prefix(edit.written_at.as_slice()) {
                    let path = [&edit.path, inner_path].concat();
                    original_texts.push(OriginalText { path, text: original.text.clone() });
                }
            }
        }
        Ok(Self {
            source: DocumentSource { path: self.source.path.clone(), ..DocumentSource::default() },
            value,
            value_before_overrides: Value::Null,
            original_texts,
            problems: Vec::new(),
        })
    }

    /// Returns the folder that the document's paths are relative to.
    pub fn folder(&self) -> &Path {
        self.source.path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    /// Returns the file's own value for a top-level key, even if an override changed or removed it.
    pub fn value_before_overrides(&self, key: &str) -> &Value {
        &self.value_before_overrides[key]
    }

    /// Returns whether an override set a top-level key, or anything under it.
    pub fn is_overridden(&self, key: &str) -> bool {
        self.source.overridden_paths.iter().any(|path| path[0] == key)
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.value.get(key).is_some()
    }

    /// Returns the length of the list at a top-level key, or 0 if there is no list.
    pub fn list_len(&self, key: &str) -> usize {
        self.value.get(key).and_then(Value::as_array).map_or(0, Vec::len)
    }

    /// Returns the section at a dotted path, if it is there and has no problems.
    ///
    /// This lets a caller check the meaning of one section whatever is wrong with the others.
    pub fn valid_section<T: DeserializeOwned>(&self, dotted_path: &str) -> Option<T> {
        let path = from_dotted(dotted_path);
        if self.problems.iter().any(|problem| problem.path.starts_with(&path)) {
            return None;
        }
        T::deserialize(self.value.pointer(&to_pointer(&path))?).ok()
    }

    /// Does the same as [`Self::valid_section`], but returns the default for a missing section.
    pub fn valid_section_or_default<T: DeserializeOwned + Default>(&self, key: &str) -> Option<T> {
        if self.has_key(key) { self.valid_section(key) } else { Some(T::default()) }
    }

    /// Validates the document against the schema of `T` and then with `check_meaning`, and deserializes it.
    ///
    /// The error reports all problems at once.
    pub fn validate<T: DeserializeOwned + JsonSchema>(
        &mut self,
        check_meaning: impl FnOnce(&Self) -> Vec<Problem>,
    ) -> Result<T> {
        self.validate_unreported(check_meaning).map_err(|problems| self.report(&problems))
    }

    /// Does the same as [`Self::validate`], but leaves the problems for the caller to report.
    pub fn validate_unreported<T: DeserializeOwned + JsonSchema>(
        &mut self,
        check_meaning: impl FnOnce(&Self) -> Vec<Problem>,
    ) -> Result<T, Vec<Problem>> {
        let mut schema_problems = self.check_schema(&SchemaValidator::for_type::<T>());
        // One problem more than is shown tells the report that some are left out.
        schema_problems.truncate(MAX_PROBLEMS + 1);
        // A value whose variable is missing has nothing else worth saying about it.
        schema_problems.retain(|new| !self.problems.iter().any(|known| known.path == new.path));
        self.problems.extend(schema_problems);
        if self.problems.len() <= MAX_PROBLEMS {
            let meaning_problems = check_meaning(self);
            self.problems.extend(meaning_problems);
        }
        if !self.problems.is_empty() {
            return Err(std::mem::take(&mut self.problems));
        }
        T::deserialize(&self.value).map_err(|error| vec![Problem::new("", error.to_string(), "use a smaller value")])
    }

    /// Normalizes the document's values, and returns the ways in which they depart from the schema.
    fn check_schema(&mut self, validator: &SchemaValidator) -> Vec<Problem> {
        let with_empty_keys = self.value.clone();
        normalize::drop_empty_keys(&mut self.value);
        let mut problems = Vec::new();
        if with_empty_keys != self.value {
            // An unknown key is an error even when it is empty.
            problems = validator.unknown_keys(&with_empty_keys);
            problems.retain(|problem| with_empty_keys.pointer(&to_pointer(&problem.path)) == Some(&Value::Null));
        }
        normalize::restore_command_texts(&mut self.value, &self.original_texts);
        validator.coerce_scalars(&mut self.value, &self.original_texts);
        problems.extend(validator.problems(&self.value));
        normalize::convert_whole_floats(&mut self.value);
        problems
    }

    /// Returns one error that shows each problem at its place in this document.
    pub fn report(&self, problems: &[Problem]) -> Error {
        self.source.report(problems)
    }
}

// The changes that flags and their defaults make. They come after those of `--set`.
impl Document {
    /// Returns the value at a dotted path, which has not been validated. A null counts as no value.
    pub fn value_at(&self, dotted_path: &str) -> Option<&Value> {
        self.value.pointer(&to_pointer(&from_dotted(dotted_path))).filter(|value| !value.is_null())
    }

    /// Returns whether `--set` named this path or one under it, or gave a mapping that has it.
    pub fn is_from_override(&self, dotted_path: &str) -> bool {
        let path = from_dotted(dotted_path);
        let has_value = self.value_at(dotted_path).is_some();
        let mut overridden_paths = self.source.overridden_paths.iter();
        overridden_paths.any(|overridden| overridden.starts_with(&path) || has_value && path.starts_with(overridden))
    }

    /// Sets a value for `flag`, at which its problems are then reported. The value is never read as YAML.
    pub fn set_from_flag(&mut self, flag: &'static str, dotted_path: &str, value: Value) {
        self.remove(dotted_path);
        let path = from_dotted(dotted_path);
        overrides::set_in_mappings(&mut self.value, &path, value);
        self.source.flag_paths.push(FlagPath { flag, path });
    }

    /// Sets a value, unless it has one or `--set` has removed it.
    pub fn set_default(&mut self, dotted_path: &str, value: Value) {
        if self.value_at(dotted_path).is_none() && !self.is_from_override(dotted_path) {
            overrides::set_in_mappings(&mut self.value, &from_dotted(dotted_path), value);
        }
    }

    /// Removes a key of a mapping, and forgets the problems and the texts of its value.
    pub fn remove(&mut self, dotted_path: &str) {
        let path = from_dotted(dotted_path);
        overrides::remove_key(&mut self.value, &path);
        self.problems.retain(|problem| !problem.path.starts_with(&path));
        self.original_texts.retain(|original| !original.path.starts_with(&path));
    }
}
