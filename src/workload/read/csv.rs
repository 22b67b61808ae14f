//! Azure and BurstGPT traces, as they are published and as spreadsheets save them again.

use std::io::{BufRead, Read};

use super::{Body, Fault, Filter, Row, Visitor, dates, length, plain};
use crate::{
    assets::DataFile,
    error::{Error, Result},
    spec::Format,
    text::{excerpt, file::Limit},
};

/// The whole file is held, as a date may be read only in the light of all the others.
const FILE: Limit = Limit { bytes: 2 << 30, of: "a CSV file", fix: "use a part of it" };
const LONGEST_LINE: usize = 1 << 20;
/// How far down a header may be, below titles and notes.
const HEADER_LINES: usize = 50;
const LAYOUTS: [(Format, [&str; 3]); 2] = [
    (Format::Azure, ["timestamp", "contexttokens", "generatedtokens"]),
    (Format::Burstgpt, ["timestamp", "requesttokens", "responsetokens"]),
];

struct Header {
    format: Format,
    delimiter: u8,
    names: Vec<String>,
    /// Of the time, the input and the output.
    columns: [usize; 3],
}

fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes())
}

/// A cell without its padding, even around quotes.
fn cell(raw: &str) -> &str {
    raw.trim().trim_matches('"').trim()
}

fn header(line: &str) -> Option<Header> {
    b",;\t|".iter().find_map(|&delimiter| {
        let names: Vec<String> = reader(line, delimiter).records().next()?.ok()?.iter().map(plain).collect();
        let only = |wanted: &str| {
            names.iter().position(|name| name == wanted).filter(|&at| !names[at + 1..].contains(&names[at]))
        };
        let (format, columns) = LAYOUTS
            .into_iter()
            .find_map(|(format, [time, input, output])| Some((format, [only(time)?, only(input)?, only(output)?])))?;
        Some(Header { format, delimiter, names, columns })
    })
}

/// The header, and how many lines are above it.
fn find_header(text: &str, file: &DataFile) -> Result<(usize, Header)> {
    let found = text.lines().take(HEADER_LINES).enumerate().find_map(|(above, line)| Some((above, header(line)?)));
    found.ok_or_else(|| {
        let fix = "use JSON Lines, a JSON array, Parquet, or CSV with one column each of TIMESTAMP, ContextTokens, GeneratedTokens or of Timestamp, Request tokens, Response tokens";
        Fault::new("the format of this file is not known", fix).at(file, 1)
    })
}

/// Only digits matter here, so a title in another encoding does no harm.
fn to_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace("\r\n", "\n").replace('\r', "\n").replace('\u{1a}', "")
}

/// Reads in pieces, so that a file which is not a trace is refused by its start.
fn read_text(raw: &mut dyn BufRead, file: &DataFile) -> Result<String> {
    let (mut bytes, mut line_start) = (Vec::new(), 0);
    loop {
        let from = bytes.len();
        let read = Read::take(&mut *raw, LONGEST_LINE as u64).read_to_end(&mut bytes);
        if read.map_err(|error| Error::reading(&file.path, &error))? == 0 {
            return Ok(to_text(&bytes));
        }
        if from == 0 {
            find_header(&to_text(&bytes), file)?;
            FILE.check_stated(&file.path)?;
        }
        let mut breaks = memchr::memchr2_iter(b'\n', b'\r', &bytes[from..]).map(|at| from + at);
        let first = breaks.next();
        if first.unwrap_or(bytes.len()) - line_start > LONGEST_LINE {
            let line = 1 + to_text(&bytes[..line_start]).matches('\n').count() as u32;
            let cause = format!("this line is longer than {} MiB", LONGEST_LINE >> 20);
            return Err(Fault::new(cause, "write one row a line").at(file, line));
        }
        line_start = breaks.next_back().or(first).map_or(line_start, |at| at + 1);
    }
}

