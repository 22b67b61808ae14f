//! The output checks: what a reply is held to, and how it did.

mod expected_answer;
mod json_rules;
mod last_number;
mod results;

pub(crate) use self::{
    expected_answer::{AnswerComparison, ExpectedAnswer},
    json_rules::{JsonRules, SchemaCache},
    results::{Check, CheckOutcome, CheckResults},
};
