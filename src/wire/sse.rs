//! An incremental parser of server-sent events. It works on bytes, so a read may end anywhere.

/// The largest event. A server that never ends one must not take all the memory.
pub(crate) const MAX_EVENT_BYTES: usize = 16 << 20;

#[derive(Debug, PartialEq)]
pub(crate) struct TooLarge;

#[derive(Default)]
pub(crate) struct SseParser {
    /// The start of a line whose end has not arrived.
    line: Vec<u8>,
    data: Vec<u8>,
    /// The event is `event: error`, or came in an `error:` field as older llama.cpp sends it.
    is_error: bool,
    /// The event is a keep-alive, whatever its data.
    is_ping: bool,
    /// The last byte was a CR, so an LF that follows ends nothing.
    after_cr: bool,
}

impl SseParser {
    /// Calls `emit(data, is_error)` for each event that `bytes` completes.
    pub fn push(&mut self, mut bytes: &[u8], emit: &mut impl FnMut(&[u8], bool)) -> Result<(), TooLarge> {
        while let Some(&first) = bytes.first() {
            if std::mem::take(&mut self.after_cr) && first == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            // The usual event is one line that has arrived whole, and is read where it lies.
            if let Some(end) = end
                .filter(|&end| self.is_between_events() && bytes[end..].starts_with(b"\n\n") && end <= MAX_EVENT_BYTES)
                && let Some(data) =
                    bytes[..end].strip_prefix(b"data:").map(<[u8]>::trim_ascii).filter(|data| !data.is_empty())
            {
                emit(data, false);
                bytes = &bytes[end + 2..];
                continue;
            }
            let part = &bytes[..end.unwrap_or(bytes.len())];
            if self.line.len() + self.data.len() + part.len() > MAX_EVENT_BYTES {
                return Err(TooLarge);
            }
            let Some(end) = end else {
                self.line.extend(part);
                break;
            };
            if self.line.is_empty() {
                self.take_line(part, emit);
            } else {
                let mut line = std::mem::take(&mut self.line);
                line.extend(part);
                self.take_line(&line, emit);
            }
            self.after_cr = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
        }
        Ok(())
    }

    /// The body has ended. Some servers leave out the last blank line, so what is pending is an event too.
    pub fn finish(&mut self, emit: &mut impl FnMut(&[u8], bool)) {
        let line = std::mem::take(&mut self.line);
        self.take_line(&line, emit);
        self.take_line(b"", emit);
    }

    fn is_between_events(&self) -> bool {
        self.line.is_empty() && self.data.is_empty() && !self.is_error && !self.is_ping
    }

    fn take_line(&mut self, line: &[u8], emit: &mut impl FnMut(&[u8], bool)) {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        if line.is_empty() {
            if self.is_error || !(self.is_ping || self.data.trim_ascii().is_empty()) {
                emit(self.data.trim_ascii(), self.is_error);
            }
            self.data.clear();
            (self.is_error, self.is_ping) = (false, false);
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
}

#[cfg(test)]
mod tests {
    use super::*;

    fn events(pieces: &[&[u8]]) -> Vec<(String, bool)> {
        let (mut parser, mut seen) = (SseParser::default(), Vec::new());
        let mut emit = |data: &[u8], is_error| seen.push((String::from_utf8(data.into()).unwrap(), is_error));
        pieces.iter().for_each(|piece| parser.push(piece, &mut emit).unwrap());
        parser.finish(&mut emit);
        seen
    }

    #[test]
    fn a_stream_gives_the_same_events_wherever_it_is_cut() {
        let stream = "\u{feff}data: 東京\r\n\r\n: ping\n\nevent: ping\ndata: 1\n\nid: 4\ndata:a\ndata: b\r\rdata:\n\nevent: error\ndata: x\n\nerror: y\n\ndata: end".as_bytes();
        let expected = [("東京", false), ("a\nb", false), ("x", true), ("y", true), ("end", false)]
            .map(|(data, error)| (data.into(), error));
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
