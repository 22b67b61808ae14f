//! Finds the end of the JSON object that holds a call's arguments, while it is streamed.

use super::markers::take_front;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ArgumentsProgress {
    Partial,
    Complete,
}

/// The position within an object, which the grammar has held to valid JSON.
#[derive(Default)]
pub(super) struct JsonArguments {
    open_braces: usize,
    is_in_string: bool,
    follows_backslash: bool,
}

impl JsonArguments {
    /// Moves the object's text from `pending` to `arguments`.
    pub fn read(&mut self, pending: &mut String, arguments: &mut String) -> ArgumentsProgress {
        let last_byte = pending.bytes().position(|byte| self.advance(byte) == ArgumentsProgress::Complete);
        let length = last_byte.map_or(pending.len(), |position| position + 1);
        *arguments += &take_front(pending, length);
        if last_byte.is_some() { ArgumentsProgress::Complete } else { ArgumentsProgress::Partial }
    }

    fn advance(&mut self, byte: u8) -> ArgumentsProgress {
        match byte {
            _ if self.follows_backslash => self.follows_backslash = false,
            b'\\' => self.follows_backslash = true,
            b'"' => self.is_in_string = !self.is_in_string,
            _ if self.is_in_string => {}
            b'{' => self.open_braces += 1,
            b'}' if self.open_braces <= 1 => return ArgumentsProgress::Complete,
            b'}' => self.open_braces -= 1,
            _ => {}
        }
        ArgumentsProgress::Partial
    }
}
