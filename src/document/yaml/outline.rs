//! Builds a tree of a YAML text's nodes and their positions from the events of `saphyr-parser`.

use std::collections::HashMap;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, Tag};

use crate::document::limits::MAX_VALUES;

/// A place in a text. Lines and columns count from 1, and columns count characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::document) struct Position {
    pub line: usize,
    pub column: usize,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };

    /// Returns the byte offset of the column in `line_text`, or the length of a line that is shorter.
    pub fn byte_offset_in(self, line_text: &str) -> usize {
        let character = line_text.char_indices().nth(self.column.saturating_sub(1));
        character.map_or(line_text.len(), |(offset, _)| offset)
    }
}

impl From<Marker> for Position {
    fn from(marker: Marker) -> Self {
        Self { line: marker.line(), column: marker.col() + 1 }
    }
}

/// An index into [`Outline::nodes`].
pub(super) type NodeId = usize;

/// The top node of a document.
pub(super) const ROOT: NodeId = 0;

pub(super) enum NodeKind {
    /// A value that was left out, as after the colon of `key:`.
    Empty,
    Scalar(String),
    Sequence,
    Mapping,
}

pub(super) struct Node {
    pub kind: NodeKind,
    /// The start of the node, including its anchor and its tag.
    pub position: Position,
    /// The name of a tag such as `!Manual`. Standard tags such as `!!str` are not kept.
    pub local_tag: Option<String>,
    /// The items of a sequence, or the alternating keys and values of a mapping.
    ///
    /// An alias appears as the id of the node that it stands for, so a node can be its own descendant.
    pub children: Vec<NodeId>,
}

pub(super) struct Alias {
    pub position: Position,
    /// The node that the alias stands for.
    pub node: NodeId,
}

/// The nodes of the first document in a text, with aliases left unexpanded.
#[derive(Default)]
pub(super) struct Outline {
    pub nodes: Vec<Node>,
    /// The nodes that have an anchor, in the order of the text.
    pub anchored_nodes: Vec<NodeId>,
    pub aliases: Vec<Alias>,
    /// Where the parser met a syntax error, if it did. The nodes from there on are missing.
    pub error_position: Option<Position>,
}

impl Outline {
    /// Parses `text` as far as its first syntax error, or until it has more nodes than a document may have.
    pub fn parse(text: &str) -> Self {
        let mut builder = OutlineBuilder::default();
        for event in Parser::new_from_str(text) {
            match event {
                Ok((Event::DocumentEnd, _)) => break,
                Ok(_) if builder.outline.nodes.len() > MAX_VALUES => break,
                Ok((event, span)) => builder.add_event(event, span.start.into()),
                Err(error) => {
                    builder.outline.error_position = Some((*error.marker()).into());
                    break;
                }
            }
        }
        builder.outline
    }
}

#[derive(Default)]
struct OutlineBuilder {
    outline: Outline,
    /// The sequences and mappings that have started and not yet ended, outermost first.
    open_collections: Vec<NodeId>,
    /// The node for each of the parser's anchor ids.
    anchors: HashMap<usize, NodeId>,
}

impl OutlineBuilder {
    /// The parser gives this anchor id to a node without an anchor.
    const NO_ANCHOR: usize = 0;

    fn add_event(&mut self, event: Event, position: Position) {
        match event {
            Event::Scalar(text, ScalarStyle::Plain, Self::NO_ANCHOR, None) if text.is_empty() => {
                self.add_node(NodeKind::Empty, position, Self::NO_ANCHOR, None);
            }
            Event::Scalar(text, _, anchor, tag) => {
                self.add_node(NodeKind::Scalar(text.into_owned()), position, anchor, tag.as_deref());
            }
            Event::SequenceStart(anchor, tag) => {
                let id = self.add_node(NodeKind::Sequence, position, anchor, tag.as_deref());
                self.open_collections.push(id);
            }
            Event::MappingStart(anchor, tag) => {
                let id = self.add_node(NodeKind::Mapping, position, anchor, tag.as_deref());
                self.open_collections.push(id);
            }
            Event::SequenceEnd | Event::MappingEnd => {
                self.open_collections.pop();
            }
            Event::Alias(anchor) => {
                if let Some(&id) = self.anchors.get(&anchor) {
                    self.add_to_parent(id);
                    self.outline.aliases.push(Alias { position, node: id });
                }
            }
            // The loop stops at the end of a document, so only a text without any document gets this far.
            Event::StreamEnd => {
                self.add_node(NodeKind::Empty, position, Self::NO_ANCHOR, None);
            }
            Event::Nothing | Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => {}
        }
    }

    fn add_node(&mut self, kind: NodeKind, position: Position, anchor: usize, tag: Option<&Tag>) -> NodeId {
        let id = self.outline.nodes.len();
        let local_tag = tag.filter(|tag| tag.handle == "!").map(|tag| tag.suffix.clone());
        self.outline.nodes.push(Node { kind, position, local_tag, children: Vec::new() });
        if anchor != Self::NO_ANCHOR {
            self.anchors.insert(anchor, id);
            self.outline.anchored_nodes.push(id);
        }
        self.add_to_parent(id);
        id
    }

    fn add_to_parent(&mut self, child: NodeId) {
        if let Some(&parent) = self.open_collections.last() {
            self.outline.nodes[parent].children.push(child);
        }
    }
}
