//! Holds a reply to a JSON Schema or to the calls of tools, with llguidance, and divides it into its parts.
//!
//! A request's fields become a `ReplyPlan`. The plan is written as a grammar, which the `StructuredMatcher` follows.
//! The `ReplyParser` reads the same plan, and so only ever sees text that has the expected form.

mod call_syntax;
mod compiler;
mod fields;
mod json_arguments;
mod lark;
mod markers;
mod matcher;
mod parser;
mod plan;
mod reply_grammar;
mod sampling;
mod schema;
mod template_probe;
#[cfg(test)]
mod tests;
mod time_limit;
mod vocabulary;
mod xml_arguments;
mod xml_grammar;

pub(crate) use self::{
    compiler::check_json_schema,
    fields::{PromptForm, STRUCTURE_FIELDS},
    parser::ReplyParts,
};
pub(super) use self::{
    compiler::{ReplyContext, Structure, StructureCompiler},
    matcher::StructuredMatcher,
    sampling::Draw,
};
