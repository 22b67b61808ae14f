//! RWKV's World tokenizer: at each place, the longest token that matches.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;

use crate::error::{Error, Result};

const LARGEST_ID: u32 = 1 << 24;

pub(super) struct World {
    /// By id. One that the vocabulary leaves out, such as the end token, is empty.
    pub tokens: Vec<Vec<u8>>,
    /// A tree of the tokens: from a node and a byte to the next node. The root is 0.
    edges: HashMap<(u32, u8), u32, ahash::RandomState>,
    /// The token that ends at each node.
    ends: Vec<Option<u32>>,
}

impl World {
    /// Whether the file starts with an id, as both of its forms do and a `tokenizer.json` does not.
    pub fn is_vocabulary(text: &str) -> bool {
        text.trim_start_matches(|c: char| c.is_whitespace() || "{\"".contains(c))
            .starts_with(|c: char| c.is_ascii_digit())
    }

    /// Reads JSON from id to text or bytes, or lines of an id, a Python literal and its length.
    pub fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Spelling {
            Text(String),
            Bytes(Vec<u8>),
        }
        let unusable =
            |cause: String| Error::input(format!("not a usable World vocabulary: {cause}")).fix("download it again");
        let listed: BTreeMap<u32, Vec<u8>> = if text.trim_start().starts_with('{') {
            let json: BTreeMap<u32, Spelling> =
                serde_json::from_str(text).map_err(|error| unusable(error.to_string()))?;
            let bytes = |spelling| match spelling {
                Spelling::Text(text) => text.into_bytes(),
                Spelling::Bytes(bytes) => bytes,
            };
            json.into_iter().map(|(id, spelling)| (id, bytes(spelling))).collect()
        } else {
            let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
            let wrong =
                |number| unusable(format!("line {number} is not an id, a quoted token and its length in bytes"));
            lines.map(|(number, line)| parse_line(line.trim()).ok_or_else(|| wrong(number))).collect::<Result<_>>()?
        };
        let mut world = Self { tokens: Vec::new(), edges: HashMap::default(), ends: vec![None] };
        for (id, bytes) in listed {
            if id > LARGEST_ID {
                return Err(unusable(format!("id {id} is above {LARGEST_ID}")));
            }
            world.insert(id, bytes);
        }
        Ok(world)
    }

    /// Ids come in rising order.
    fn insert(&mut self, id: u32, bytes: Vec<u8>) {
        let node = bytes.iter().fold(0, |node, &byte| {
            *self.edges.entry((node, byte)).or_insert_with(|| {
                self.ends.push(None);
                self.ends.len() as u32 - 1
            })
        });
        self.ends[node as usize] = Some(id);
        self.tokens.resize(id as usize, Vec::new());
        self.tokens.push(bytes);
    }

    /// Each token's id and the byte at which it starts, or a byte that no token covers.
    pub fn locate(&self, text: &str) -> Result<Vec<(u32, usize)>, u8> {
        let (mut found, mut start, bytes) = (Vec::new(), 0, text.as_bytes());
        while start < bytes.len() {
            let path = bytes[start..]
                .iter()
                .scan(0, |node, &byte| self.edges.get(&(*node, byte)).map(|&next| *node = next).map(|()| *node));
            let id = path.filter_map(|node| self.ends[node as usize]).last().ok_or(bytes[start])?;
            found.push((id, start));
            start += self.tokens[id as usize].len();
        }
        Ok(found)
    }
}

fn parse_line(line: &str) -> Option<(u32, Vec<u8>)> {
    let (id, rest) = line.split_once(' ')?;
    let (literal, length) = rest.rsplit_once(' ')?;
    let (is_bytes, quoted) = literal.strip_prefix('b').map_or((false, literal), |quoted| (true, quoted));
    let quote = quoted.chars().next().filter(|c| "'\"".contains(*c))?;
    let (mut chars, mut bytes) = (quoted[1..].strip_suffix(quote)?.chars(), Vec::new());
    while let Some(c) = chars.next() {
        let code = match (c == '\\').then(|| chars.next()) {
            None => c.into(),
            Some(escape) => match escape? {
                'n' => 10,
                'r' => 13,
                't' => 9,
                width @ ('x' | 'u' | 'U') => {
                    let digits = 2 << "xuU".find(width)?;
                    (0..digits).try_fold(0, |code, _| Some(code << 4 | chars.next()?.to_digit(16)?))?
                }
                other => other.into(),
            },
        };
        match is_bytes {
            true => bytes.push(code.try_into().ok()?),
            false => bytes.extend(char::from_u32(code)?.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    (length.parse() == Ok(bytes.len())).then_some((id.parse().ok()?, bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_give_the_same_tokens_and_the_longest_wins() {
        let json = r#"{"1": "a", "2": "'\n", "3": [195], "4": "\u00a0 é", "6": "ab", "7": "abab", "8": "b"}"#;
        let lines = "1 'a' 1\r\n2 \"'\\n\" 2\n3 b'\\xc3' 1\n4 '\\xa0 é' 5\n6 'ab' 2\n7 'a\\u0062ab' 4\n8 'b' 1\n";
        let [json, lines] = [json, lines].map(|text| World::parse(text).unwrap());
        assert_eq!(json.tokens, lines.tokens);
        assert_eq!(json.locate("ababababa"), Ok(vec![(7, 0), (7, 4), (1, 8)]));
        assert_eq!((json.locate("aba"), json.locate("az")), (Ok(vec![(6, 0), (1, 2)]), Err(b'z')));
        assert!(World::parse("1 'a' 1\n2 'bc' 1").err().unwrap().to_string().contains("line 2"));
    }
}
