//! Collects a reply whose text is checked or saved, and works out its checks.
//!
//! The measuring path only copies text. Parsing and comparing happen on the recorder's thread.

use std::sync::Arc;

use super::reply::Reply;
use crate::{
    record::Outcome,
    request::{CheckOutcome, CheckResults, Event, ExpectedAnswer, FinishKind, JsonRules, ReplyDetail, ReplyText},
};

/// What the reply to one entry is held to. A reply that is only saved is held to nothing.
#[derive(Debug, Default)]
pub(crate) struct ReplyRules {
    pub expected_answer: Option<ExpectedAnswer>,
    pub json: Option<JsonRules>,
}

/// The reply to one request, as far as it has arrived.
pub(crate) struct Inspection {
    rules: Arc<ReplyRules>,
    reply: Reply,
    /// The reasoning that the server sent apart from the answer.
    reasoning: String,
    mixed_chunk: Option<MixedChunk>,
    has_ended_naturally: bool,
}

/// A chunk that has reasoning or tool calls beside its answer, such as a reply that was not streamed.
struct MixedChunk {
    text: String,
    /// Its answer, followed by the text of its tool calls.
    other_text: String,
}

/// A reply that has ended, and how it did.
pub(crate) struct InspectedReply {
    pub text: ReplyText,
    pub checks: CheckResults,
}

impl Inspection {
    pub(super) fn new(rules: Arc<ReplyRules>) -> Self {
        Self { rules, reply: Reply::default(), reasoning: String::new(), mixed_chunk: None, has_ended_naturally: false }
    }

    pub(super) fn add(&mut self, event: &Event) {
        match event {
            Event::Detail(detail) => self.add_detail(detail),
            _ => self.take_reasoning_of_mixed_chunk(),
        }
        match event {
            Event::Reasoning(text) => self.reasoning += text,
            // A reply with an unknown reason succeeds only if it reached its limit.
            Event::Finished(finish) => self.has_ended_naturally = finish.kind == FinishKind::Natural,
            _ => self.reply.add(event),
        }
    }

    fn add_detail(&mut self, detail: &ReplyDetail) {
        match (detail, &mut self.mixed_chunk) {
            (ReplyDetail::AnswerOnly(answer), mixed_chunk) => {
                *mixed_chunk = Some(MixedChunk { text: self.reply.latest_chunk().into(), other_text: answer.clone() });
            }
            (ReplyDetail::ToolCall(piece), Some(chunk)) => chunk.other_text.extend([&*piece.name, &*piece.arguments]),
            (ReplyDetail::ToolCall(_), None) => {}
        }
    }

    /// Reasoning comes first in a chunk. If the parts are in another order, no text is taken for reasoning.
    fn take_reasoning_of_mixed_chunk(&mut self) {
        if let Some(chunk) = self.mixed_chunk.take() {
            self.reasoning += chunk.text.strip_suffix(&chunk.other_text).unwrap_or_default();
        }
    }

    /// Works out the checks of a request that ended with this `outcome`.
    pub fn finish(mut self, outcome: Outcome) -> InspectedReply {
        self.take_reasoning_of_mixed_chunk();
        let text = ReplyText {
            answer: self.reply.answer().into(),
            reasoning: self.reasoning + self.reply.inline_reasoning(),
            tool_calls: self.reply.into_tool_calls(),
            expected_answer: self.rules.expected_answer.clone(),
        };
        let judge = |passes: &dyn Fn() -> bool| match outcome {
            Outcome::Ok if !self.has_ended_naturally => CheckOutcome::CutOff,
            Outcome::Ok if passes() => CheckOutcome::Passed,
            Outcome::Ok => CheckOutcome::Wrong,
            _ => CheckOutcome::NoReply,
        };
        let has_answer = |expected: &ExpectedAnswer| {
            expected.compare.extract(&text.answer).is_some_and(|extracted| expected.matches(&extracted))
        };
        let checks = CheckResults {
            accuracy: text.expected_answer.as_ref().map(|expected| judge(&|| has_answer(expected))),
            valid_json: self.rules.json.as_ref().map(|rules| judge(&|| rules.accepts(&text.answer, &text.tool_calls))),
        };
        InspectedReply { text, checks }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::request::{AnswerComparison, Finish, ToolCallPiece};

    fn inspect(events: &[Event], finish_reason: &str, outcome: Outcome) -> InspectedReply {
        let expected_answer = ExpectedAnswer::from_text("18", AnswerComparison::LastNumber);
        let mut inspection = Inspection::new(Arc::new(ReplyRules { expected_answer, json: None }));
        events.iter().for_each(|event| inspection.add(event));
        inspection.add(&Event::Finished(Finish::from_common_reason(finish_reason)));
        inspection.finish(outcome)
    }

    fn text(text: &str) -> Event {
        Event::Text(text.into())
    }

    #[test]
    fn only_a_successful_reply_that_came_to_its_end_can_pass() {
        let accuracy = |reason, outcome| inspect(&[text("1"), text("8")], reason, outcome).checks.accuracy.unwrap();
        assert_eq!(accuracy("stop", Outcome::Ok), CheckOutcome::Passed);
        assert_eq!(accuracy("length", Outcome::Ok), CheckOutcome::CutOff);
        assert_eq!(accuracy("unheard_of", Outcome::Ok), CheckOutcome::CutOff);
        assert_eq!(accuracy("stop", Outcome::Failed), CheckOutcome::NoReply);
    }

    #[test]
    fn reasoning_is_kept_apart_and_is_never_the_answer() {
        let call = ToolCallPiece { name: "f".into(), arguments: "[18]".into(), ..ToolCallPiece::default() };
        let answer_only = ReplyDetail::AnswerOnly("No.".into());
        for events in [
            vec![Event::Reasoning("It is 18".into()), text("No.")],
            vec![text("<thi"), text("nk>It is 18</think>\n"), text("No.")],
            vec![text("It is 18</think>No.")],
            vec![Event::WholeReply("It is 18No.f[18]".into()), answer_only.into(), ReplyDetail::ToolCall(call).into()],
        ] {
            let inspected = inspect(&events, "stop", Outcome::Ok);
            assert_eq!(inspected.text.answer, "No.");
            assert_eq!(inspected.text.reasoning, "It is 18");
            assert_eq!(inspected.checks.accuracy, Some(CheckOutcome::Wrong));
        }
        assert_eq!(inspect(&[text("<think>18")], "stop", Outcome::Ok).checks.accuracy, Some(CheckOutcome::Wrong));
    }
}
