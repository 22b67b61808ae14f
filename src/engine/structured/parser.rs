//! Divides the streamed text of a structured reply into its reasoning, its answer and its tool calls.

use std::sync::Arc;

use super::{
    call_syntax::ArgumentSyntax,
    json_arguments::{ArgumentsProgress, JsonArguments},
    markers::{REASONING_END, REASONING_START, length_before_partial, remove_leading_space, take_front},
    plan::{Answer, CallPlan, Reasoning, ReplyPlan},
    xml_arguments::XmlArguments,
};
use crate::{random::RandomStream, request::ToolCallPiece};

/// Mistral's templates take only ids of this many letters and digits.
pub(super) const CALL_ID_LENGTH: usize = 9;
const CALL_ID_CHARACTERS: &[u8] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";

/// What one or more tokens add to each part of a reply.
#[derive(Clone, Debug, Default)]
pub(crate) struct ReplyParts {
    pub reasoning: String,
    pub answer: String,
    /// There is one piece for each call. Only a call's first piece has its id and its name.
    pub calls: Vec<ToolCallPiece>,
    /// Whether the reply so far has calls, and the arguments of all are complete.
    pub has_whole_calls: bool,
}

impl ReplyParts {
    pub fn append(&mut self, later: Self) {
        self.reasoning += &later.reasoning;
        self.answer += &later.answer;
        for piece in later.calls {
            self.add_call_piece(piece);
        }
        self.has_whole_calls = later.has_whole_calls;
    }

    fn add_call_piece(&mut self, piece: ToolCallPiece) {
        match self.calls.last_mut() {
            Some(last) if last.index == piece.index => last.arguments += &piece.arguments,
            _ => self.calls.push(piece),
        }
    }
}

/// Where in the reply the pending text begins.
enum Position {
    /// A block of reasoning may open here.
    Start,
    Reasoning,
    /// White space is left out here.
    BeforeAnswer,
    /// This is text that calls may follow.
    Text,
    /// A call may begin here.
    BeforeCall,
    JsonArguments(JsonArguments),
    XmlArguments {
        tool_index: usize,
        reader: XmlArguments,
    },
    AfterArguments,
    /// All that remains is the answer.
    Rest,
}

pub(super) struct ReplyParser {
    plan: Arc<ReplyPlan>,
    position: Position,
    /// The text whose part is not known yet.
    pending: String,
    call_count: u64,
    call_ids: RandomStream,
}

impl ReplyParser {
    pub fn new(plan: Arc<ReplyPlan>, call_ids: RandomStream) -> Self {
        let position = match plan.reasoning {
            Reasoning::Absent => Position::BeforeAnswer,
            Reasoning::Optional => Position::Start,
            Reasoning::Open => Position::Reasoning,
        };
        Self { plan, position, pending: String::new(), call_count: 0, call_ids }
    }

    pub fn push(&mut self, text: &str) -> ReplyParts {
        self.pending += text;
        let plan = self.plan.clone();
        let mut parts = ReplyParts::default();
        while let Some(next) = self.advance(&plan, &mut parts) {
            self.position = next;
        }
        let is_in_arguments = matches!(self.position, Position::JsonArguments(_) | Position::XmlArguments { .. });
        parts.has_whole_calls = self.call_count > 0 && !is_in_arguments;
        parts
    }

    /// Adds the text that was held back to the reply's last `parts`. The markup of an unfinished call is left out.
    pub fn finish(&mut self, parts: &mut ReplyParts) {
        match self.position {
            Position::Reasoning => parts.reasoning += &self.pending,
            _ if self.call_count == 0 => parts.answer += &self.pending,
            _ => {}
        }
    }

