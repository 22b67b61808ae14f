//! Finds and keeps the lines of each point in a sweep's `records.jsonl` or `outputs.jsonl`.
//!
//! Points run one after another, so the lines of each are together.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    path::Path,
};

use serde::Deserialize;

use super::{
    folder::{RESTORE_FIX, write_atomically},
    records::{LineSpan, MAX_LINE_BYTES},
};
use crate::{
    analysis::SweepManifest,
    case_key::Point,
    error::{Error, Result},
};

/// Where the lines of each point are.
pub(super) struct PointLines {
    /// There is one for each of the sweep's points. That of a point without lines is empty.
    pub spans: Vec<LineSpan>,
    /// A crash left half a line at the end, which is in no span.
    pub is_last_line_cut: bool,
}

#[derive(Deserialize)]
struct LineWithPoint {
    point: Point,
}

pub(super) fn find(path: &Path, sweep: &SweepManifest) -> Result<PointLines> {
    let read_error = |error| Error::reading(path, &error);
    let mut reader = BufReader::new(File::open(path).map_err(read_error)?);
    let mut found = PointLines { spans: vec![LineSpan::default(); sweep.points.len()], is_last_line_cut: false };
    let mut current_index = None;
    let mut end = 0;
    let mut line = Vec::new();
    for lines_before in 0u64.. {
        line.clear();
        let start = end;
        end += reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map_err(read_error)? as u64;
        let damaged =
            |cause: &str| Error::input(format!("{}:{}: {cause}", path.display(), lines_before + 1)).fix(RESTORE_FIX);
        let point = match serde_json::from_slice(&line) {
            Ok(LineWithPoint { point }) => point,
            Err(_) if line.is_empty() => break,
            Err(_) if line.trim_ascii().is_empty() => continue,
            Err(error) if !error.is_data() && reader.fill_buf().map_err(read_error)?.is_empty() => {
                found.is_last_line_cut = true;
                break;
            }
            Err(error) => return Err(damaged(&format!("this is not a line of a sweep: {error}"))),
        };

        let index = match current_index.filter(|&index: &usize| sweep.points[index].point == point) {
            Some(index) => index,
            None => {
                let index = sweep.points.iter().position(|entry| entry.point == point);
                let index = index.ok_or_else(|| damaged("this sweep has no such point"))?;
                if found.spans[index].line_count > 0 {
                    return Err(damaged("another point's lines are between this one and the others of its point"));
                }
                found.spans[index] = LineSpan { bytes: start..end, lines_before, line_count: 0 };
                index
            }
        };
        found.spans[index].bytes.end = end;
        found.spans[index].line_count += 1;
        current_index = Some(index);
    }
    Ok(found)
}

/// Removes all but the lines of the finished points, whose bytes and order stay. Each of them ends in a line break.
pub(super) fn keep_finished(path: &Path, sweep: &SweepManifest) -> Result<()> {
    let spans = find(path, sweep)?.spans.into_iter().zip(&sweep.points);
    let is_kept = |span: &LineSpan| span.line_count > 0;
    let mut kept: Vec<LineSpan> =
        spans.filter(|(_, entry)| entry.is_finished()).map(|(span, _)| span).filter(is_kept).collect();
    kept.sort_by_key(|span| span.bytes.start);

    let read_error = |error| Error::reading(path, &error);
    let mut file = File::open(path).map_err(read_error)?;
    let kept_bytes: u64 = kept.iter().map(|span| span.bytes.end - span.bytes.start).sum();
    if kept_bytes == file.metadata().map_err(read_error)?.len() && ends_in_whole_line(path)? {
        return Ok(());
    }
    write_atomically(path, move |out| {
        for span in &kept {
            file.seek(SeekFrom::Start(span.bytes.start))?;
            io::copy(&mut (&file).take(span.bytes.end - span.bytes.start), out)?;
            if !has_line_break_before(&mut file, span.bytes.end)? {
                out.write_all(b"\n")?;
            }
        }
        Ok(())
    })
}

/// Returns whether a further line can be appended to the file.
pub(super) fn ends_in_whole_line(path: &Path) -> Result<bool> {
    let check = || -> io::Result<bool> {
        let mut file = File::open(path)?;
        let length = file.metadata()?.len();
        Ok(length == 0 || has_line_break_before(&mut file, length)?)
    };
    check().map_err(|error| Error::reading(path, &error))
}

fn has_line_break_before(file: &mut File, offset: u64) -> io::Result<bool> {
    let mut byte = [0];
    file.seek(SeekFrom::Start(offset - 1))?;
    file.read_exact(&mut byte)?;
    Ok(byte == *b"\n")
}
