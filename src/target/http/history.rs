//! The conversation of a session as JSON text. Each turn writes only its new messages, and shares the earlier ones.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::protocol::EncodedRequest;
use crate::wire::Route;

/// These bytes close the list of messages and the body.
const END: &[u8] = b"]}";

/// The last fields of a body, which hold its conversation.
#[derive(Clone)]
pub(super) struct History {
    /// The first piece opens the list of messages, and each later one adds to that list.
    pieces: Vec<Arc<[u8]>>,
}

impl History {
    /// Moves the conversation out of a request's body, and puts it after the `earlier` one.
    /// Returns `None` if the request has a plain text.
    pub fn take_from(request: &mut EncodedRequest, earlier: Option<&Self>) -> Option<Self> {
        let list_field = if request.route == Route::Responses { "input" } else { "messages" };
        let messages = std::mem::take(request.body.get_mut(list_field)?.as_array_mut()?);
        request.body.shift_remove(list_field);
        // The Messages API has the leading system messages in a field of their own.
        let system = if request.route == Route::Messages { request.body.shift_remove("system") } else { None };

        let mut piece = Vec::new();
        if earlier.is_none() {
            write_opening(&mut piece, system, list_field);
        }
        for (index, message) in messages.iter().enumerate() {
            if index > 0 || earlier.is_some() {
                piece.push(b',');
            }
            write_json(&mut piece, message);
        }
        let earlier_pieces = earlier.into_iter().flat_map(|earlier| earlier.pieces.iter().cloned());
        Some(Self { pieces: earlier_pieces.chain([piece.into()]).collect() })
    }

    /// Returns the bytes that follow the body's other fields, up to the end of the body.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.pieces.iter().map(|piece| &**piece).chain([END])
    }
}

fn write_opening(out: &mut Vec<u8>, system: Option<Value>, list_field: &str) {
    if let Some(system) = system {
        out.extend(br#""system":"#);
        write_json(out, &system);
        out.push(b',');
    }
    write_json(out, list_field);
    out.extend(b":[");
}

fn write_json(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("JSON can always be written to memory");
}
