//! Reads the data of a Python pickle, and runs none of it.
//!
//! A pickle is a program for a stack machine that may name and call anything. Here a name must be on
//! the caller's list, and a call is only written down. Objects refer to each other by index, so no
//! nesting can overflow the stack.

use std::collections::HashMap;

/// Far more than any checkpoint's index has.
const MOST_STEPS: usize = 4_000_000;

pub(super) type ObjectId = usize;

#[derive(Debug, PartialEq)]
pub(super) enum PickleObject<'a> {
    /// None, a float, or anything else that no tensor needs.
    Other,
    Integer(i64),
    Text(&'a str),
    /// A tuple or a list.
    Sequence(Vec<ObjectId>),
    /// Keys and values in turn.
    Dictionary(Vec<ObjectId>),
    /// The name within its module.
    Global(&'a str),
    Call {
        callee: ObjectId,
        arguments: ObjectId,
    },
    /// Data that is stored outside the pickle.
    Outside(ObjectId),
}

struct Machine<'a> {
    rest: &'a [u8],
    objects: Vec<PickleObject<'a>>,
    stack: Vec<ObjectId>,
    marks: Vec<usize>,
    memo: HashMap<usize, ObjectId>,
    is_allowed: fn(&str, &str) -> bool,
}

type PickleResult<T> = Result<T, String>;

fn malformed<T>() -> PickleResult<T> {
    Err("has a damaged pickle".into())
}

/// The objects, and which of them is the whole. An error completes a sentence about the file.
pub(super) fn read(
    bytes: &[u8],
    is_allowed: fn(&str, &str) -> bool,
) -> PickleResult<(Vec<PickleObject<'_>>, ObjectId)> {
    let mut machine = Machine {
        rest: bytes,
        objects: Vec::new(),
        stack: Vec::new(),
        marks: Vec::new(),
        memo: HashMap::new(),
        is_allowed,
    };
    for _ in 0..MOST_STEPS {
        match machine.take(1)?[0] {
            b'.' => return machine.pop().map(|whole| (machine.objects, whole)),
            code => {
                if let Some(object) = machine.step(code)? {
                    machine.stack.push(machine.objects.len());
                    machine.objects.push(object);
                }
            }
        }
    }
    Err(format!("has a pickle of more than {MOST_STEPS} instructions"))
}

