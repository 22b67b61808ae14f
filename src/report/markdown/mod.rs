//! Renders `report.md` in GitHub Flavored Markdown, for a pull request's comment or a job's summary.
//!
//! `overview` is the short part that a reader sees first, and `details` is the full report, which is folded below it.
//! `document` joins the two within GitHub's limit on a comment.

mod caveats;
mod details;
mod document;
mod outcomes;
mod overview;
mod syntax;

pub(super) use self::document::render;
