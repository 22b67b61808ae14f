//! An incremental parser of server-sent events. It works on bytes, so a read may end anywhere.

/// The limit on the size of an event, so that a server which never ends one cannot take all the memory.
pub(crate) const MAX_EVENT_BYTES: usize = 16 << 20;

/// The error for an event of more than [`MAX_EVENT_BYTES`].
#[derive(Debug, PartialEq)]
pub(crate) struct TooLarge;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SseEventKind {
    Message,
    /// The event is `event: error`, or came in an `error:` field as older llama.cpp sends it.
    Error,
}

#[derive(Default)]
pub(crate) struct SseParser {
    /// The start of a line whose end has not arrived.
    partial_line: Vec<u8>,
    /// The data lines of the current event.
    data: Vec<u8>,
    /// The current event is an error.
    is_error: bool,
    /// The current event is a keep-alive, whatever its data.
    is_ping: bool,
    /// The last byte was a CR, so an LF that follows does not end another line.
    is_after_cr: bool,
}

impl SseParser {
    /// Calls `emit` with the data and the kind of each event that `bytes` completes.
    pub fn push(&mut self, mut bytes: &[u8], emit: &mut impl FnMut(&[u8], SseEventKind)) -> Result<(), TooLarge> {
        while let Some(&first) = bytes.first() {
            if std::mem::take(&mut self.is_after_cr) && first == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let line_end = memchr::memchr2(b'\n', b'\r', bytes);
            let line = &bytes[..line_end.unwrap_or(bytes.len())];
            if self.partial_line.len() + self.data.len() + line.len() > MAX_EVENT_BYTES {
                return Err(TooLarge);
            }
            let Some(line_end) = line_end else {
                self.partial_line.extend(line);
                break;
            };

            // The usual event is one data line that has arrived whole. It is emitted without being copied.
            if self.is_between_events()
                && let Some(after_event) = bytes[line_end..].strip_prefix(b"\n\n")
                && let Some(data) = line.strip_prefix(b"data:").map(<[u8]>::trim_ascii)
                && !data.is_empty()
            {
                emit(data, SseEventKind::Message);
                bytes = after_event;
                continue;
            }

            if self.partial_line.is_empty() {
                self.parse_line(line, emit);
            } else {
                let mut whole_line = std::mem::take(&mut self.partial_line);
                whole_line.extend(line);
                self.parse_line(&whole_line, emit);
            }
            self.is_after_cr = bytes[line_end] == b'\r';
            bytes = &bytes[line_end + 1..];
        }
        Ok(())
    }

    /// Ends the stream. Some servers leave out the last blank line, so a pending event is emitted too.
    pub fn finish(&mut self, emit: &mut impl FnMut(&[u8], SseEventKind)) {
        let line = std::mem::take(&mut self.partial_line);
        self.parse_line(&line, emit);
        self.end_event(emit);
    }

    fn is_between_events(&self) -> bool {
        self.partial_line.is_empty() && self.data.is_empty() && !self.is_error && !self.is_ping
    }

    fn parse_line(&mut self, line: &[u8], emit: &mut impl FnMut(&[u8], SseEventKind)) {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        if line.is_empty() {
            self.end_event(emit);
        } else if let Some(value) = line.strip_prefix(b"data:") {
            self.add_data(value);
        } else if let Some(value) = line.strip_prefix(b"error:") {
            self.is_error = true;
            self.add_data(value);
        } else if let Some(name) = line.strip_prefix(b"event:") {
            self.is_error |= name.trim_ascii() == b"error";
            self.is_ping = matches!(name.trim_ascii(), b"ping" | b"heartbeat" | b"keepalive" | b"keep-alive");
        }
    }

    fn add_data(&mut self, value: &[u8]) {
        self.data.extend(value.strip_prefix(b" ").unwrap_or(value));
        self.data.push(b'\n');
    }

    fn end_event(&mut self, emit: &mut impl FnMut(&[u8], SseEventKind)) {
        let data = self.data.trim_ascii();
        if self.is_error {
            emit(data, SseEventKind::Error);
        } else if !self.is_ping && !data.is_empty() {
            emit(data, SseEventKind::Message);
        }
        self.data.clear();
        self.is_error = false;
        self.is_ping = false;
    }
}

#[cfg(test)]
mod tests {
    use super::{SseEventKind::*, *};

    fn events(pieces: &[&[u8]]) -> Vec<(String, SseEventKind)> {
        let mut parser = SseParser::default();
        let mut seen = Vec::new();
        let mut emit = |data: &[u8], kind| seen.push((String::from_utf8(data.into()).unwrap(), kind));
        for piece in pieces {
            parser.push(piece, &mut emit).unwrap();
        }
        parser.finish(&mut emit);
        seen
    }

    #[test]
    fn a_stream_gives_the_same_events_wherever_it_is_cut() {
        let stream = "\u{feff}data: 東京\r\n\r\n: ping\n\nevent: ping\ndata: 1\n\nid: 4\ndata:a\ndata: b\r\rdata:\n\nevent: error\ndata: x\n\nerror: y\n\ndata: end".as_bytes();
        let expected = [("東京", Message), ("a\nb", Message), ("x", Error), ("y", Error), ("end", Message)]
            .map(|(data, kind)| (data.into(), kind));
        for first in 0..stream.len() {
            for second in first..stream.len() {
                assert_eq!(events(&[&stream[..first], &stream[first..second], &stream[second..]]), expected);
            }
        }
    }

    #[test]
    fn an_endless_event_is_refused() {
        for piece in [&[b'x'; 1 << 20][..], &[b"data:", &[b'x'; 1 << 20][..], b"\n"].concat()] {
            let mut parser = SseParser::default();
            assert_eq!((0..17).try_for_each(|_| parser.push(piece, &mut |_, _| {})), Err(TooLarge));
        }
    }
}
