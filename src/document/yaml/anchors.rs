//! Refuses the aliases that `serde_yaml` would resolve to the wrong value.
//!
//! `serde_yaml` numbers an anchor by the count of distinct names before it. An anchor that reuses a name therefore
//! shares its number with the next anchor, and its aliases get that one's value: `[&a 1, &a 2, *a, &b 3]` gives `*a` as 3.

use std::collections::HashSet;

use super::{error::ParseError, outline::Outline};
use crate::document::limits::ExceededLimit;

pub(super) fn check(text: &str, outline: &Outline) -> Result<(), ParseError> {
    // The last anchor has no next one, so its aliases are always right.
    let Some((_, followed_nodes)) = outline.anchored_nodes.split_last() else { return Ok(()) };
    let lines: Vec<Vec<char>> =
        text.replace("\r\n", "\n").split_inclusive(['\n', '\r']).map(|line| line.chars().collect()).collect();

    let mut names = HashSet::new();
    let mut misread_nodes = HashSet::new();
    for &node in followed_nodes {
        let start = outline.nodes[node].position;
        let rest_of_text = lines.iter().skip(start.line - 1).flatten().skip(start.column - 1);
        if !names.insert(first_anchor_name(rest_of_text.copied())) {
            misread_nodes.insert(node);
        }
    }
    match outline.aliases.iter().find(|alias| misread_nodes.contains(&alias.node)) {
        Some(alias) => Err(ParseError::over_limit(ExceededLimit::ReusedAnchor, Some(alias.position))),
        None => Ok(()),
    }
}

/// Returns the name after the first `&`. The parser's events do not have it.
fn first_anchor_name(text: impl Iterator<Item = char>) -> String {
    let after_ampersand = text.skip_while(|&character| character != '&').skip(1);
    after_ampersand.take_while(|&character| character.is_ascii_alphanumeric() || "_-".contains(character)).collect()
}
