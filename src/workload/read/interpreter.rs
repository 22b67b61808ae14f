//! Turns the objects of a file into rows: applies the filter, reads the request and the timestamp, and notes what is left.

use super::{
    body::PROMPT_FIELDS,
    dates,
    fields::{JsonObject, RowFields, as_number, is_same_name},
    options::ReadOptions,
    request,
    row::{Row, RowPosition},
    row_error::RowError,
    sessions::{SessionRefusals, turn_fields, turn_lists},
    timestamps::{TimestampConverter, UnitHint},
};
use crate::{
    spec::{DatasetFormat, TimeUnit},
    text::excerpt,
    workload::frozen_line::AssistantResponses,
};

/// Timestamps must be nearer to 0 than this, which is about 30,000 years.
pub(super) const MAX_TIMESTAMP_MS: f64 = 1e15;

/// Which program wrote a row.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RowOrigin {
    /// The row is an entry as `inferlab freeze` writes it.
    Frozen,
    Other,
}

/// Turns the objects of one file into rows, and holds what their reading depends on from earlier rows.
pub(super) struct RowInterpreter {
    pub options: ReadOptions,
    /// The number of rows that the filter has left out.
    pub filtered_rows: u64,
    pub timestamps: TimestampConverter,
    /// Whether a row was refused as those of a log are when its columns are not named.
    pub may_be_log: bool,
    session_refusals: SessionRefusals,
}

impl RowInterpreter {
    pub fn new(options: &ReadOptions) -> Self {
        Self {
            options: options.clone(),
            filtered_rows: 0,
            may_be_log: false,
            timestamps: TimestampConverter::new(options.timestamp_unit),
            session_refusals: SessionRefusals::default(),
        }
    }

    /// Returns the row for an object, or `None` if the filter leaves it out.
    pub fn interpret(
        &mut self,
        mut object: JsonObject,
        position: RowPosition,
        origin: RowOrigin,
    ) -> Result<Option<Row>, RowError> {
        if !self.options.filter.matches(&object) {
            self.filtered_rows += 1;
            return Ok(None);
        }
        let later_objects =
            if self.options.reads_all_turns { turn_lists::split_off_later_turns(&mut object) } else { Vec::new() };
        let null_prompt_format = null_prompt_format(&object);
        let answers = self.options.answers.clone();
        let answer = answers.find(&object);
        let mut fields = RowFields::new(object);
        let unit_hint = unit_hint(&fields, origin);

        let read = request::read(&mut fields, position, null_prompt_format);
        let mut row = read.inspect_err(|error| self.may_be_log = error.may_be_log)?;
        self.read_timestamp(&mut fields, unit_hint, &mut row)?;
        row.is_frozen = origin == RowOrigin::Frozen;
        // Other files may have fields of these names that mean something else.
        if row.is_frozen {
            row.class = fields.take_text("class")?;
            row.model = fields.take_text("target_model")?;
        }
        if self.options.plays_sessions || !later_objects.is_empty() {
            turn_fields::take(&mut fields, &mut row)?;
        } else {
            self.session_refusals.check(&mut row, &mut fields)?;
        }
        self.note_unused(fields, &mut row);
        if let Some(answer) = answer {
            answer.add_to(&mut row);
        }

        if !later_objects.is_empty() {
            join_history(&mut row);
            let later_turns = later_objects.into_iter().map(|object| self.interpret_later_turn(object, position));
            row.later_turns = Some(later_turns.collect::<Result<_, _>>()?);
        }
        Ok(Some(row))
    }

    /// Reads one of a row's list of turns, which joins the history.
    fn interpret_later_turn(&self, object: JsonObject, position: RowPosition) -> Result<Row, RowError> {
        let mut fields = RowFields::new(object);
        let mut row = request::read(&mut fields, position, None)?;
        turn_fields::take(&mut fields, &mut row)?;
        self.note_unused(fields, &mut row);
        join_history(&mut row);
        Ok(row)
    }

    fn note_unused(&self, fields: RowFields, row: &mut Row) {
        row.ignored_fields = fields.into_names().filter(|name| !self.options.filter.uses(name)).collect();
    }

    fn read_timestamp(&mut self, fields: &mut RowFields, unit_hint: UnitHint, row: &mut Row) -> Result<(), RowError> {
        let Some(value) = fields.take("timestamp") else { return Ok(()) };
        // Outside traces and frozen files, a timestamp may be only a note of when the conversation took place.
        let is_required =
            self.options.uses_timestamps || matches!(row.format, DatasetFormat::Frozen | DatasetFormat::Mooncake);

        let timestamp = match as_number(&value) {
            Some(time) if is_required || self.options.timestamp_unit.is_some() => {
                Some(self.timestamps.convert_to_ms(time, unit_hint))
            }
            Some(unconverted) => Some(unconverted),
            None if is_required => value.as_str().and_then(dates::parse_iso_as_ms),
            None => None,
        };
        row.timestamp = timestamp.filter(|milliseconds| milliseconds.abs() < MAX_TIMESTAMP_MS);
        row.is_time_unit_assumed = self.timestamps.is_unit_assumed;

        if row.timestamp.is_none() {
            if is_required {
                return Err(RowError::new(
                    format!("`timestamp` is {}", excerpt(&value.to_string(), 40)),
                    "write a number, in the unit of `source.timestamp_unit`, or a date such as 2023-11-16T18:17:03.979Z",
                ));
            }
            // The field goes back, to be reported as ignored.
            fields.push("timestamp", value);
        }
        Ok(())
    }
}

/// Makes one of a row's list of turns follow the turn before it, with the history of both.
fn join_history(row: &mut Row) {
    let turn = row.turn.get_or_insert_default();
    turn.responses = Some(AssistantResponses::Live);
    turn.waits_for = None;
}

/// Returns the format that an object's prompt field stands for, if that field is null.
fn null_prompt_format(object: &JsonObject) -> Option<DatasetFormat> {
    let is_null = |name: &str| object.iter().any(|(key, value)| value.is_null() && is_same_name(key, name));
    PROMPT_FIELDS.iter().find(|(name, _)| is_null(name)).map(|&(_, format)| format)
}

fn unit_hint(fields: &RowFields, origin: RowOrigin) -> UnitHint {
    // Bailian's traces have Mooncake's fields and a `parent_chat_id`, but count in seconds.
    if fields.has("parent_chat_id") {
        return UnitHint::Usually(TimeUnit::Seconds);
    }
    match origin {
        RowOrigin::Frozen => UnitHint::Frozen,
        RowOrigin::Other => UnitHint::Unknown,
    }
}
