//! Finds where in a YAML text a key or a value is written.

use std::collections::HashSet;

use super::{
    lenient,
    outline::{Node, NodeId, NodeKind, Position, ROOT},
};
use crate::document::problem::EntryPart;

/// The positions of all keys and values in one text.
pub(in crate::document) struct PositionIndex<'a> {
    lines: Vec<&'a str>,
    nodes: Vec<Node>,
}

/// The nodes of one entry of a mapping.
struct MappingEntry {
    key: NodeId,
    value: NodeId,
}

impl<'a> PositionIndex<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { lines: text.lines().collect(), nodes: lenient::parse_outline(text).nodes }
    }

    /// Returns where the key or the value at `path` starts. A list item has no key, so it gives its own start.
    ///
    /// An alias leads to its anchor. Keys that a `<<` merges in are not found.
    pub fn find(&self, path: &[String], part: EntryPart) -> Option<Position> {
        let mut node = self.nodes.get(ROOT)?;
        let mut key_node = None;
        for key in path {
            match node.kind {
                // A path inside a tagged value has the tag as one more key, so it does not match the text.
                _ if node.local_tag.is_some() => return None,
                NodeKind::Mapping => {
                    let entry = entries(node).find(|entry| self.scalar_text(entry.key) == Some(key))?;
                    key_node = Some(&self.nodes[entry.key]);
                    node = &self.nodes[entry.value];
                }
                NodeKind::Sequence => {
                    let index: usize = key.parse().ok()?;
                    key_node = None;
                    node = &self.nodes[*node.children.get(index)?];
                }
                NodeKind::Empty | NodeKind::Scalar(_) => return None,
            }
        }
        Some(match (key_node, &node.kind) {
            (Some(key_node), _) if part == EntryPart::Key => key_node.position,
            (Some(key_node), NodeKind::Sequence) if key_node.position.line < node.position.line => {
                self.start_of_block_sequence(node.position)
            }
            (_, NodeKind::Empty) => self.start_of_empty_value(node.position),
            _ => node.position,
        })
    }

    /// Returns the first repeated key of the block mapping that starts at `mapping_start`, if there is one.
    pub fn find_repeated_key(&self, mapping_start: Position) -> Option<Position> {
        let is_the_mapping = |node: &&Node| matches!(node.kind, NodeKind::Mapping) && node.position == mapping_start;
        let mapping = self.nodes.iter().find(is_the_mapping)?;
        let mut seen_keys = HashSet::new();
        // The last key counts even if a syntax error left it without a value.
        for &key_id in mapping.children.iter().step_by(2) {
            if let Some(key) = self.scalar_text(key_id)
                && !seen_keys.insert(key)
            {
                let position = self.nodes[key_id].position;
                return (position.column == mapping_start.column).then_some(position);
            }
        }
        None
    }

    /// Returns the rest of the line from `position` on.
    pub fn rest_of_line(&self, position: Position) -> &'a str {
        let line = self.line(position);
        &line[position.byte_offset_in(line)..]
    }

    fn line(&self, position: Position) -> &'a str {
        self.lines.get(position.line - 1).unwrap_or(&"")
    }

    fn scalar_text(&self, id: NodeId) -> Option<&str> {
        match &self.nodes[id].kind {
            NodeKind::Scalar(text) => Some(text),
            NodeKind::Empty | NodeKind::Sequence | NodeKind::Mapping => None,
        }
    }

    /// Moves back to the first dash. The parser starts a list that is level with its key only after that dash.
    fn start_of_block_sequence(&self, position: Position) -> Position {
        let line = self.line(position);
        let content = line.trim_start_matches(' ');
        if content.starts_with('-') {
            Position { column: line.len() - content.len() + 1, ..position }
        } else {
            position
        }
    }

    /// Moves to where a missing value would be typed. The parser puts it on its colon, or at the end of a dash's line.
    fn start_of_empty_value(&self, position: Position) -> Position {
        if let Some(after_colon) = self.rest_of_line(position).strip_prefix(':') {
            let next_token = after_colon.trim_start_matches(' ');
            let is_in_braces = next_token.starts_with([',', '}']);
            let skipped_spaces = if is_in_braces { after_colon.len() - next_token.len() } else { 0 };
            return Position { column: position.column + 1 + skipped_spaces, ..position };
        }
        let before_comment = self.line(position).split('#').next().unwrap_or_default().trim_end();
        if before_comment.ends_with('-') {
            return Position { column: before_comment.chars().count() + 1, ..position };
        }
        position
    }
}

fn entries(mapping: &Node) -> impl Iterator<Item = MappingEntry> {
    mapping.children.chunks_exact(2).map(|pair| MappingEntry { key: pair[0], value: pair[1] })
}
