//! A tokenizer that asks a server, and remembers the answers.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

use crate::{
    error::{Error, Result},
    mutex::lock,
};

/// A server's route that turns texts into token ids.
pub(crate) trait TokenizeRoute: Send + Sync {
    /// Returns the ids of each text, without the special tokens that the server puts around a prompt.
    fn tokenize(&self, texts: &[&str]) -> Result<Vec<Vec<u32>>>;
}

pub(super) struct ServerTokenizer {
    /// The route is dropped before the clock starts, so that nothing can call it during a run.
    route: Mutex<Option<Arc<dyn TokenizeRoute>>>,
    ids_by_text: Mutex<HashMap<String, Vec<u32>>>,
}

impl ServerTokenizer {
    pub fn new(route: Arc<dyn TokenizeRoute>) -> Self {
        Self { route: Mutex::new(Some(route)), ids_by_text: Mutex::default() }
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.prefetch(&[text])?;
        Ok(lock(&self.ids_by_text).get(text).cloned().unwrap_or_default())
    }

    /// Asks for all the texts that are not known yet, together.
    pub fn prefetch(&self, texts: &[&str]) -> Result<()> {
        let mut unknown = texts.to_vec();
        {
            let known = lock(&self.ids_by_text);
            let mut seen = HashSet::new();
            unknown.retain(|text| !text.is_empty() && !known.contains_key(*text) && seen.insert(*text));
        }
        if unknown.is_empty() {
            return Ok(());
        }
        let Some(route) = lock(&self.route).clone() else {
            return Err(Error::input("`tokenizer: server` cannot count a text once the run has started")
                .fix("set `tokenizer` to the model's hub id, tokenizer.json or .gguf file"));
        };
        let ids = route.tokenize(&unknown)?;
        lock(&self.ids_by_text).extend(unknown.into_iter().map(String::from).zip(ids));
        Ok(())
    }

    pub fn disconnect(&self) {
        *lock(&self.route) = None;
        *lock(&self.ids_by_text) = HashMap::new();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct RecordingRoute {
        calls: Mutex<Vec<String>>,
    }

    impl TokenizeRoute for RecordingRoute {
        fn tokenize(&self, texts: &[&str]) -> Result<Vec<Vec<u32>>> {
            lock(&self.calls).push(texts.join("+"));
            Ok(texts.iter().map(|text| text.bytes().map(u32::from).collect()).collect())
        }
    }

    #[test]
    fn each_text_is_sent_once_and_none_after_disconnecting() {
        let route = Arc::new(RecordingRoute::default());
        let tokenizer = ServerTokenizer::new(route.clone());
        tokenizer.prefetch(&["a", "", "bc", "a"]).unwrap();
        assert_eq!(tokenizer.encode("bc").unwrap(), [98, 99]);
        assert!(tokenizer.encode("").unwrap().is_empty());

        tokenizer.disconnect();
        assert!(tokenizer.encode("d").is_err());
        assert_eq!(*lock(&route.calls), ["a+bc"]);
    }
}
