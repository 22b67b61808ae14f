//! Allocates KV pages, and keeps computed pages in a prefix tree for reuse.
//!
//! A node of the tree is a page, identified by its parent and its tokens. Whole pages of a prefix are shared, and the
//! page in which two prompts diverge is copied, so reuse is exact to the token.

use std::collections::{BTreeMap, HashMap};

use super::{
    free_list::FreeList,
    prefix::{MIN_REUSED_TOKENS, common_prefix_len},
    request::{InitialStateId, SequenceId, SequenceRequest},
    usage::PoolUsage,
};
use crate::engine::program::{PAGE_SIZE, PageCopy};

type NodeId = u64;

pub(super) struct PageStore {
    page_count: usize,
    free_pages: FreeList,
    caches_prefixes: bool,
    initial_states: Vec<PinnedPrefix>,
    page_tables: HashMap<SequenceId, PageTable>,
    nodes: HashMap<NodeId, PrefixNode>,
    /// The nodes in key order, in which the child that shares most with some tokens is adjacent to their key.
    nodes_by_key: BTreeMap<NodeKey, NodeId>,
    /// The nodes that no sequence uses, keyed by when they lost their last user. A child precedes its parent.
    evictable: BTreeMap<u64, NodeId>,
    /// A counter that provides both node ids and timestamps.
    clock: u64,
}

/// The pages of an initial state.
struct PinnedPrefix {
    pages: Vec<u32>,
    token_count: usize,
    /// The root of the tree of the prefixes that continue this state.
    root: NodeId,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct NodeKey {
    parent: NodeId,
    tokens: Vec<u32>,
}

struct PrefixNode {
    key: NodeKey,
    page: u32,
    ref_count: usize,
    /// The node's key in `evictable`, while `ref_count` is zero.
    unused_since: u64,
}

/// The pages of one running sequence.
struct PageTable {
    pages: Vec<u32>,
    /// Whether each page belongs to the sequence, rather than to a node or to the initial state.
    is_owned: Vec<bool>,
    /// The nodes that the sequence uses, from the root down.
    path: Vec<NodeId>,
    root: NodeId,
    initial_state_tokens: usize,
    reused_tokens: usize,
}

impl PageTable {
    /// Returns the index of the first page that is not in the tree.
    fn first_uncached_page(&self) -> usize {
        self.initial_state_tokens / PAGE_SIZE + self.path.len()
    }
}

/// The part of a prompt that is computed already.
struct PrefixMatch {
    /// The nodes whose whole pages match, from the root down.
    path: Vec<NodeId>,
    /// How many tokens match, including those of the initial state.
    token_count: usize,
    /// The page that holds the matching tokens after the last whole page.
    partial_page: Option<u32>,
}

impl PageStore {
    pub fn new(page_count: usize) -> Self {
        let empty_state = PinnedPrefix { pages: Vec::new(), token_count: 0, root: 0 };
        Self {
            page_count,
            free_pages: FreeList::new(0..page_count),
            caches_prefixes: true,
            initial_states: vec![empty_state],
            page_tables: HashMap::new(),
            nodes: HashMap::new(),
            nodes_by_key: BTreeMap::new(),
            evictable: BTreeMap::new(),
            clock: 0,
        }
    }

