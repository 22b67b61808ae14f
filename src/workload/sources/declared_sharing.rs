//! Applies a replay's `prefix_sharing` to its entries, and checks it against their prompts.

use std::{cmp::Reverse, collections::HashMap};

use rayon::prelude::*;

use crate::{
    error::{Error, Result},
    request::Prompt,
    spec::{CachePolicy, PrefixShare},
    text::{SpecialTokens, Tokenizer},
    workload::{
        common_prefix::common_prefix_length,
        context::SourceContext,
        entry::{Entry, PrefixGroup},
    },
};

/// How many prompts are held as tokens at once.
const BATCH_ENTRIES: usize = 1024;

/// Records in each entry the length and the group of its prefix.
pub(super) fn apply(context: SourceContext, entries: &mut [Entry], share: PrefixShare) -> Result<()> {
    let group_count = share.group_count() as usize;
    // What several groups may take from a cache has been measured, and leaves out each group's first entry.
    let is_prefix_reusable = group_count == 1 || context.spec.cache == Some(CachePolicy::Primed);
    for entry in entries.iter_mut() {
        let metadata = &mut entry.metadata;
        metadata.shared_length = share.shared_tokens(metadata.input_length);
        metadata.prefix_group = Some(PrefixGroup::from_index(0));
        if is_prefix_reusable {
            metadata.reusable_length = metadata.reusable_length.max(metadata.shared_length);
        }
    }
    if context.tokenizer.estimated_tokens_per_word().is_none() {
        return group_by_tokens(entries, group_count, context.tokenizer);
    }
    context.progress.notice("`source.prefix_sharing` is taken on trust, as checking it needs exact tokens");
    if group_count > 1 {
        group_by_bytes(entries);
    }
    Ok(())
}

/// The prompt with the longest prefix of its group.
struct GroupReference {
    label: String,
    tokens: Vec<u32>,
}

/// Puts each entry into the first group whose longest prefix starts with its own. There may be `group_count` groups.
fn group_by_tokens(entries: &mut [Entry], group_count: usize, tokenizer: &Tokenizer) -> Result<()> {
    tokenizer.prefetch(entries.iter().filter_map(|entry| match &entry.prompt {
        Prompt::Text(text) => Some(text),
        Prompt::Chat(_) | Prompt::Batch(_) => None,
    }))?;
    let mut longest_first: Vec<&mut Entry> = entries.iter_mut().collect();
    longest_first.sort_by_key(|entry| Reverse(entry.metadata.shared_length));

    let mut references: Vec<GroupReference> = Vec::new();
    for batch in longest_first.chunks_mut(BATCH_ENTRIES) {
        let encoded: Vec<Result<Vec<u32>>> = batch.par_iter().map(|entry| encode(entry, tokenizer)).collect();
        for (entry, tokens) in batch.iter_mut().zip(encoded) {
            let tokens = tokens?;
            let declared = entry.metadata.shared_length as usize;
            if tokens.len() < declared {
                let cause = format!("it has {} tokens, and `prefix_sharing` declares {declared}", tokens.len());
                return Err(sharing_error(entry, &cause));
            }
            let known_group = references.iter().position(|reference| reference.tokens.starts_with(&tokens[..declared]));
            if known_group.is_none() && references.len() == group_count {
                return Err(no_group_error(entry, &tokens, &references));
            }
            entry.metadata.prefix_group = Some(PrefixGroup::from_index(known_group.unwrap_or(references.len())));
            if known_group.is_none() {
                references.push(GroupReference { label: entry.label(), tokens });
            }
        }
    }
    Ok(())
}

/// Groups the entries by the start of their text. A prefix has at least as many bytes as tokens.
fn group_by_bytes(entries: &mut [Entry]) {
    let shortest = entries.iter().map(|entry| entry.metadata.shared_length as usize).min().unwrap_or(0);
    let mut groups: HashMap<Vec<u8>, PrefixGroup> = HashMap::new();
    for entry in entries {
        let Prompt::Text(text) = &entry.prompt else { continue };
        let new_group = PrefixGroup::from_index(groups.len());
        let opening = text.bytes().take(shortest).collect();
        entry.metadata.prefix_group = Some(*groups.entry(opening).or_insert(new_group));
    }
}

fn encode(entry: &Entry, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
    match &entry.prompt {
        Prompt::Text(text) => tokenizer.encode(text, SpecialTokens::Omit),
        Prompt::Chat(_) | Prompt::Batch(_) => {
            Err(sharing_error(entry, "`prefix_sharing` cannot be checked on messages"))
        }
    }
}

fn no_group_error(entry: &Entry, tokens: &[u32], references: &[GroupReference]) -> Error {
    let shared_with = |reference: &GroupReference| common_prefix_length(tokens, &reference.tokens);
    let closest = references.iter().max_by_key(|reference| shared_with(reference)).expect("there is a group");
    let mut cause = format!(
        "it shares {} tokens with {}, and `prefix_sharing` declares {}",
        shared_with(closest),
        closest.label,
        entry.metadata.shared_length
    );
    if references.len() > 1 {
        cause += &format!(" in one of {} `groups`", references.len());
    }
    sharing_error(entry, &cause)
}

fn sharing_error(entry: &Entry, cause: &str) -> Error {
    Error::input(format!("{}: {cause}", entry.label()))
        .fix("correct `source.prefix_sharing` or the `tokenizer`, or remove the declaration")
}