    /// Takes what it can from the pending text. Returns the next position, or `None` if it needs more text.
    fn advance(&mut self, plan: &ReplyPlan, parts: &mut ReplyParts) -> Option<Position> {
        let calls = plan.calls.as_ref();
        match &mut self.position {
            Position::Start => match self.pending.strip_prefix(REASONING_START) {
                Some(rest) => {
                    self.pending = rest.into();
                    Some(Position::Reasoning)
                }
                None => (!REASONING_START.starts_with(&self.pending)).then_some(Position::BeforeAnswer),
            },
            Position::Reasoning => {
                self.move_text_before(REASONING_END, &mut parts.reasoning)?;
                self.pending.drain(..REASONING_END.len());
                Some(Position::BeforeAnswer)
            }
            Position::BeforeAnswer => {
                remove_leading_space(&mut self.pending);
                let next = match calls {
                    None => Position::Rest,
                    Some(calls) if calls.syntax.marker.is_some() && matches!(plan.answer, Answer::Text) => {
                        Position::Text
                    }
                    Some(_) => Position::BeforeCall,
                };
                (!self.pending.is_empty()).then_some(next)
            }
            Position::Text => {
                self.move_text_before(calls?.syntax.marker?, &mut parts.answer)?;
                Some(Position::BeforeCall)
            }
            Position::BeforeCall => self.read_name(calls?, parts),
            Position::JsonArguments(reader) => {
                let mut arguments = String::new();
                let progress = reader.read(&mut self.pending, &mut arguments);
                self.add_arguments(arguments, progress, parts)
            }
            Position::XmlArguments { tool_index, reader } => {
                let mut arguments = String::new();
                let progress = reader.read(&calls?.tools[*tool_index], &mut self.pending, &mut arguments);
                self.add_arguments(arguments, progress, parts)
            }
            Position::AfterArguments => {
                remove_leading_space(&mut self.pending);
                if self.pending.is_empty() {
                    return None;
                }
                self.pending = self.pending.strip_prefix(calls?.syntax.after_arguments)?.into();
                Some(Position::BeforeCall)
            }
            Position::Rest => {
                parts.answer += &std::mem::take(&mut self.pending);
                None
            }
        }
    }

    /// Moves the pending text that is known to come before `marker` to `part`. Returns `None` until the marker is whole.
    fn move_text_before(&mut self, marker: &str, part: &mut String) -> Option<()> {
        let found = self.pending.find(marker);
        let length = found.unwrap_or_else(|| length_before_partial(&self.pending, marker));
        *part += &take_front(&mut self.pending, length);
        found.map(drop)
    }

    /// Reads a call up to its arguments. If the text is no call, the calls have ended.
    fn read_name(&mut self, calls: &CallPlan, parts: &mut ReplyParts) -> Option<Position> {
        let syntax = calls.syntax;
        let marker = syntax.marker.unwrap_or_default();
        let openings: Vec<String> = match self.call_count {
            0 => syntax.openings.iter().map(|opening| format!("{marker}{opening}")).collect(),
            _ => calls.separator.into_iter().map(String::from).collect(),
        };
        let mut may_be_call = self.pending.is_empty();
        for opening in openings {
            for (tool_index, tool) in calls.tools.iter().enumerate() {
                let head = format!("{opening}{}{}", tool.name, syntax.after_name);
                may_be_call |= head.starts_with(&self.pending);
                if let Some(rest) = self.pending.strip_prefix(&head) {
                    self.pending = rest.into();
                    self.start_call(&tool.name, parts);
                    return Some(match syntax.arguments {
                        ArgumentSyntax::JsonObject => Position::JsonArguments(JsonArguments::default()),
                        ArgumentSyntax::ParameterTags => {
                            Position::XmlArguments { tool_index, reader: XmlArguments::default() }
                        }
                    });
                }
            }
        }
        if may_be_call {
            return None;
        }
        if self.call_count > 0
            && let Some(rest) = self.pending.strip_prefix(syntax.end)
        {
            self.pending = rest.into();
        }
        Some(Position::Rest)
    }

    fn start_call(&mut self, name: &str, parts: &mut ReplyParts) {
        let id = draw_call_id(&mut self.call_ids);
        let index = Some(self.call_count);
        parts.add_call_piece(ToolCallPiece { index, id, name: name.into(), arguments: String::new() });
        self.call_count += 1;
    }

    fn add_arguments(
        &self,
        arguments: String,
        progress: ArgumentsProgress,
        parts: &mut ReplyParts,
    ) -> Option<Position> {
        if !arguments.is_empty() {
            let index = Some(self.call_count - 1);
            parts.add_call_piece(ToolCallPiece { index, arguments, ..ToolCallPiece::default() });
        }
        (progress == ArgumentsProgress::Complete).then_some(Position::AfterArguments)
    }
}

pub(super) fn draw_call_id(random: &mut RandomStream) -> String {
    (0..CALL_ID_LENGTH).map(|_| char::from(*random.choose(CALL_ID_CHARACTERS))).collect()
}