    pub fn without_prefix_cache(page_count: usize) -> Self {
        Self { caches_prefixes: false, ..Self::new(page_count) }
    }

    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    /// Finds the longest prefix of `tokens` that is cached and worth reusing.
    fn match_prefix(&self, initial_state: &PinnedPrefix, tokens: &[u32]) -> PrefixMatch {
        let whole_state_pages = initial_state.token_count / PAGE_SIZE;
        let mut path = Vec::new();
        let mut token_count = whole_state_pages * PAGE_SIZE;
        let mut partial_page = None;
        for page_tokens in tokens[token_count..].chunks(PAGE_SIZE) {
            let parent = path.last().copied().unwrap_or(initial_state.root);
            let Some((shared_tokens, child)) = self.closest_child(parent, page_tokens) else { break };
            token_count += shared_tokens;
            if shared_tokens < PAGE_SIZE {
                partial_page = (shared_tokens > 0).then(|| self.nodes[&child].page);
                break;
            }
            path.push(child);
        }

        if token_count >= initial_state.token_count + MIN_REUSED_TOKENS {
            return PrefixMatch { path, token_count, partial_page };
        }
        PrefixMatch {
            path: Vec::new(),
            token_count: initial_state.token_count,
            partial_page: initial_state.pages.get(whole_state_pages).copied(),
        }
    }

    /// Finds the child that shares the longest prefix with `tokens`. Returns that prefix's length and the child.
    fn closest_child(&self, parent: NodeId, tokens: &[u32]) -> Option<(usize, NodeId)> {
        let key = NodeKey { parent, tokens: tokens.to_vec() };
        let before = self.nodes_by_key.range(..&key).next_back();
        let after = self.nodes_by_key.range(&key..).next();
        [before, after]
            .into_iter()
            .flatten()
            .filter(|(neighbour, _)| neighbour.parent == parent)
            .map(|(neighbour, &id)| (common_prefix_len(tokens, &neighbour.tokens), id))
            .max()
    }

    fn acquire_node(&mut self, id: NodeId) {
        let node = self.nodes.get_mut(&id).expect("a node in use is not evicted");
        node.ref_count += 1;
        self.evictable.remove(&node.unused_since);
    }

    fn release_node(&mut self, id: NodeId) {
        let now = self.tick();
        let node = self.nodes.get_mut(&id).expect("a node in use is not evicted");
        node.ref_count -= 1;
        if node.ref_count == 0 {
            node.unused_since = now;
            self.evictable.insert(now, id);
        }
    }

    /// Frees the least recently used page that only the cache holds, and returns it.
    fn evict(&mut self) -> Option<u32> {
        let (_, id) = self.evictable.pop_first()?;
        let node = self.nodes.remove(&id)?;
        self.nodes_by_key.remove(&node.key);
        self.free_pages.release(node.page);
        Some(node.page)
    }

    /// Puts a sequence's next page into the tree. If another sequence cached the same tokens first, this one uses that
    /// node and still owns its page.
    fn cache_next_page(&mut self, table: &mut PageTable, tokens: &[u32]) {
        let page_index = table.first_uncached_page();
        let key = NodeKey {
            parent: table.path.last().copied().unwrap_or(table.root),
            tokens: tokens[page_index * PAGE_SIZE..].iter().take(PAGE_SIZE).copied().collect(),
        };
        let new_id = self.tick();
        let id = *self.nodes_by_key.entry(key).or_insert_with_key(|key| {
            table.is_owned[page_index] = false;
            let page = table.pages[page_index];
            self.nodes.insert(new_id, PrefixNode { key: key.clone(), page, ref_count: 0, unused_since: new_id });
            new_id
        });
        self.acquire_node(id);
        table.path.push(id);
    }

    /// Returns how many of `tokens` a sequence need not compute, including those of its initial state.
    pub fn cached_length(&self, initial_state: InitialStateId, tokens: &[u32]) -> usize {
        self.match_prefix(&self.initial_states[initial_state], tokens).token_count
    }

