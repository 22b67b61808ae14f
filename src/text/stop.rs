//! Finds stop sequences in streamed text, wherever the token boundaries fall.

/// Holds back text that may be the start of a stop sequence, so that none of one is ever shown.
pub(crate) struct StopFilter {
    sequences: Vec<String>,
    held: String,
}

impl StopFilter {
    pub fn new(sequences: &[String]) -> Self {
        Self { sequences: sequences.iter().filter(|stop| !stop.is_empty()).cloned().collect(), held: String::new() }
    }

    /// The text that is now safe to show, and whether a stop sequence followed it.
    pub fn push(&mut self, text: &str) -> (String, bool) {
        self.held.push_str(text);
        if let Some(start) = self.sequences.iter().filter_map(|stop| self.held.find(stop)).min() {
            self.held.truncate(start);
            return (self.finish(), true);
        }
        let may_start = |at: &usize| self.sequences.iter().any(|stop| stop.starts_with(&self.held[*at..]));
        let safe = self.held.char_indices().map(|(at, _)| at).find(may_start).unwrap_or(self.held.len());
        (self.held.drain(..safe).collect(), false)
    }

    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sequence_that_spans_tokens_is_never_shown() {
        let mut filter = StopFilter::new(&["東京!".into(), "zz".into()]);
        assert_eq!(filter.push("to 東"), ("to ".into(), false));
        assert_eq!(filter.push("京"), (String::new(), false));
        assert_eq!(filter.push("? 東京"), ("東京? ".into(), false));
        assert_eq!(filter.push("! zz"), (String::new(), true));
    }

    #[test]
    fn a_false_start_is_released_at_the_end() {
        let mut filter = StopFilter::new(&["end".into()]);
        assert_eq!(filter.push("ten"), ("t".into(), false));
        assert_eq!(filter.finish(), "en");
    }
}
