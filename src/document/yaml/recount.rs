//! Checks the size limits again on what `serde_yaml` reads, for the texts that the two parsers read differently.
//!
//! `saphyr-parser` stops at some texts that `serde_yaml` accepts, such as a list whose `]` is not indented, so the
//! outline lacks their rest. And after an anchor's name is used twice, `serde_yaml` may resolve an alias to another node.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor};

use super::error::ParseError;
use crate::document::limits::{ExceededLimit, SizeCounter};

/// Each prefix of a long text has this many more characters than the one before it.
const PREFIX_STEP: usize = 1 << 14;

/// Checks that `serde_yaml` can read `text` within the limits. Syntax errors are left for the real parse to report.
///
/// `serde_yaml` scans all that it is given before it yields a value, in a time that grows with the square of the
/// depth. So it is given ever longer prefixes of the text, and never scans far past a limit.
pub(super) fn check(text: &str) -> Result<(), ParseError> {
    for (end, _) in text.char_indices().step_by(PREFIX_STEP).skip(1) {
        check_prefix(&text[..end])?;
    }
    check_prefix(text)
}

fn check_prefix(prefix: &str) -> Result<(), ParseError> {
    let mut documents = serde_yaml::Deserializer::from_str(prefix);
    let Some(first_document) = documents.next() else { return Ok(()) };
    let mut counter = SizeCounter::default();
    if let Err(error) = CountingVisitor(&mut counter).deserialize(first_document) {
        return counter.check().map_err(|limit| ParseError::over_limit(limit, ParseError::from(error).position));
    }
    // A second document is refused here, because the real parse would scan all of it unmeasured.
    match documents.next() {
        Some(_) => Err(ParseError::multiple_documents()),
        None => Ok(()),
    }
}

/// Walks a document as far as the first limit, and keeps none of it.
struct CountingVisitor<'a>(&'a mut SizeCounter);

fn to_serde_error<E: Error>(limit: ExceededLimit) -> E {
    E::custom(limit.message())
}

impl<'de> DeserializeSeed<'de> for CountingVisitor<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

/// Defines visitor methods that count a scalar without text.
macro_rules! count_scalars {
    ($($method:ident($($scalar:ty)?)),*) => {
        $(fn $method<E: Error>(self $(, _: $scalar)?) -> Result<(), E> {
            self.0.add_value(0).map_err(to_serde_error)
        })*
    };
}

impl<'de> Visitor<'de> for CountingVisitor<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any YAML")
    }

    count_scalars!(visit_unit(), visit_none(), visit_bool(bool), visit_f64(f64));
    count_scalars!(visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128));

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.0.add_value(text.len()).map_err(to_serde_error)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.0.enter_collection().map_err(to_serde_error::<A::Error>)?;
        while items.next_element_seed(CountingVisitor(self.0))?.is_some() {}
        self.0.leave_collection();
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        self.0.enter_collection().map_err(to_serde_error::<A::Error>)?;
        while entries.next_key_seed(CountingVisitor(self.0))?.is_some() {
            entries.next_value_seed(CountingVisitor(self.0))?;
        }
        self.0.leave_collection();
        Ok(())
    }

    /// Counts a tagged value, which `serde_yaml` presents as an enum.
    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<(), A::Error> {
        self.0.enter_collection().map_err(to_serde_error::<A::Error>)?;
        let ((), value) = tagged.variant_seed(CountingVisitor(self.0))?;
        value.newtype_variant_seed(CountingVisitor(self.0))?;
        self.0.leave_collection();
        Ok(())
    }
}