    /// Reserves the pages of a sequence that continues from `prefix`, all of which must be cached and worth reusing.
    /// Returns `None` if there is no room.
    pub fn allocate(&mut self, request: &SequenceRequest, prefix: &[u32], copies: &mut Vec<PageCopy>) -> Option<()> {
        let initial_state = &self.initial_states[request.initial_state];
        let root = initial_state.root;
        let initial_state_tokens = initial_state.token_count;
        let matched = self.match_prefix(initial_state, prefix);
        assert_eq!(matched.token_count, prefix.len(), "a sequence starts from a prefix that has no pages");

        let mut pages = initial_state.pages[..initial_state_tokens / PAGE_SIZE].to_vec();
        pages.extend(matched.path.iter().map(|id| self.nodes[id].page));
        let shared_pages = pages.len();
        // The last token is sampled but never computed.
        let total_pages = (request.tokens.len() + request.max_tokens - 1).div_ceil(PAGE_SIZE);
        let new_pages = total_pages - shared_pages;

        // A matched page can no longer be evicted to make room.
        let matched_evictable = matched.path.iter().filter(|id| self.nodes[id].ref_count == 0).count();
        if new_pages + matched_evictable > self.free_pages.available() + self.evictable.len() {
            return None;
        }
        for &id in &matched.path {
            self.acquire_node(id);
        }
        while self.free_pages.available() < new_pages && self.evict().is_some() {}
        pages.extend(std::iter::from_fn(|| self.free_pages.allocate()).take(new_pages));

        // The source may just have been evicted, but nothing overwrites it before the copy.
        if let Some(source) = matched.partial_page
            && source != pages[shared_pages]
        {
            copies.push(PageCopy { from: source, to: pages[shared_pages] });
        }
        let table = PageTable {
            pages,
            is_owned: (0..total_pages).map(|page_index| page_index >= shared_pages).collect(),
            path: matched.path,
            root,
            initial_state_tokens,
            reused_tokens: matched.token_count,
        };
        self.page_tables.insert(request.id, table);
        Some(())
    }

    /// Returns the pages of a sequence's first `token_count` tokens.
    pub fn page_table(&self, id: SequenceId, token_count: usize) -> Vec<u32> {
        self.page_tables[&id].pages[..token_count.div_ceil(PAGE_SIZE)].to_vec()
    }

    pub fn commit(&mut self, id: SequenceId, tokens: &[u32]) {
        let Some(mut table) = self.page_tables.remove(&id) else { return };
        let full_pages = tokens.len() / PAGE_SIZE;
        while self.caches_prefixes && table.first_uncached_page() < full_pages {
            self.cache_next_page(&mut table, tokens);
        }
        self.page_tables.insert(id, table);
    }

    pub fn release(&mut self, id: SequenceId, tokens: &[u32]) {
        let Some(mut table) = self.page_tables.remove(&id) else { return };
        let has_partial_page = table.first_uncached_page() * PAGE_SIZE < tokens.len();
        let is_worth_caching =
            tokens.len() > table.reused_tokens && tokens.len() >= table.initial_state_tokens + MIN_REUSED_TOKENS;
        if self.caches_prefixes && has_partial_page && is_worth_caching {
            self.cache_next_page(&mut table, tokens);
        }
        for (&page, is_owned) in table.pages.iter().zip(table.is_owned).rev() {
            if is_owned {
                self.free_pages.release(page);
            }
        }
        for node in table.path.into_iter().rev() {
            self.release_node(node);
        }
    }

    pub fn pin(&mut self, id: SequenceId, token_count: usize) -> InitialStateId {
        let pages = self.page_tables.remove(&id).map(|table| table.pages).unwrap_or_default();
        let root = self.tick();
        self.initial_states.push(PinnedPrefix { pages, token_count, root });
        // The sequence's nodes are never released, and a request with another initial state must not find them.
        self.clear_cache();
        self.initial_states.len() - 1
    }

    pub fn clear_cache(&mut self) {
        while self.evict().is_some() {}
        // New roots make the nodes that are still in use unreachable.
        for index in 0..self.initial_states.len() {
            self.initial_states[index].root = self.tick();
        }
    }

    pub fn usage(&self) -> PoolUsage {
        let pinned = self.initial_states.iter().map(|state| state.pages.len()).sum();
        let cached = self.evictable.len();
        let free = self.free_pages.available();
        PoolUsage { held: self.page_count - pinned - cached - free, pinned, cached, free }
    }
}
