//! Parses the data of a Python pickle without running any of it.
//!
//! A pickle is a program for a stack machine that may import and call anything. Here each global must be on the
//! caller's allowlist, and a call is only recorded. Objects refer to each other by index, so no depth of nesting can
//! overflow the stack.

use std::collections::HashMap;

use crate::text::{escape_for_terminal, excerpt};

/// This limit is far above what any checkpoint's state dict needs.
const MAX_INSTRUCTIONS: usize = 4_000_000;

/// The supported opcodes have the names that Python's `pickletools` gives them.
mod opcode {
    pub const PROTO: u8 = 0x80;
    pub const FRAME: u8 = 0x95;
    pub const STOP: u8 = b'.';
    pub const MARK: u8 = b'(';
    pub const NONE: u8 = b'N';
    pub const NEWTRUE: u8 = 0x88;
    pub const NEWFALSE: u8 = 0x89;
    pub const BININT: u8 = b'J';
    pub const BININT1: u8 = b'K';
    pub const BININT2: u8 = b'M';
    pub const LONG1: u8 = 0x8a;
    pub const BINFLOAT: u8 = b'G';
    pub const BINUNICODE: u8 = b'X';
    pub const SHORT_BINUNICODE: u8 = 0x8c;
    pub const EMPTY_TUPLE: u8 = b')';
    pub const TUPLE: u8 = b't';
    pub const TUPLE1: u8 = 0x85;
    pub const TUPLE2: u8 = 0x86;
    pub const TUPLE3: u8 = 0x87;
    pub const EMPTY_LIST: u8 = b']';
    pub const APPEND: u8 = b'a';
    pub const APPENDS: u8 = b'e';
    pub const EMPTY_DICT: u8 = b'}';
    pub const SETITEM: u8 = b's';
    pub const SETITEMS: u8 = b'u';
    pub const GLOBAL: u8 = b'c';
    pub const STACK_GLOBAL: u8 = 0x93;
    pub const REDUCE: u8 = b'R';
    pub const BUILD: u8 = b'b';
    pub const BINPERSID: u8 = b'Q';
    pub const BINPUT: u8 = b'q';
    pub const LONG_BINPUT: u8 = b'r';
    pub const MEMOIZE: u8 = 0x94;
    pub const BINGET: u8 = b'h';
    pub const LONG_BINGET: u8 = b'j';
}

pub(super) type ObjectId = usize;

/// An error completes a sentence that starts with the file's name.
pub(super) type PickleResult<T> = Result<T, String>;

#[derive(Debug, PartialEq)]
pub(super) enum PickleObject<'a> {
    /// The object is `None`, a float, or something else that no tensor needs.
    Other,
    Integer(i64),
    String(&'a str),
    /// The object is a tuple or a list.
    Sequence(Vec<ObjectId>),
    /// The items alternate between keys and values.
    Dictionary(Vec<ObjectId>),
    /// The object is a class or a function, which is named without its module.
    Global(&'a str),
    Call {
        callee: ObjectId,
        arguments: ObjectId,
    },
    /// The object refers to data that is stored outside the pickle.
    PersistentId(ObjectId),
}

#[derive(Debug)]
pub(super) struct Pickle<'a> {
    pub objects: Vec<PickleObject<'a>>,
    /// This is the object that was pickled.
    pub root: ObjectId,
}

/// Parses a pickle. `is_allowed_global` receives the module and the name of each global that the pickle imports.
pub(super) fn parse(bytes: &[u8], is_allowed_global: fn(&str, &str) -> bool) -> PickleResult<Pickle<'_>> {
    let mut unpickler = Unpickler {
        input: bytes,
        objects: Vec::new(),
        stack: Vec::new(),
        marks: Vec::new(),
        memo: HashMap::new(),
        is_allowed_global,
    };
    for _ in 0..MAX_INSTRUCTIONS {
        let code = unpickler.read_bytes(1)?[0];
        if code == opcode::STOP {
            let root = unpickler.pop()?;
            return Ok(Pickle { objects: unpickler.objects, root });
        }
        unpickler.execute(code)?;
    }
    Err(format!("has a pickle of more than {MAX_INSTRUCTIONS} instructions"))
}

struct Unpickler<'a> {
    /// These bytes have not been read yet.
    input: &'a [u8],
    objects: Vec<PickleObject<'a>>,
    stack: Vec<ObjectId>,
    /// Each open `MARK` records the height that the stack had.
    marks: Vec<usize>,
    memo: HashMap<usize, ObjectId>,
    is_allowed_global: fn(&str, &str) -> bool,
}

