//! Turns the objects of a file into rows: applies the filter, reads the request and the timestamp, and notes what is left.

use super::{
    body::PROMPT_FIELDS,
    dates,
    fields::{JsonObject, RowFields, as_number, is_same_name},
    options::ReadOptions,
    request,
    row::{Row, RowPosition},
    row_error::RowError,
    sessions::SessionTracker,
    timestamps::{TimestampConverter, UnitHint},
};
use crate::{
    spec::{DatasetFormat, TimeUnit},
    text::excerpt,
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
    sessions: SessionTracker,
}

impl RowInterpreter {
    pub fn new(options: &ReadOptions) -> Self {
        Self {
            options: options.clone(),
            filtered_rows: 0,
            timestamps: TimestampConverter::new(options.timestamp_unit),
            sessions: SessionTracker::default(),
        }
    }

    /// Returns the row for an object, or `None` if the filter leaves it out.
    pub fn interpret(
        &mut self,
        object: JsonObject,
        position: RowPosition,
        origin: RowOrigin,
    ) -> Result<Option<Row>, RowError> {
        if !self.options.filter.matches(&object) {
            self.filtered_rows += 1;
            return Ok(None);
        }
        let null_prompt_format = null_prompt_format(&object);
        let mut fields = RowFields::new(object);
        let unit_hint = unit_hint(&fields, origin);

        let mut row = request::read(&mut fields, position, null_prompt_format)?;
        self.read_timestamp(&mut fields, unit_hint, &mut row)?;
        // The `session_id` of a frozen entry is only its name.
        if origin != RowOrigin::Frozen {
            self.sessions.check_and_add(&row)?;
        }

        // Other files may have a field of this name that means something else.
        if origin == RowOrigin::Frozen {
            row.model = fields.take_text("target_model")?;
        }

        row.ignored_fields = fields.into_names().filter(|name| !self.options.filter.uses(name)).collect();
        Ok(Some(row))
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
