//! The types that describe one request: its prompt, the events of its reply, and the ways in which it can end.

mod batch;
mod checks;
mod event;
mod failure;
mod finish;
mod prompt;
mod reply_detail;
mod reply_text;
mod response_format;
mod usage;

pub use self::finish::FinishReason;
pub(crate) use self::{
    batch::{Batch, BatchReply, BatchResults, BatchShape},
    checks::{AnswerComparison, Check, CheckOutcome, CheckResults, ExpectedAnswer, JsonRules, SchemaCache},
    event::{Destination, EngineRequestStats, Event},
    failure::{Failure, FailureKind},
    finish::{Finish, FinishKind},
    prompt::{Message, Prompt},
    reply_detail::{ReplyDetail, ToolCallPiece},
    reply_text::ReplyText,
    response_format::ResponseFormat,
    usage::Usage,
};
