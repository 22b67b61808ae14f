//! Finds stop sequences in streamed text, wherever the token boundaries fall.

/// Holds back text that may be the start of a stop sequence, so that no part of one is ever emitted.
pub(crate) struct StopFilter {
    stop_sequences: Vec<String>,
    held_back: String,
}

/// The text that a [`StopFilter`] lets through.
#[derive(Debug, PartialEq)]
pub(crate) struct Released {
    pub text: String,
    /// Whether a stop sequence followed the text.
    pub is_stopped: bool,
}

impl StopFilter {
    /// Creates a filter for `stop_sequences`, ignoring any that are empty.
    pub fn new(stop_sequences: &[String]) -> Self {
        let stop_sequences = stop_sequences.iter().filter(|stop| !stop.is_empty()).cloned().collect();
        Self { stop_sequences, held_back: String::new() }
    }

    /// Adds `text`, and returns the text that is now safe to emit.
    pub fn push(&mut self, text: &str) -> Released {
        self.held_back.push_str(text);

        let earliest_stop = self.stop_sequences.iter().filter_map(|stop| self.held_back.find(stop)).min();
        if let Some(start) = earliest_stop {
            self.held_back.truncate(start);
            return Released { text: self.finish(), is_stopped: true };
        }

        let safe_length = self.partial_match_start().unwrap_or(self.held_back.len());
        Released { text: self.held_back.drain(..safe_length).collect(), is_stopped: false }
    }

    /// Returns the text that is still held back, for when the output has ended.
    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.held_back)
    }

    /// Returns the first offset from which the rest of the held text is the start of a stop sequence.
    fn partial_match_start(&self) -> Option<usize> {
        let mut offsets = self.held_back.char_indices().map(|(offset, _)| offset);
        offsets.find(|&offset| self.stop_sequences.iter().any(|stop| stop.starts_with(&self.held_back[offset..])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn not_stopped(text: &str) -> Released {
        Released { text: text.into(), is_stopped: false }
    }

    #[test]
    fn a_stop_sequence_that_spans_tokens_is_never_emitted() {
        let mut filter = StopFilter::new(&["東京!".into(), "zz".into()]);
        assert_eq!(filter.push("to 東"), not_stopped("to "));
        assert_eq!(filter.push("京"), not_stopped(""));
        assert_eq!(filter.push("? 東京"), not_stopped("東京? "));
        assert_eq!(filter.push("! zz"), Released { text: String::new(), is_stopped: true });
    }

    #[test]
    fn a_partial_match_is_released_at_the_end() {
        let mut filter = StopFilter::new(&["end".into()]);
        assert_eq!(filter.push("ten"), not_stopped("t"));
        assert_eq!(filter.finish(), "en");
    }
}
