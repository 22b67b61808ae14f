//! RWKV's World tokenizer, which takes the longest token that matches at each position.

use std::collections::{BTreeMap, HashMap};

/// The index of a node in the trie of tokens.
type TrieNode = u32;
const ROOT: TrieNode = 0;

/// A vocabulary, with a trie of its tokens' bytes.
pub(super) struct WorldTokenizer {
    /// The bytes of each token, by id. An id that the vocabulary leaves out, such as the EOS token's, has none.
    pub tokens: Vec<Vec<u8>>,
    /// The child that follows a node for a byte.
    children: HashMap<(TrieNode, u8), TrieNode, ahash::RandomState>,
    /// The id of the token that ends at each node.
    token_at_node: Vec<Option<u32>>,
}

impl WorldTokenizer {
    /// Builds the tokenizer from the bytes of each token, by id.
    pub fn new(vocabulary: BTreeMap<u32, Vec<u8>>) -> Self {
        let mut tokenizer = Self { tokens: Vec::new(), children: HashMap::default(), token_at_node: vec![None] };
        for (id, bytes) in vocabulary {
            tokenizer.insert(id, bytes);
        }
        tokenizer
    }

    /// Adds a token, whose id must be greater than all earlier ones.
    fn insert(&mut self, id: u32, bytes: Vec<u8>) {
        let mut node = ROOT;
        for &byte in &bytes {
            node = *self.children.entry((node, byte)).or_insert_with(|| {
                let new_node = self.token_at_node.len() as TrieNode;
                self.token_at_node.push(None);
                new_node
            });
        }
        self.token_at_node[node as usize] = Some(id);

        self.tokens.resize(id as usize, Vec::new());
        self.tokens.push(bytes);
    }

    /// Returns each token's id with the byte offset at which it starts. The error is a byte that no token covers.
    pub fn tokenize(&self, text: &str) -> Result<Vec<(u32, usize)>, u8> {
        let bytes = text.as_bytes();
        let mut tokens = Vec::new();
        let mut offset = 0;
        while offset < bytes.len() {
            let id = self.longest_match(&bytes[offset..]).ok_or(bytes[offset])?;
            tokens.push((id, offset));
            offset += self.tokens[id as usize].len();
        }
        Ok(tokens)
    }

    /// Returns the id of the longest token that `bytes` start with.
    fn longest_match(&self, bytes: &[u8]) -> Option<u32> {
        let mut node = ROOT;
        let mut longest = None;
        for &byte in bytes {
            let Some(&child) = self.children.get(&(node, byte)) else { break };
            node = child;
            longest = self.token_at_node[node as usize].or(longest);
        }
        longest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_matching_token_wins() {
        let vocabulary = [(1, "a"), (6, "ab"), (7, "abab"), (8, "b")].map(|(id, token)| (id, token.into()));
        let tokenizer = WorldTokenizer::new(vocabulary.into());
        assert_eq!(tokenizer.tokenize("ababababa"), Ok(vec![(7, 0), (7, 4), (1, 8)]));
        assert_eq!(tokenizer.tokenize("aba"), Ok(vec![(6, 0), (1, 2)]));
        assert_eq!(tokenizer.tokenize("az"), Err(b'z'));
    }
}