impl<'a> Unpickler<'a> {
    /// Executes an instruction that creates an object, and passes any other to `execute_in_place`.
    fn execute(&mut self, code: u8) -> PickleResult<()> {
        use opcode::*;

        let object = match code {
            NONE => PickleObject::Other,
            BINFLOAT => {
                self.read_bytes(size_of::<f64>())?;
                PickleObject::Other
            }
            NEWTRUE => PickleObject::Integer(1),
            NEWFALSE => PickleObject::Integer(0),
            BININT1 => PickleObject::Integer(self.read_unsigned(1)? as i64),
            BININT2 => PickleObject::Integer(self.read_unsigned(2)? as i64),
            BININT => PickleObject::Integer((self.read_unsigned(4)? as i32).into()),
            LONG1 => decode_long(self.read_length_prefixed(1)?),
            SHORT_BINUNICODE => PickleObject::String(decode_utf8(self.read_length_prefixed(1)?)?),
            BINUNICODE => PickleObject::String(decode_utf8(self.read_length_prefixed(4)?)?),
            EMPTY_TUPLE | EMPTY_LIST => PickleObject::Sequence(Vec::new()),
            EMPTY_DICT => PickleObject::Dictionary(Vec::new()),
            TUPLE => PickleObject::Sequence(self.pop_to_mark()?),
            TUPLE1 => PickleObject::Sequence(self.pop_many(1)?),
            TUPLE2 => PickleObject::Sequence(self.pop_many(2)?),
            TUPLE3 => PickleObject::Sequence(self.pop_many(3)?),
            GLOBAL => {
                let module = self.read_line()?;
                let name = self.read_line()?;
                self.global(module, name)?
            }
            STACK_GLOBAL => {
                let name = self.pop_string()?;
                let module = self.pop_string()?;
                self.global(module, name)?
            }
            REDUCE => {
                let arguments = self.pop()?;
                let callee = self.pop()?;
                match self.objects[callee] {
                    PickleObject::Global("OrderedDict") => PickleObject::Dictionary(Vec::new()),
                    _ => PickleObject::Call { callee, arguments },
                }
            }
            BINPERSID => PickleObject::PersistentId(self.pop()?),
            _ => return self.execute_in_place(code),
        };
        self.stack.push(self.objects.len());
        self.objects.push(object);
        Ok(())
    }

    /// Executes an instruction that creates no object.
    fn execute_in_place(&mut self, code: u8) -> PickleResult<()> {
        use opcode::*;

        match code {
            PROTO => _ = self.read_bytes(1)?,
            FRAME => _ = self.read_bytes(size_of::<u64>())?,
            MARK => self.marks.push(self.stack.len()),
            // An object's attributes, such as a state dict's `_metadata`, are discarded.
            BUILD => _ = self.pop()?,
            BINPUT | LONG_BINPUT => {
                let key = self.read_unsigned(if code == BINPUT { 1 } else { 4 })?;
                self.memo.insert(key, self.top()?);
            }
            MEMOIZE => {
                let key = self.memo.len();
                self.memo.insert(key, self.top()?);
            }
            BINGET | LONG_BINGET => {
                let key = self.read_unsigned(if code == BINGET { 1 } else { 4 })?;
                let object = *self.memo.get(&key).ok_or_else(malformed)?;
                self.stack.push(object);
            }
            APPEND | APPENDS => {
                let new_items = if code == APPEND { self.pop_many(1)? } else { self.pop_to_mark()? };
                let list = self.top()?;
                match &mut self.objects[list] {
                    PickleObject::Sequence(items) => items.extend(new_items),
                    _ => return Err(malformed()),
                }
            }
            SETITEM | SETITEMS => {
                let new_items = if code == SETITEM { self.pop_many(2)? } else { self.pop_to_mark()? };
                let dictionary = self.top()?;
                match &mut self.objects[dictionary] {
                    PickleObject::Dictionary(items) if new_items.len().is_multiple_of(2) => items.extend(new_items),
                    _ => return Err(malformed()),
                }
            }
            other => return Err(format!("has pickle instruction {other:#04x}, which plain weights never need")),
        }
        Ok(())
    }

