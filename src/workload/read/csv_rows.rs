//! Makes rows of a CSV file's records: Azure and BurstGPT traces, and tables of prompts.

use std::{borrow::Cow, sync::Arc};

use csv::ByteRecord;
use serde_json::{Map, Value};

use super::{
    Body, Filter, Row, RowError, Visitor,
    csv::{Header, Records, trimmed, unclosed_quote},
    csv_numbers,
    dates::{self, Order, OrderFinder},
    fields::{Interpreter, OUTPUT_LENGTHS},
    length, plain, plain_letters,
    timestamps::FormatUnit,
};
use crate::{
    assets::DataFile,
    error::Result,
    spec::{DatasetFormat, TimeUnit},
};

const IMAGES_COLUMN: &str = "numimages";

pub(super) fn read(file: &DataFile, interpreter: &mut Interpreter, visit: &mut Visitor) -> Result<()> {
    let records = Records::open(file)?;
    match records.header.trace {
        Some((format, columns)) => read_trace(file, records, format, columns, interpreter, visit),
        None => read_prompts(file, records, interpreter, visit),
    }
}

fn check_width(header: &Header, cells: &[impl AsRef<str>], needed: usize) -> Result<(), RowError> {
    let named = header.width();
    if cells.len() >= needed && cells.iter().skip(named).all(|cell| cell.as_ref().trim().is_empty()) {
        return Ok(());
    }
    Err(RowError::new(
        format!("this row has {} cells, and the header has {named}", cells.len()),
        "give it one cell for each column, and quote any that holds the separator",
    ))
}

fn read_prompts(
    file: &DataFile,
    mut records: Records,
    interpreter: &mut Interpreter,
    visit: &mut Visitor,
) -> Result<()> {
    let mut record = ByteRecord::new();
    let mut number = 0;
    while let Some(line) = records.next(&mut record)? {
        let located = |fault: RowError| fault.at(file, line);
        let Some(object) = prompt_fields(&records.header, &record).map_err(located)? else { continue };
        interpreter.row(object, number, line, false).map_err(located)?.map(&mut *visit).transpose()?;
        number += 1;
    }
    Ok(())
}

/// A record as the fields of a row, unless it is blank, a second header or the end of a Markdown block.
fn prompt_fields(header: &Header, record: &ByteRecord) -> Result<Option<Map<String, Value>>, RowError> {
    let cells: Vec<&str> = (record.iter().map(std::str::from_utf8).collect::<Result<_, _>>())
        .map_err(|_| RowError::new("this is not UTF-8 text", "save the file as CSV in UTF-8"))?;
    let is_header = cells.iter().map(|cell| trimmed(cell)).eq(&header.written);
    if is_header || cells == ["```"] || cells.iter().all(|cell| cell.trim().is_empty()) {
        return Ok(None);
    }
    check_width(header, &cells, header.width())?;
    // A quote that the opening quote of a later row closed leaves that row's closing quote in the text.
    if cells.iter().any(|cell| cell.contains('\n') && cell.ends_with('"') && cell.matches('"').count() % 2 == 1) {
        return Err(unclosed_quote());
    }
    let mut object = Map::new();
    for (name, cell) in header.written.iter().zip(cells).filter(|(name, _)| !name.is_empty()) {
        let is_count = OUTPUT_LENGTHS.iter().any(|length| plain(length) == plain(name));
        let value = match is_count {
            _ if cell.trim().is_empty() => Value::Null,
            true => csv_numbers::count(trimmed(cell), header.delimiter)?.map_or(cell.into(), Value::from),
            false => cell.into(),
        };
        let key = if object.contains_key(name) { format!("{name} (a second column)") } else { name.clone() };
        object.insert(key, value);
    }
    Ok(Some(object))
}