impl<'a> Machine<'a> {
    /// Carries out one instruction, and gives the new object if it makes one.
    fn step(&mut self, code: u8) -> PickleResult<Option<PickleObject<'a>>> {
        Ok(Some(match code {
            b'N' => PickleObject::Other,
            b'G' => self.take(8).map(|_| PickleObject::Other)?,
            0x88 | 0x89 => PickleObject::Integer((code == 0x88).into()),
            b'K' => PickleObject::Integer(self.number(1)? as i64),
            b'M' => PickleObject::Integer(self.number(2)? as i64),
            b'J' => PickleObject::Integer((self.number(4)? as i32).into()),
            0x8a => match self.counted(1)? {
                digits @ [.., top] if digits.len() <= 8 => PickleObject::Integer(
                    digits
                        .iter()
                        .rev()
                        .fold(i64::from(*top as i8 >> 7), |number, &digit| number << 8 | i64::from(digit)),
                ),
                [] => PickleObject::Integer(0),
                _ => PickleObject::Other,
            },
            b'X' | 0x8c => PickleObject::Text(text(self.counted(if code == b'X' { 4 } else { 1 })?)?),
            b')' | b']' => PickleObject::Sequence(Vec::new()),
            b'}' => PickleObject::Dictionary(Vec::new()),
            b't' => PickleObject::Sequence(self.since_mark()?),
            0x85..=0x87 => PickleObject::Sequence(self.last(usize::from(code - 0x84))?),
            b'c' => {
                let (module, name) = (self.line()?, self.line()?);
                self.global(module, name)?
            }
            0x93 => match self.last(2)?.iter().map(|&id| &self.objects[id]).collect::<Vec<_>>()[..] {
                [&PickleObject::Text(module), &PickleObject::Text(name)] => self.global(module, name)?,
                _ => return malformed(),
            },
            b'R' => match (self.pop()?, self.pop()?) {
                (_, callee) if self.objects[callee] == PickleObject::Global("OrderedDict") => {
                    PickleObject::Dictionary(Vec::new())
                }
                (arguments, callee) => PickleObject::Call { callee, arguments },
            },
            b'Q' => PickleObject::Outside(self.pop()?),
            _ => return self.rearrange(code).map(|()| None),
        }))
    }

    /// The instructions that make no object.
    fn rearrange(&mut self, code: u8) -> PickleResult<()> {
        match code {
            0x80 => _ = self.take(1)?,
            0x95 => _ = self.take(8)?,
            b'(' => self.marks.push(self.stack.len()),
            // An object's attributes, such as a state dict's `_metadata`.
            b'b' => _ = self.pop()?,
            b'q' | b'r' | 0x94 => {
                let key = if code == 0x94 { self.memo.len() } else { self.number(if code == b'q' { 1 } else { 4 })? };
                let top = self.top()?;
                self.memo.insert(key, top);
            }
            b'h' | b'j' => {
                let key = self.number(if code == b'h' { 1 } else { 4 })?;
                self.stack.push(self.memo.get(&key).copied().map_or_else(malformed, Ok)?);
            }
            b'a' | b'e' | b's' | b'u' => {
                let new = match code {
                    b'a' => self.last(1)?,
                    b's' => self.last(2)?,
                    _ => self.since_mark()?,
                };
                let top = self.top()?;
                match (&mut self.objects[top], code) {
                    (PickleObject::Sequence(items), b'a' | b'e') => items.extend(new),
                    (PickleObject::Dictionary(items), b's' | b'u') if new.len() % 2 == 0 => items.extend(new),
                    _ => return malformed(),
                }
            }
            other => return Err(format!("has pickle instruction {other:#04x}, which plain weights never need")),
        }
        Ok(())
    }

    fn global(&self, module: &str, name: &'a str) -> PickleResult<PickleObject<'a>> {
        match (self.is_allowed)(module, name) {
            true => Ok(PickleObject::Global(name)),
            false => {
                let named = crate::text::printable(&crate::text::excerpt(&format!("{module}.{name}"), 80));
                Err(format!("asks to run {named}, and inferlab never runs a checkpoint's code"))
            }
        }
    }

    fn take(&mut self, count: usize) -> PickleResult<&'a [u8]> {
        self.rest.split_off(..count).map_or_else(malformed, Ok)
    }

    fn number(&mut self, bytes: usize) -> PickleResult<usize> {
        Ok(self.take(bytes)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Bytes that follow their own count.
    fn counted(&mut self, count_bytes: usize) -> PickleResult<&'a [u8]> {
        let count = self.number(count_bytes)?;
        self.take(count)
    }

    fn line(&mut self) -> PickleResult<&'a str> {
        let end = memchr::memchr(b'\n', self.rest).map_or_else(malformed, Ok)?;
        text(&self.take(end + 1)?[..end])
    }

    fn top(&self) -> PickleResult<ObjectId> {
        self.stack.last().copied().map_or_else(malformed, Ok)
    }

    fn pop(&mut self) -> PickleResult<ObjectId> {
        self.stack.pop().map_or_else(malformed, Ok)
    }

    fn last(&mut self, count: usize) -> PickleResult<Vec<ObjectId>> {
        self.stack.len().checked_sub(count).map_or_else(malformed, |start| Ok(self.stack.split_off(start)))
    }

    fn since_mark(&mut self) -> PickleResult<Vec<ObjectId>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        count.map_or_else(malformed, |count| self.last(count))
    }
}

fn text(bytes: &[u8]) -> PickleResult<&str> {
    str::from_utf8(bytes).or_else(|_| malformed())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing;

    #[test]
    fn a_name_that_is_not_on_the_list_is_refused_in_either_spelling() {
        for pickle in [&b"\x80\x02cos\nsystem\nX\x02\0\0\0ls\x85R."[..], b"\x80\x04\x8c\x02os\x8c\x06system\x93."] {
            assert!(read(pickle, |module, _| module == "torch").unwrap_err().contains("asks to run os.system"));
        }
    }

    #[test]
    fn integers_of_every_width_keep_their_sign() {
        let (objects, _) =
            read(b"K\xffM\0\x01J\xfe\xff\xff\xff\x8a\x05\0\0\0\0\x01\x8a\x01\xfd.", |_, _| false).unwrap();
        assert_eq!(objects, [255, 256, -2, 1 << 32, -3].map(PickleObject::Integer));
    }

    proptest! {
        #![proptest_config(testing::seeded(2000))]

        #[test]
        fn any_instructions_give_an_error_or_an_object(
            bytes in prop::collection::vec(prop::sample::select(&b"N(tK\0\x01q}]hsuaeRQb.\x85\x86\x93\x94\x8a\x8c"[..]), 0..24),
        ) {
            prop_assert!(read(&bytes, |_, _| true).ok().is_none_or(|(objects, whole)| whole < objects.len()));
        }
    }
}