    fn global(&self, module: &str, name: &'a str) -> PickleResult<PickleObject<'a>> {
        if !(self.is_allowed_global)(module, name) {
            let full_name = escape_for_terminal(&excerpt(&format!("{module}.{name}"), 80));
            return Err(format!("asks to run {full_name}, and inferlab never runs a checkpoint's code"));
        }
        Ok(PickleObject::Global(name))
    }

    fn read_bytes(&mut self, count: usize) -> PickleResult<&'a [u8]> {
        self.input.split_off(..count).ok_or_else(malformed)
    }

    /// Reads a little-endian integer of `size` bytes.
    fn read_unsigned(&mut self, size: usize) -> PickleResult<usize> {
        Ok(self.read_bytes(size)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn read_length_prefixed(&mut self, prefix_size: usize) -> PickleResult<&'a [u8]> {
        let length = self.read_unsigned(prefix_size)?;
        self.read_bytes(length)
    }

    fn read_line(&mut self) -> PickleResult<&'a str> {
        let end = memchr::memchr(b'\n', self.input).ok_or_else(malformed)?;
        decode_utf8(&self.read_bytes(end + 1)?[..end])
    }

    fn top(&self) -> PickleResult<ObjectId> {
        self.stack.last().copied().ok_or_else(malformed)
    }

    fn pop(&mut self) -> PickleResult<ObjectId> {
        self.stack.pop().ok_or_else(malformed)
    }

    fn pop_string(&mut self) -> PickleResult<&'a str> {
        let id = self.pop()?;
        match self.objects[id] {
            PickleObject::String(string) => Ok(string),
            _ => Err(malformed()),
        }
    }

    /// Removes the top `count` objects, and returns them in the order in which they were pushed.
    fn pop_many(&mut self, count: usize) -> PickleResult<Vec<ObjectId>> {
        let start = self.stack.len().checked_sub(count).ok_or_else(malformed)?;
        Ok(self.stack.split_off(start))
    }

    fn pop_to_mark(&mut self) -> PickleResult<Vec<ObjectId>> {
        let mark = self.marks.pop().ok_or_else(malformed)?;
        let count = self.stack.len().checked_sub(mark).ok_or_else(malformed)?;
        self.pop_many(count)
    }
}

fn malformed() -> String {
    "has a damaged pickle".into()
}

fn decode_utf8(bytes: &[u8]) -> PickleResult<&str> {
    str::from_utf8(bytes).map_err(|_| malformed())
}

/// Decodes a little-endian two's-complement integer of any length. No tensor needs one that exceeds 64 bits.
fn decode_long(bytes: &[u8]) -> PickleObject<'static> {
    if bytes.len() > size_of::<i64>() {
        return PickleObject::Other;
    }
    let is_negative = bytes.last().is_some_and(|&byte| (byte as i8).is_negative());
    let mut extended = [if is_negative { 0xff } else { 0 }; size_of::<i64>()];
    extended[..bytes.len()].copy_from_slice(bytes);
    PickleObject::Integer(i64::from_le_bytes(extended))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing;

    #[test]
    fn a_global_that_is_not_allowed_is_rejected_under_either_opcode() {
        let with_global: &[u8] = b"\x80\x02cos\nsystem\nX\x02\0\0\0ls\x85R.";
        let with_stack_global: &[u8] = b"\x80\x04\x8c\x02os\x8c\x06system\x93.";
        for pickle in [with_global, with_stack_global] {
            assert!(parse(pickle, |module, _| module == "torch").unwrap_err().contains("asks to run os.system"));
        }
    }

    #[test]
    fn integers_of_every_size_keep_their_sign() {
        let pickle = parse(b"K\xffM\0\x01J\xfe\xff\xff\xff\x8a\x05\0\0\0\0\x01\x8a\x01\xfd.", |_, _| false).unwrap();
        assert_eq!(pickle.objects, [255, 256, -2, 1 << 32, -3].map(PickleObject::Integer));
    }

    const OPCODES_AND_OPERANDS: &[u8] = b"N(tK\0\x01q}]hsuaeRQb.\x85\x86\x93\x94\x8a\x8c";

    proptest! {
        #![proptest_config(testing::proptest_config(2000))]

        #[test]
        fn any_instructions_give_an_error_or_an_object(
            bytes in prop::collection::vec(prop::sample::select(OPCODES_AND_OPERANDS), 0..24),
        ) {
            if let Ok(pickle) = parse(&bytes, |_, _| true) {
                prop_assert!(pickle.root < pickle.objects.len());
            }
        }
    }
}
