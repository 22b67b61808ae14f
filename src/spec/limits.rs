//! How large a YAML document may be. It is measured before any of it is built, as a few aliases can stand for gigabytes.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor};

use crate::{progress::bytes, text::file::Limit};

pub(super) const FILE: Limit = Limit {
    bytes: 1 << 20,
    of: "a spec, a catalog or a config",
    fix: "check that this is the right file; prompts go in a file of their own, under `source`",
};
pub(super) const DEEPEST: usize = 64;
/// Keys count too.
pub(super) const MOST_VALUES: usize = 20_000;
/// Each problem that is shown is found by parsing the file again.
pub(super) const MOST_PROBLEMS: usize = 50;
const MOST_TEXT_BYTES: usize = 4 << 20;
const MOST_DIGITS: usize = 4096;
const MOST_TAGS: usize = 16;

/// A limit that a document is past.
#[derive(Clone, Copy)]
pub(super) enum Excess {
    Length,
    Depth,
    Values,
    Text,
    Digits,
    Tags,
}

impl Excess {
    /// What shows without parsing. The parser reads a number again for each alias, and compares all pairs of directives.
    pub fn in_text(text: &str) -> Option<Self> {
        if text.chars().count() as u64 > FILE.bytes {
            Some(Self::Length)
        } else if text.as_bytes().split(|byte| !byte.is_ascii_digit()).any(|run| run.len() > MOST_DIGITS) {
            Some(Self::Digits)
        } else {
            (text.matches("%TAG").count() > MOST_TAGS).then_some(Self::Tags)
        }
    }

    pub fn cause(self) -> String {
        let expanded = "once its aliases and variables are written out";
        match self {
            Self::Length => format!("the document is longer than {}", bytes(FILE.bytes)),
            Self::Depth => format!("this is nested more than {DEEPEST} levels deep"),
            Self::Values => format!("the document has more than {MOST_VALUES} keys and values, {expanded}"),
            Self::Text => format!("the document has more than {} of text, {expanded}", bytes(MOST_TEXT_BYTES as u64)),
            Self::Digits => format!("the document has a number of more than {MOST_DIGITS} digits"),
            Self::Tags => format!("the document has more than {MOST_TAGS} %TAG directives"),
        }
    }

    pub fn fix(self) -> &'static str {
        match self {
            Self::Length | Self::Digits => "shorten it",
            Self::Depth => "nest it less, close its brackets, and use no alias inside its own anchor",
            Self::Values | Self::Text => "use shorter lists and fewer aliases",
            Self::Tags => "remove them",
        }
    }
}

/// Walks a document as far as the first limit, and keeps none of it.
#[derive(Default)]
pub(super) struct Meter {
    depth: usize,
    values: usize,
    text_bytes: usize,
}

impl Meter {
    pub fn excess(&self) -> Option<Excess> {
        if self.depth > DEEPEST {
            Some(Excess::Depth)
        } else if self.values > MOST_VALUES {
            Some(Excess::Values)
        } else {
            (self.text_bytes > MOST_TEXT_BYTES).then_some(Excess::Text)
        }
    }

    fn count<E: Error>(&mut self, text_bytes: usize) -> Result<(), E> {
        self.values += 1;
        self.text_bytes += text_bytes;
        self.excess().map_or(Ok(()), |excess| Err(E::custom(excess.cause())))
    }

    fn nested<E: Error>(&mut self, inside: impl FnOnce(&mut Self) -> Result<(), E>) -> Result<(), E> {
        self.depth += 1;
        self.count::<E>(0)?;
        inside(self)?;
        self.depth -= 1;
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Meter {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, node: D) -> Result<(), D::Error> {
        node.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident($($kind:ty)?)),*) => {
        $(fn $visit<E: Error>(self $(, _: $kind)?) -> Result<(), E> {
            self.count(0)
        })*
    };
}

impl<'de> Visitor<'de> for &mut Meter {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("any YAML")
    }

    scalars!(visit_unit(), visit_none(), visit_bool(bool), visit_f64(f64));
    scalars!(visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128));

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.count(text.len())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.nested(|meter| {
            while items.next_element_seed(&mut *meter)?.is_some() {}
            Ok(())
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        self.nested(|meter| {
            while entries.next_key_seed(&mut *meter)?.is_some() {
                entries.next_value_seed(&mut *meter)?;
            }
            Ok(())
        })
    }

    /// A tagged value.
    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<(), A::Error> {
        self.nested(|meter| tagged.variant_seed(&mut *meter)?.1.newtype_variant_seed(meter))
    }
}
