//! Makes the HdrHistograms of samples, and packs them so that hundreds of groups can each have their own.

use hdrhistogram::{
    Histogram,
    serialization::{Deserializer, Serializer, V2Serializer},
};

const SIGNIFICANT_DIGITS: u8 = 3;
/// This many values wait in a list, so that the cost of unpacking is spread over them.
const MAX_RECENT_VALUES: usize = 1024;

pub(super) fn empty_histogram() -> Histogram<u64> {
    Histogram::new(SIGNIFICANT_DIGITS).expect("three significant digits are supported")
}

pub(super) fn record(histogram: &mut Histogram<u64>, value: u64) {
    histogram.record(value).expect("the histogram grows to hold any value up to the maximum");
}

/// A histogram in its serialized form, which takes about a byte for each bucket that has a value, and not eight for
/// every bucket.
#[derive(Clone, Default)]
pub(super) struct PackedHistogram {
    /// This is empty until the first values are packed.
    bytes: Box<[u8]>,
    recent: Vec<u64>,
}

impl PackedHistogram {
    pub fn pack(histogram: &Histogram<u64>) -> Self {
        let mut bytes = Vec::new();
        V2Serializer::new().serialize(histogram, &mut bytes).expect("writing to memory cannot fail");
        Self { bytes: bytes.into(), recent: Vec::new() }
    }

    pub fn add(&mut self, value: u64) {
        self.recent.push(value);
        if self.recent.len() >= MAX_RECENT_VALUES {
            *self = Self::pack(&self.unpack());
        }
    }

    pub fn unpack(&self) -> Histogram<u64> {
        let mut histogram = match &*self.bytes {
            [] => empty_histogram(),
            mut bytes => Deserializer::new().deserialize(&mut bytes).expect("`pack` wrote these bytes"),
        };
        // The serialized form does not say that the histogram may grow.
        histogram.auto(true);
        for &value in &self.recent {
            record(&mut histogram, value);
        }
        histogram
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_widely_spread_values_take_a_few_kilobytes() {
        let mut packed = PackedHistogram::default();
        for index in 0..50_000u64 {
            packed.add(1_000_000 + index * index % 60_000_000);
        }
        assert_eq!(packed.unpack().len(), 50_000);
        assert!(packed.bytes.len() < 8000, "{}", packed.bytes.len());
    }
}
