//! Measures a document on its outline before any value is built, because a few aliases can stand for gigabytes.

use super::{
    error::ParseError,
    outline::{NodeId, NodeKind, Outline, ROOT},
};
use crate::document::limits::SizeCounter;

/// Checks the size that the document has with its aliases expanded. The error is at the first node over a limit.
pub(super) fn check(outline: &Outline) -> Result<(), ParseError> {
    if outline.nodes.is_empty() {
        return Ok(());
    }
    count_node(outline, ROOT, &mut SizeCounter::default())
}

/// Counts a node and its descendants. The limits bound both the recursion and the number of nodes that are visited.
fn count_node(outline: &Outline, id: NodeId, counter: &mut SizeCounter) -> Result<(), ParseError> {
    let node = &outline.nodes[id];
    let error_at_node = |limit| ParseError::over_limit(limit, Some(node.position));
    // A tagged value is read as a mapping from the tag to the value.
    if let Some(tag) = &node.local_tag {
        counter.enter_collection().map_err(error_at_node)?;
        counter.add_value(tag.len()).map_err(error_at_node)?;
    }
    match &node.kind {
        NodeKind::Empty => counter.add_value(0).map_err(error_at_node)?,
        NodeKind::Scalar(text) => counter.add_value(text_bytes(text)).map_err(error_at_node)?,
        NodeKind::Sequence | NodeKind::Mapping => {
            counter.enter_collection().map_err(error_at_node)?;
            for &child in &node.children {
                count_node(outline, child, counter)?;
            }
            counter.leave_collection();
        }
    }
    if node.local_tag.is_some() {
        counter.leave_collection();
    }
    Ok(())
}

/// Returns how much a scalar adds to the document's text. Numbers, booleans and nulls are not stored as text.
fn text_bytes(scalar: &str) -> usize {
    let is_number = scalar.parse::<f64>().is_ok_and(f64::is_finite);
    if is_number || matches!(scalar, "true" | "false" | "null" | "~") { 0 } else { scalar.len() }
}
