//! The framing of an HTTP/1.1 reply. It lends out the body where it lies, and keeps none of it.

use http::StatusCode;

const MAX_HEAD_BYTES: usize = 1 << 18;
const MAX_HEADERS: usize = 256;

#[derive(Debug, PartialEq)]
pub(crate) enum ResponsePart<'a> {
    /// The status, and the `Content-Encoding`, which is empty if there is none.
    Head(StatusCode, &'a str),
    Body(&'a [u8]),
}

#[derive(Default)]
pub(crate) struct ResponseParser {
    state: ParserState,
    head: Vec<u8>,
    /// The server will close after this reply, or the bytes after it cannot be trusted.
    is_last: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum ParserState {
    #[default]
    Head,
    /// This many bytes of a body of known length are left.
    Sized(u64),
    UntilClose,
    /// The digits of a chunk's size so far.
    ChunkSize(Option<u64>),
    /// The rest of the line that gave this size.
    ChunkLine(u64),
    ChunkData(u64),
    ChunkEnd,
    Trailer {
        at_line_start: bool,
    },
    Done,
}

impl ResponseParser {
    /// The error says what is not HTTP about the bytes.
    pub fn push(&mut self, mut bytes: &[u8], emit: &mut impl FnMut(ResponsePart)) -> Result<(), String> {
        while let Some(&byte) = bytes.first() {
            let mut body = |most: u64| {
                let count = most.min(bytes.len() as u64);
                emit(ResponsePart::Body(&bytes[..count as usize]));
                (count as usize, most - count)
            };
            let (taken, next) = match self.state {
                ParserState::Head => self.take_head(bytes, emit)?,
                ParserState::UntilClose => (body(u64::MAX).0, ParserState::UntilClose),
                ParserState::Sized(left) => match body(left) {
                    (taken, 0) => (taken, ParserState::Done),
                    (taken, left) => (taken, ParserState::Sized(left)),
                },
                ParserState::ChunkData(left) => match body(left) {
                    (taken, 0) => (taken, ParserState::ChunkEnd),
                    (taken, left) => (taken, ParserState::ChunkData(left)),
                },
                ParserState::Done => {
                    self.is_last = true;
                    break;
                }
                between => (1, between_chunks(between, byte).ok_or("its chunks are malformed")?),
            };
            (bytes, self.state) = (&bytes[taken..], next);
        }
        Ok(())
    }

    fn take_head(&mut self, bytes: &[u8], emit: &mut impl FnMut(ResponsePart)) -> Result<(usize, ParserState), String> {
        let earlier = self.head.len();
        self.head.extend(bytes);
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut headers);
        let length = match head.parse(&self.head).map_err(|error| error.to_string())? {
            httparse::Status::Complete(length) => length,
            httparse::Status::Partial if self.head.len() > MAX_HEAD_BYTES => return Err("its head does not end".into()),
            httparse::Status::Partial => return Ok((bytes.len(), ParserState::Head)),
        };
        let status = StatusCode::from_u16(head.code.unwrap_or(0)).map_err(|error| error.to_string())?;
        let values = |name: &str| -> Vec<String> {
            let lists = head.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
            lists
                .flat_map(|header| header.value.split(|&byte| byte == b','))
                .map(|value| String::from_utf8_lossy(value).trim().to_lowercase())
                .collect()
        };
        let (connection, lengths) = (values("connection"), values("content-length"));
        let state = match (values("transfer-encoding").last(), lengths.first()) {
            _ if status.is_informational() => ParserState::Head,
            _ if matches!(status.as_u16(), 204 | 304) => ParserState::Done,
            (Some(coding), _) if coding == "chunked" => ParserState::ChunkSize(None),
            (Some(_), _) | (None, None) => ParserState::UntilClose,
            (None, Some(first)) => match first.parse().ok().filter(|_| lengths.iter().all(|other| other == first)) {
                Some(0) => ParserState::Done,
                Some(length) => ParserState::Sized(length),
                None => return Err("its content-length is malformed".into()),
            },
        };
        let says = |word: &str| connection.iter().any(|said| said == word);
        self.is_last = says("close") || (head.version == Some(0) && !says("keep-alive"));
        let encoding = values("content-encoding").join(", ");
        self.head = Vec::new();
        if state != ParserState::Head {
            emit(ResponsePart::Head(status, &encoding));
        }
        Ok((length - earlier, state))
    }

    pub fn has_head(&self) -> bool {
        self.state != ParserState::Head
    }

    pub fn is_done(&self) -> bool {
        self.state == ParserState::Done
    }

    /// Whether the reply is whole if the connection closes now.
    pub fn may_close(&self) -> bool {
        matches!(self.state, ParserState::Done | ParserState::UntilClose)
    }

    /// Whether the connection can carry another request.
    pub fn is_reusable(&self) -> bool {
        self.is_done() && !self.is_last
    }
}

/// One byte of what stands between the data of two chunks.
fn between_chunks(state: ParserState, byte: u8) -> Option<ParserState> {
    Some(match (state, byte, char::from(byte).to_digit(16)) {
        (ParserState::ChunkSize(size), _, Some(digit)) => {
            ParserState::ChunkSize(Some(size.unwrap_or(0).checked_mul(16)? + u64::from(digit)))
        }
        (ParserState::ChunkSize(Some(0)) | ParserState::ChunkLine(0), b'\n', _) => {
            ParserState::Trailer { at_line_start: true }
        }
        (ParserState::ChunkSize(Some(size)) | ParserState::ChunkLine(size), b'\n', _) => ParserState::ChunkData(size),
        (ParserState::ChunkSize(Some(size)), b'\r' | b';' | b' ' | b'\t', _) | (ParserState::ChunkLine(size), ..) => {
            ParserState::ChunkLine(size)
        }
        (ParserState::ChunkEnd | ParserState::Trailer { .. }, b'\r', _) => state,
        (ParserState::ChunkEnd, b'\n', _) => ParserState::ChunkSize(None),
        (ParserState::Trailer { at_line_start: true }, b'\n', _) => ParserState::Done,
        (ParserState::Trailer { .. }, ..) => ParserState::Trailer { at_line_start: byte == b'\n' },
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(pieces: &[&[u8]]) -> Result<(String, ResponseParser), String> {
        let (mut parser, mut seen) = (ResponseParser::default(), String::new());
        let mut emit = |part: ResponsePart| match part {
            ResponsePart::Head(status, _) => seen += &format!("{} ", status.as_u16()),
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
                assert!(!parse(&[before]).unwrap().1.may_close());
            }
        }
        let (seen, parser) = parse(&[b"HTTP/1.1 200 OK\r\n\r\nab", b"c"]).unwrap();
        assert_eq!((&*seen, parser.may_close(), parser.is_reusable()), ("200 abc", true, false));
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
