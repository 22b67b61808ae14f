//! Passes the body of a reply on unparsed, since its vectors would keep the measuring path busy for milliseconds.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::{
    request::{BatchReply, BatchResults, Event, Failure, FailureKind},
    target::http::protocol::interface::{Decoder, StreamStatus},
    wire,
};

/// A reply of 2,048 vectors with 4,096 numbers each fits in this, even if every number has a line of its own.
const MAX_REPLY_BYTES: usize = 256 << 20;
/// The limit on the bodies that wait for the recorder. Beyond it a body is parsed at once, which slows the load down
/// and is therefore a validity issue.
const MAX_WAITING_BYTES: usize = 512 << 20;

/// The decoder of one reply. Its clones share one limit on the bodies that wait.
#[derive(Clone)]
pub(crate) struct BatchDecoder {
    parse: fn(&[u8]) -> Result<BatchResults, Failure>,
    waiting_bytes: Arc<AtomicUsize>,
    max_waiting_bytes: usize,
}

/// A body that counts against the limit until it is dropped.
struct WaitingBody {
    bytes: Vec<u8>,
    waiting_bytes: Arc<AtomicUsize>,
}

impl Drop for WaitingBody {
    fn drop(&mut self) {
        self.waiting_bytes.fetch_sub(self.bytes.len(), Relaxed);
    }
}

impl BatchDecoder {
    pub(super) fn new(parse: fn(&[u8]) -> Result<BatchResults, Failure>) -> Self {
        Self { parse, waiting_bytes: Arc::default(), max_waiting_bytes: MAX_WAITING_BYTES }
    }
}

impl Decoder for BatchDecoder {
    fn decode_event(&mut self, data: &[u8], emit: &mut dyn FnMut(Event)) -> StreamStatus {
        let message = format!("this API has no stream, but the reply is one: {}", wire::error_message(data));
        emit(Event::Failed(Failure::new(FailureKind::Protocol, message)));
        StreamStatus::Ended
    }

    fn decode_whole(&mut self, bytes: Vec<u8>, emit: &mut dyn FnMut(Event)) {
        let parse = self.parse;
        let waiting = self.waiting_bytes.fetch_add(bytes.len(), Relaxed) + bytes.len();
        let body = WaitingBody { bytes, waiting_bytes: self.waiting_bytes.clone() };
        let reply = if waiting <= self.max_waiting_bytes {
            BatchReply::Unparsed(Arc::new(move || parse(&body.bytes)))
        } else {
            BatchReply::Parsed(Box::new(parse(&body.bytes)))
        };
        emit(Event::BatchReply(reply));
    }

    fn max_whole_bytes(&self) -> usize {
        MAX_REPLY_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bodies_wait_only_up_to_the_limit_and_give_the_same_results_beyond_it() {
        let body = b"reply";
        let count_bytes =
            |body: &[u8]| Ok(BatchResults { count: body.len(), dimensions: None, usage: Default::default() });
        let decoder = BatchDecoder { max_waiting_bytes: 2 * body.len(), ..BatchDecoder::new(count_bytes) };
        let mut events = Vec::new();
        for _ in 0..5 {
            decoder.clone().decode_whole(body.to_vec(), &mut |event| events.push(event));
        }
        assert_eq!(decoder.waiting_bytes.load(Relaxed), 2 * body.len());
        for (index, event) in events.into_iter().enumerate() {
            let Event::BatchReply(reply) = event else { panic!("{event:?}") };
            assert_eq!(matches!(reply, BatchReply::Parsed(_)), index >= 2);
            assert_eq!(reply.parse().unwrap().count, body.len());
        }
        assert_eq!(decoder.waiting_bytes.load(Relaxed), 0);
    }
}