/// Gives `each` the cells, the number and the line of every row of a trace that passes the filter.
fn each_trace_row(
    file: &DataFile,
    mut records: Records,
    [_, input, output]: [usize; 3],
    filter: &Filter,
    mut each: impl FnMut(&Header, &[&str], u64, u32) -> Result<()>,
) -> Result<()> {
    let mut record = ByteRecord::new();
    let mut number = 0;
    while let Some(line) = records.next(&mut record)? {
        let header = &records.header;
        // Only digits matter here, so a note in another encoding does no harm.
        let texts: Vec<Cow<str>> = record.iter().map(String::from_utf8_lossy).collect();
        let cells: Vec<&str> = texts.iter().map(|text| trimmed(text)).collect();
        let at = |column: usize| cells.get(column).copied().unwrap_or("");
        // A quote that a later one closes has swallowed the rows between them.
        let is_row = |text: &str| text.matches(char::from(header.delimiter)).count() >= 2;
        if record.as_slice().contains(&b'\n') && texts.iter().any(|cell| cell.lines().skip(1).any(is_row)) {
            return Err(unclosed_quote().at(file, line));
        }
        let is_header = plain_letters(at(input)).eq(header.names[input].chars());
        // A spreadsheet's `#N/A` starts a row too, but that row has counts.
        let is_note = at(0).starts_with(['#', '`']) && !at(output).starts_with(|first: char| first.is_ascii_digit());
        if is_header || is_note || cells.iter().all(|cell| cell.is_empty()) {
            continue;
        }
        let cell_of = |name: &String| header.names.iter().position(|known| known == name).map(at);
        if filter.iter().all(|(name, wanted)| cell_of(name) == Some(wanted)) {
            each(header, &cells, number, line)?;
        }
        number += 1;
    }
    Ok(())
}

fn read_trace(
    file: &DataFile,
    records: Records,
    format: DatasetFormat,
    columns: [usize; 3],
    interpreter: &mut Interpreter,
    visit: &mut Visitor,
) -> Result<()> {
    let [time, input, output] = columns;
    let Interpreter { options, clock, .. } = interpreter;
    let Header { written, names, .. } = &records.header;
    let images = names.iter().position(|name| name == IMAGES_COLUMN);
    let is_used = |at: usize| columns.contains(&at) || images == Some(at) || options.filter.contains_key(&names[at]);
    let unused = written.iter().enumerate().filter(|(at, name)| !is_used(*at) && !name.is_empty());
    let ignored: Arc<[String]> = unused.map(|(_, name)| name.clone()).collect();
    let images = images.map(|column| (column, written[column].clone()));
    let mut dates = DateColumn { file, columns, filter: &options.filter, order: None, first: None };

    each_trace_row(file, records, columns, &options.filter, |header, cells, number, line| {
        let located = |fault: RowError| fault.at(file, line);
        check_width(header, cells, time.max(input).max(output) + 1).map_err(located)?;
        let count = |name, column: usize| {
            let cell = cells.get(column).copied().unwrap_or("");
            length(name, &format_args!("`{cell}`"), csv_numbers::count(cell, header.delimiter)?)
        };
        let tokens = count("the input length", input).map_err(located)?;
        let mut row = Row::new(number, line, format, Body::Length { tokens, blocks: Vec::new() });
        row.output_length = Some(count("the output length", output).map_err(located)?);
        row.ignored = ignored.clone();
        if let Some((column, name)) = &images
            && cells.get(*column).is_some_and(|cell| !cell.is_empty())
            && count("the number of images", *column).map_err(located)? > 0
        {
            row.obstacle = Some(Box::new(RowError::images(name)));
        }
        let is_date = cells[time].contains(':') || (format == DatasetFormat::Azure && options.timestamp_unit.is_none());
        row.timestamp = Some(match is_date {
            true => dates.milliseconds(cells[time], line)?,
            false => {
                let number = csv_numbers::time(cells[time], header.delimiter).map_err(located)?;
                clock.milliseconds(number, FormatUnit::Usually(TimeUnit::Seconds))
            }
        });
        visit(row)
    })
}

/// A trace's column of dates.
struct DateColumn<'a> {
    file: &'a DataFile,
    columns: [usize; 3],
    filter: &'a Filter,
    /// It is found when the first date that needs it is met, by reading the whole column.
    order: Option<Order>,
    first: Option<i128>,
}

impl DateColumn<'_> {
    /// The time since the first row.
    fn milliseconds(&mut self, text: &str, line: u32) -> Result<f64> {
        let time = match dates::iso_nanoseconds(text) {
            Some(time) => time,
            None => {
                dates::nanoseconds(text, self.order()?).ok_or_else(|| dates::not_a_date(text).at(self.file, line))?
            }
        };
        Ok((time - *self.first.get_or_insert(time)) as f64 / 1e6)
    }

    fn order(&mut self) -> Result<Order> {
        if let Some(order) = self.order {
            return Ok(order);
        }
        let file = self.file;
        let mut finder = OrderFinder::new();
        each_trace_row(file, Records::open(file)?, self.columns, self.filter, |_, cells, _, line| {
            let text = cells.get(self.columns[0]).copied().unwrap_or("");
            finder.add(text, line).map_err(|fault| fault.at(file, line))
        })?;
        let order = finder.finish().map_err(|(line, fault)| fault.at(file, line))?;
        Ok(*self.order.insert(order))
    }
}
