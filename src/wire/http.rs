//! An incremental parser of an HTTP/1.1 response. It passes on slices of the body without copying them.

use http::StatusCode;

const MAX_HEAD_BYTES: usize = 1 << 18;
const MAX_HEADERS: usize = 256;

#[derive(Debug, PartialEq)]
pub(crate) enum ResponsePart<'a> {
    Head {
        status: StatusCode,
        /// The `Content-Encoding`, which is empty if there is none.
        encoding: &'a str,
    },
    Body(&'a [u8]),
}

#[derive(Default)]
pub(crate) struct ResponseParser {
    state: ParserState,
    /// The bytes of a head that is not complete yet.
    head: Vec<u8>,
    /// The server will close the connection after this response, or has sent stray bytes after it.
    must_close: bool,
}

/// What the parser expects next.
#[derive(Clone, Copy, Default, PartialEq)]
enum ParserState {
    #[default]
    Head,
    /// This many bytes of a body of known length are left.
    SizedBody(u64),
    /// The body lasts until the connection closes.
    BodyUntilClose,
    /// The parser is in a chunk's size, whose digits so far have this value.
    ChunkSize(Option<u64>),
    /// The parser is in the rest of the line that gave this chunk size.
    ChunkExtension(u64),
    /// This many bytes of a chunk are left.
    ChunkData(u64),
    /// The line break after a chunk's data comes next.
    ChunkEnd,
    Trailer {
        at_line_start: bool,
    },
    Done,
}

/// The result of one step of the parser.
struct Transition {
    consumed_bytes: usize,
    next: ParserState,
}

impl ResponseParser {
    /// Parses the next bytes of the response. The error says what about them is not HTTP.
    pub fn push(&mut self, mut bytes: &[u8], emit: &mut impl FnMut(ResponsePart)) -> Result<(), String> {
        while let Some(&byte) = bytes.first() {
            let transition = match self.state {
                ParserState::Head => self.parse_head(bytes, emit)?,
                ParserState::BodyUntilClose => {
                    emit(ResponsePart::Body(bytes));
                    Transition { consumed_bytes: bytes.len(), next: self.state }
                }
                ParserState::SizedBody(left) => {
                    let count = emit_body(bytes, left, emit);
                    let next = match left - count as u64 {
                        0 => ParserState::Done,
                        left => ParserState::SizedBody(left),
                    };
                    Transition { consumed_bytes: count, next }
                }
                ParserState::ChunkData(left) => {
                    let count = emit_body(bytes, left, emit);
                    let next = match left - count as u64 {
                        0 => ParserState::ChunkEnd,
                        left => ParserState::ChunkData(left),
                    };
                    Transition { consumed_bytes: count, next }
                }
                ParserState::Done => {
                    self.must_close = true;
                    break;
                }
                state => {
                    let next = parse_chunk_framing(state, byte).ok_or("its chunks are malformed")?;
                    Transition { consumed_bytes: 1, next }
                }
            };
            bytes = &bytes[transition.consumed_bytes..];
            self.state = transition.next;
        }
        Ok(())
    }

    fn parse_head(&mut self, bytes: &[u8], emit: &mut impl FnMut(ResponsePart)) -> Result<Transition, String> {
        let earlier_bytes = self.head.len();
        self.head.extend(bytes);
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut headers);
        let head_bytes = match head.parse(&self.head).map_err(|error| error.to_string())? {
            httparse::Status::Complete(length) => length,
            httparse::Status::Partial if self.head.len() > MAX_HEAD_BYTES => return Err("its head does not end".into()),
            httparse::Status::Partial => {
                return Ok(Transition { consumed_bytes: bytes.len(), next: ParserState::Head });
            }
        };
        let status = StatusCode::from_u16(head.code.unwrap_or(0)).map_err(|error| error.to_string())?;
        let next = state_after_head(status, &head)?;

        let connection = header_values(&head, "connection");
        let has_option = |option: &str| connection.iter().any(|value| value == option);
        let is_http_1_0 = head.version == Some(0);
        self.must_close = has_option("close") || (is_http_1_0 && !has_option("keep-alive"));

        let encoding = header_values(&head, "content-encoding").join(", ");
        self.head = Vec::new();
        if !status.is_informational() {
            emit(ResponsePart::Head { status, encoding: &encoding });
        }
        Ok(Transition { consumed_bytes: head_bytes - earlier_bytes, next })
    }

    pub fn has_head(&self) -> bool {
        self.state != ParserState::Head
    }

    pub fn is_done(&self) -> bool {
        self.state == ParserState::Done
    }

    /// Returns whether the response is complete if the connection closes now.
    pub fn is_complete_on_close(&self) -> bool {
        matches!(self.state, ParserState::Done | ParserState::BodyUntilClose)
    }

    /// Returns whether the connection can carry another request.
    pub fn is_reusable(&self) -> bool {
        self.is_done() && !self.must_close
    }
}

/// Emits at most `limit` of the bytes as body, and returns how many that was.
fn emit_body(bytes: &[u8], limit: u64, emit: &mut impl FnMut(ResponsePart)) -> usize {
    let count = limit.min(bytes.len() as u64) as usize;
    emit(ResponsePart::Body(&bytes[..count]));
    count
}