pub(super) fn read(raw: &mut dyn BufRead, file: &DataFile, filter: &Filter, visit: &mut Visitor) -> Result<()> {
    let text = read_text(raw, file)?;
    let (above, header) = find_header(&text, file)?;
    let body = text.splitn(above + 2, '\n').nth(above + 1).unwrap_or("");

    let (mut rows, mut times, mut number) = (Vec::new(), Vec::new(), 0);
    let (mut line, mut counted) = (above as u32 + 2, 0);
    for record in reader(body, header.delimiter).records() {
        let record =
            record.map_err(|error| Fault::new(error.to_string(), "save the file again as CSV").at(file, line))?;
        // The reader's own count leaves out the blank lines that it skipped.
        let start = record.position().map_or(counted, |position| position.byte() as usize);
        let start = start + body[start..].bytes().take_while(|&byte| byte == b'\n').count();
        line += body[counted..start].matches('\n').count() as u32;
        counted = start;
        let cells: Vec<&str> = record.iter().map(cell).collect();
        let at = |column: usize| cells.get(column).copied().unwrap_or("");
        let is_header = plain(at(header.columns[1])) == header.names[header.columns[1]];
        // A spreadsheet's `#N/A` starts a row too, but that row has counts.
        let is_note = cells[0].starts_with(['#', '`'])
            && !at(header.columns[2]).starts_with(|first: char| first.is_ascii_digit());
        // A quote that is left open swallows the rows below it.
        let is_row = |text: &str| text.matches(char::from(header.delimiter)).count() >= 2;
        if record.iter().any(|cell| cell.lines().skip(1).any(is_row)) {
            return Err(Fault::new("a quote on this line is never closed", "close it, or remove it").at(file, line));
        }
        if is_header || cells.iter().all(|cell| cell.is_empty()) || is_note {
            continue;
        }
        number += 1;
        if filter
            .iter()
            .all(|(name, wanted)| header.names.iter().position(|known| known == name).map(at) == Some(wanted))
        {
            rows.push(header.row(&cells, number - 1, line).map_err(|fault| fault.at(file, line))?);
            times.push(at(header.columns[0]).to_owned());
        }
    }
    let times = match header.format {
        Format::Azure => dates::milliseconds(&times),
        _ => times
            .iter()
            .enumerate()
            .map(|(row, time)| {
                header.seconds(time).map(|seconds| (seconds * 1e6).round() / 1e3).map_err(|fault| (row, fault))
            })
            .collect(),
    };
    let times = times.map_err(|(row, fault)| fault.at(file, rows[row].line))?;
    rows.into_iter().zip(times).try_for_each(|(row, time)| visit(Row { timestamp: Some(time), ..row }))
}

impl Header {
    fn row(&self, cells: &[&str], number: u64, line: u32) -> Result<Row, Fault> {
        let named = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if cells.iter().skip(named).any(|cell| !cell.is_empty())
            || self.columns.iter().any(|&column| column >= cells.len())
        {
            return Err(Fault::new(
                format!("this row has {} cells, and the header has {named}", cells.len()),
                "give it one cell for each column, and quote any that holds the separator",
            ));
        }
        let count =
            |name, column: usize| length(name, &format_args!("`{}`", cells[column]), self.count(cells[column])?);
        let (tokens, output) =
            (count("the input length", self.columns[1])?, count("the output length", self.columns[2])?);
        Ok(Row {
            number,
            line,
            format: self.format,
            body: Body::Length { tokens, blocks: Vec::new() },
            name: None,
            output_length: Some(output),
            timestamp: None,
            extra: None,
        })
    }

    /// A count has no fraction, which settles what most separators mean.
    fn count(&self, text: &str) -> Result<Option<f64>, Fault> {
        let text = without_spacing(text);
        let is_thousands = |separator| if separator == ',' { self.delimiter == b',' } else { self.delimiter == b';' };
        match lone_separator(&text) {
            Some(separator) if is_thousands(separator) && (separator == ',' || !text.ends_with("000")) => {
                Ok(text.replace(separator, "").parse().ok())
            }
            Some(',') if !text.ends_with("000") => Ok(text.replace(',', "").parse().ok()),
            Some(_) => Err(ambiguous(&text)),
            None => Ok(decimal(&text)),
        }
    }

    fn seconds(&self, text: &str) -> Result<f64, Fault> {
        let text = without_spacing(text);
        if lone_separator(&text).is_some_and(|separator| separator == ',' || self.delimiter == b';') {
            return Err(ambiguous(&text));
        }
        let seconds = decimal(&text).filter(|seconds| seconds.abs() < 1e12);
        seconds.ok_or_else(|| {
            Fault::new(format!("the timestamp `{}` is not a number", excerpt(&text, 40)), "write it in seconds")
        })
    }
}

fn ambiguous(text: &str) -> Fault {
    Fault::new(
        format!("in `{text}`, the separator could mark thousands or decimals"),
        "write numbers without thousands separators, and with a decimal point",
    )
}

fn without_spacing(text: &str) -> String {
    text.replace([' ', '\u{a0}', '\u{202f}', '\'', '’'], "")
}

/// The separator of a number such as `4,808`, which alone does not say what it separates.
fn lone_separator(text: &str) -> Option<char> {
    let (before, after) = text.split_once([',', '.'])?;
    let digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let could_group = (1..=3).contains(&before.len())
        && !before.starts_with('0')
        && after.len() == 3
        && digits(before)
        && digits(after);
    text[before.len()..].chars().next().filter(|_| could_group)
}

/// Any other number. The last separator is the decimal one, unless it occurs twice.
fn decimal(text: &str) -> Option<f64> {
    let Some(last) = text.rfind([',', '.']) else { return text.parse().ok() };
    let (whole, fraction) =
        if text[..last].contains(&text[last..=last]) { (text, "") } else { (&text[..last], &text[last + 1..]) };
    let groups: Vec<&str> = whole.split([',', '.']).collect();
    format!("{}.{fraction}", groups.concat()).parse().ok().filter(|_| groups[1..].iter().all(|group| group.len() == 3))
}
