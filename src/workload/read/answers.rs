//! Reads the answer that the `accuracy` check expects of a row.

use super::{
    cells,
    fields::{JsonObject, as_text},
    row::{Row, RowBody},
    row_error::RowError,
};
use crate::{
    request::{AnswerComparison, Check, ExpectedAnswer},
    spec::{AnswerColumn, Settings},
    text::excerpt,
};

/// The field in which a frozen population has an entry's answer.
const FROZEN_FIELD: &str = "expected_answer";
/// GSM8K ends the worked solution in this column with the marker and the final number.
const SOLUTION_COLUMN: &str = "answer";
const SOLUTION_MARKER: &str = "####";

/// Says where the rows of a file have their answers.
#[derive(Clone, Default)]
pub(in crate::workload) enum AnswerReader {
    /// The check is off. A frozen population still keeps its answers, and so its digest.
    #[default]
    FrozenOnly,
    /// No column is named, so only the forms of a frozen population and of GSM8K are read.
    KnownForms,
    Column(AnswerColumn),
}

/// What a row's object has in the place of its answer.
pub(super) struct FoundAnswer<'a> {
    column: &'a str,
    answer: Result<ExpectedAnswer, RowError>,
}

impl AnswerReader {
    pub fn new(spec: &Settings, column: Option<&AnswerColumn>) -> Self {
        match column {
            _ if !spec.has_check(Check::Accuracy) => Self::FrozenOnly,
            Some(column) => Self::Column(column.clone()),
            None => Self::KnownForms,
        }
    }

    pub(super) fn find(&self, object: &JsonObject) -> Option<FoundAnswer<'_>> {
        match self {
            Self::FrozenOnly => find_frozen(object).filter(|_| object.contains_key("output_length")),
            Self::KnownForms => find_frozen(object).or_else(|| find_solution(object)),
            Self::Column(column) => find_in_column(object, column),
        }
    }
}

impl FoundAnswer<'_> {
    /// Gives the row its answer. A row that has only a length gets none, as its prompt is made up.
    pub fn add_to(self, row: &mut Row) {
        if matches!(row.body, RowBody::Length { .. }) {
            return;
        }
        match self.answer {
            Ok(answer) => row.expected_answer = Some(Box::new(answer)),
            Err(error) => row.error_if_selected = Some(Box::new(error)),
        }
        let unused = row.ignored_fields.iter().filter(|name| !cells::refers_to(self.column, name));
        row.ignored_fields = unused.cloned().collect();
    }
}

fn find_frozen(object: &JsonObject) -> Option<FoundAnswer<'static>> {
    let answer = serde_json::from_value(object.get(FROZEN_FIELD)?.clone()).ok()?;
    Some(FoundAnswer { column: FROZEN_FIELD, answer: Ok(answer) })
}

fn find_solution(object: &JsonObject) -> Option<FoundAnswer<'static>> {
    let solution = cells::find(object, SOLUTION_COLUMN)?;
    let (_, final_answer) = solution.as_str()?.rsplit_once(SOLUTION_MARKER)?;
    // The marker also starts a heading in Markdown.
    if final_answer.contains(char::is_alphabetic) || AnswerComparison::LastNumber.is_ambiguous(final_answer) {
        return None;
    }
    let answer = ExpectedAnswer::from_text(final_answer, AnswerComparison::LastNumber)?;
    Some(FoundAnswer { column: SOLUTION_COLUMN, answer: Ok(answer) })
}

fn find_in_column<'a>(object: &JsonObject, named: &'a AnswerColumn) -> Option<FoundAnswer<'a>> {
    let column = &named.column;
    let value = cells::find(object, column).filter(|value| !value.is_null())?;
    let answer = match as_text(&value) {
        Some(text) if text.trim().is_empty() => return None,
        Some(text) if named.compare.is_ambiguous(&text) => {
            let cause = format!("`{column}` is {}, whose last number is unclear", excerpt(&value.to_string(), 60));
            Err(RowError::new(cause, "write it with a decimal point and a leading sign, such as `-12000.25`"))
        }
        Some(text) => ExpectedAnswer::from_text(&text, named.compare).ok_or_else(|| {
            let cause = format!("`{column}` is {}, which has nothing to compare with", excerpt(&value.to_string(), 60));
            RowError::new(cause, "correct the row, or use `compare: text` for answers that are not numbers")
        }),
        None => Err(RowError::new(format!("`{column}` is a list or an object"), "name a path to one answer within it")),
    };
    Some(FoundAnswer { column, answer })
}