/// Returns the comma-separated values of all headers of this name, in lower case.
fn header_values(head: &httparse::Response, name: &str) -> Vec<String> {
    head.headers
        .iter()
        .filter(|header| header.name.eq_ignore_ascii_case(name))
        .flat_map(|header| header.value.split(|&byte| byte == b','))
        .map(|value| String::from_utf8_lossy(value).trim().to_lowercase())
        .collect()
}

/// Decides how the body is framed, by the rules of RFC 9112, section 6.3.
fn state_after_head(status: StatusCode, head: &httparse::Response) -> Result<ParserState, String> {
    if status.is_informational() {
        return Ok(ParserState::Head);
    }
    if matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
        return Ok(ParserState::Done);
    }
    if let Some(coding) = header_values(head, "transfer-encoding").last() {
        return Ok(if coding == "chunked" { ParserState::ChunkSize(None) } else { ParserState::BodyUntilClose });
    }
    let lengths = header_values(head, "content-length");
    let Some(first) = lengths.first() else {
        return Ok(ParserState::BodyUntilClose);
    };
    let all_agree = lengths.iter().all(|length| length == first);
    match first.parse() {
        Ok(0) if all_agree => Ok(ParserState::Done),
        Ok(length) if all_agree => Ok(ParserState::SizedBody(length)),
        _ => Err("its content-length is malformed".into()),
    }
}

/// Returns the state after one byte of the framing around chunks, or `None` if the byte does not belong there.
fn parse_chunk_framing(state: ParserState, byte: u8) -> Option<ParserState> {
    use ParserState::*;

    if let ChunkSize(size) = state
        && let Some(digit) = char::from(byte).to_digit(16)
    {
        let size = size.unwrap_or(0).checked_mul(16)? + u64::from(digit);
        return Some(ChunkSize(Some(size)));
    }
    let next = match (state, byte) {
        (ChunkSize(Some(0)) | ChunkExtension(0), b'\n') => Trailer { at_line_start: true },
        (ChunkSize(Some(size)) | ChunkExtension(size), b'\n') => ChunkData(size),
        (ChunkSize(Some(size)), b'\r' | b';' | b' ' | b'\t') | (ChunkExtension(size), _) => ChunkExtension(size),
        (ChunkEnd | Trailer { .. }, b'\r') => state,
        (ChunkEnd, b'\n') => ChunkSize(None),
        (Trailer { at_line_start: true }, b'\n') => Done,
        (Trailer { .. }, _) => Trailer { at_line_start: byte == b'\n' },
        _ => return None,
    };
    Some(next)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(pieces: &[&[u8]]) -> Result<(String, ResponseParser), String> {
        let mut parser = ResponseParser::default();
        let mut seen = String::new();
        let mut emit = |part: ResponsePart| match part {
            ResponsePart::Head { status, .. } => seen += &format!("{} ", status.as_u16()),
            ResponsePart::Body(bytes) => seen += std::str::from_utf8(bytes).unwrap(),
        };
        pieces.iter().try_for_each(|piece| parser.push(piece, &mut emit))?;
        Ok((seen, parser))
    }

    #[test]
    fn each_framing_gives_its_body_wherever_it_is_cut_and_is_whole_only_at_its_end() {
        for (reply, expected, is_reusable) in [
            (
                "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n2;a=b\r\nab\r\n00B\r\n0\r\n\r\nabcdef\r\n0\r\nx: y\r\n\r\n",
                "200 ab0\r\n\r\nabcdef",
                true,
            ),
            ("HTTP/1.1 429 X\r\nContent-Length: 3\r\n\r\nabc", "429 abc", true),
            ("HTTP/1.1 200\nconnection: x, Close\ncontent-length: 1\n\na", "200 a", false),
            ("HTTP/1.0 200 OK\r\ncontent-length: 0\r\n\r\n", "200 ", false),
            ("HTTP/1.1 204 No Content\r\n\r\n", "204 ", true),
        ] {
            for (before, after) in (0..reply.len()).map(|cut| reply.as_bytes().split_at(cut)) {
                let (seen, parser) = parse(&[before, after]).unwrap();
                assert_eq!((&*seen, parser.is_done(), parser.is_reusable()), (expected, true, is_reusable));
                assert!(!parse(&[before]).unwrap().1.is_complete_on_close());
            }
        }
        let (seen, parser) = parse(&[b"HTTP/1.1 200 OK\r\n\r\nab", b"c"]).unwrap();
        assert_eq!((&*seen, parser.is_complete_on_close(), parser.is_reusable()), ("200 abc", true, false));
        assert!(!parse(&[b"HTTP/1.1 204 X\r\n\r\nstray"]).unwrap().1.is_reusable());
    }

    #[test]
    fn what_is_not_http_is_refused() {
        let chunked = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
        for (head, rest) in [
            ("", "SSH-2.0\r\n"),
            ("HTTP/1.1 200 OK\r\n", "content-length: 1\r\ncontent-length: 2\r\n\r\n"),
            (chunked, "data: x\n"),
            (chunked, "1\r\nab\r\n"),
            (chunked, "\r\n"),
            (chunked, "10000000000000000\r\n"),
        ] {
            assert!(parse(&[head.as_bytes(), rest.as_bytes()]).is_err(), "{rest}");
        }
    }
}
