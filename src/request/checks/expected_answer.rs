//! The answer that a reply must give, and the rules by which the two are compared.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::last_number::{is_last_number_ambiguous, last_number};

/// How a reply is compared with its expected answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AnswerComparison {
    /// The last number of each must be the same.
    LastNumber,
    /// The whole texts must be the same, except for case, white space and a final full stop.
    Text,
}

impl AnswerComparison {
    /// Returns whether a dataset's text could mean another answer than the one that this rule finds in it.
    pub fn is_ambiguous(self, text: &str) -> bool {
        self == Self::LastNumber && is_last_number_ambiguous(text)
    }

    /// Returns the final answer of a text, in a form that is equal for equal answers.
    pub fn extract(self, text: &str) -> Option<String> {
        match self {
            Self::LastNumber => last_number(text),
            Self::Text => {
                let text = text.trim();
                let words: Vec<&str> = text.strip_suffix('.').unwrap_or(text).split_whitespace().collect();
                (!words.is_empty()).then(|| words.join(" ").to_lowercase())
            }
        }
    }
}

/// The answer that the `accuracy` check expects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ExpectedAnswer {
    /// The final answer, such as `18`.
    pub value: String,
    /// How a reply is compared with it.
    pub compare: AnswerComparison,
}

impl ExpectedAnswer {
    /// Returns the answer that a dataset's text gives, or `None` if the rule finds none in it.
    pub fn from_text(text: &str, compare: AnswerComparison) -> Option<Self> {
        let extracted = compare.extract(text)?;
        let value = match compare {
            AnswerComparison::LastNumber => extracted,
            AnswerComparison::Text => text.trim().into(),
        };
        Some(Self { value, compare })
    }

    /// Returns whether an answer that `compare` extracted from a reply is this one.
    pub fn matches(&self, extracted: &str) -> bool {
        self.compare.extract(&self.value).is_some_and(|expected| expected == extracted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_right(expected: &str, compare: AnswerComparison, reply: &str) -> bool {
        let expected = ExpectedAnswer::from_text(expected, compare).unwrap();
        compare.extract(reply).is_some_and(|extracted| expected.matches(&extracted))
    }

    #[test]
    fn texts_are_compared_whole_but_without_case_white_space_or_a_final_full_stop() {
        assert!(is_right("New York", AnswerComparison::Text, " new\n york. "));
        assert!(is_right("and so on...", AnswerComparison::Text, "And so on..."));
        assert!(!is_right("New York", AnswerComparison::Text, "It is not New York"));
        assert!(!is_right("B", AnswerComparison::Text, ""));
        assert_eq!(ExpectedAnswer::from_text(" . ", AnswerComparison::Text), None);
    }

    #[test]
    fn a_worked_solution_gives_its_last_number() {
        let solution = "She makes 9 * 2 = $<<9*2=18>>18 a day.\n#### 2,125";
        assert!(is_right(solution, AnswerComparison::LastNumber, "So it is $2125.00."));
        assert!(!is_right(solution, AnswerComparison::LastNumber, "2125, or else 18"));
    }
}
