//! Reads the request that a row of a log describes.

use serde_json::Value;

use super::values::Cell;
use crate::{
    request::Prompt,
    spec::{Columns, DatasetFormat},
    workload::read::{
        fields::{JsonObject, RowFields},
        file_object::FileObject,
        messages,
        request::take_request_fields,
        row::{Row, RowBody},
        row_error::RowError,
    },
};

/// Reads a row without its time. A request that failed gets an output length of 0, and the rest of it is not read.
pub(super) fn read(object: &FileObject, columns: &Columns) -> Result<Row, RowError> {
    let mut row = Row::new(object.position, DatasetFormat::Log, RowBody::Length { tokens: 0, block_ids: Vec::new() });
    if columns.output_tokens.is_some() {
        let count = Cell::find_filled(object, &columns.output_tokens).map(|cell| cell.to_token_count()).transpose()?;
        row.output_length = Some(count.unwrap_or(0));
    }
    if row.output_length == Some(0) {
        return Ok(row);
    }

    if let Some(cell) = Cell::find_filled(object, &columns.body) {
        read_body(cell, &mut row)?;
    } else if let Some(cell) = Cell::find_filled(object, &columns.messages) {
        row.body = read_messages(cell)?;
    } else if let Some(cell) = Cell::find(object, &columns.prompt) {
        row.body = RowBody::Prompt(Prompt::Text(cell.to_text()?));
    }
    let has_text = matches!(&row.body, RowBody::Prompt(prompt) if !prompt.is_empty());
    if !has_text {
        let count = Cell::find_filled(object, &columns.input_tokens).map(|cell| cell.to_token_count()).transpose()?;
        row.body = RowBody::Length { tokens: count.unwrap_or(0), block_ids: Vec::new() };
        row.extra = None;
        // A row without any input is passed over, and so is no turn of a session.
        if count.unwrap_or(0) == 0 {
            return Ok(row);
        }
    }

    let name_in = |column| Cell::find_filled(object, column).map(|cell| cell.to_name()).transpose();
    row.name = name_in(&columns.session)?;
    row.model = name_in(&columns.model)?;
    row.class = name_in(&columns.class)?;
    // A session asks for one model, and two models share no cache.
    if let (Some(session), Some(model)) = (&mut row.name, &row.model) {
        *session = format!("{session}/{model}");
    }
    Ok(row)
}

fn read_messages(cell: Cell) -> Result<RowBody, RowError> {
    let name = cell.name;
    let Value::Array(items) = cell.into_structure() else {
        let fix = "name a column that holds a JSON list, or use `columns.prompt` for plain text";
        return Err(RowError::new(format!("`{name}` is not a list of messages"), fix));
    };
    Ok(RowBody::Prompt(Prompt::Chat(messages::from_openai(items)?)))
}

/// Takes the prompt, the tools and the generation settings from a request's body, and notes its other fields.
fn read_body(cell: Cell, row: &mut Row) -> Result<(), RowError> {
    let name = cell.name;
    let Value::Object(body) = cell.into_structure() else {
        let fix = "name the column that holds the request's whole body";
        return Err(RowError::new(format!("`{name}` is not a JSON object"), fix));
    };
    let mut fields = RowFields::new(body);
    if let Some(items) = fields.take_list("messages")? {
        row.body = RowBody::Prompt(Prompt::Chat(messages::from_openai(items)?));
    } else if let Some(text) = fields.take_text("prompt")? {
        row.body = RowBody::Prompt(Prompt::Text(text));
    }

    let mut extra = JsonObject::new();
    take_request_fields(&mut fields, row, &mut extra);
    // An output is held to the length that the log recorded, unless it must be valid JSON. A limit was never meant to
    // be reached.
    row.is_logged_request = row.output_length.is_none() || extra.contains_key("response_format");
    if row.output_length.is_none() {
        row.output_length = fields.take_token_count(&["max_completion_tokens", "max_tokens"])?;
    }
    row.extra = (!extra.is_empty()).then(|| Box::new(extra));
    row.note_ignored_fields(fields.into_names().map(|field| format!("{name}.{field}")));
    Ok(())
}
