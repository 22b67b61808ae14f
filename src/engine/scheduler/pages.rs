//! A transformer's KV pages, and the tree in which computed ones wait to be reused.
//!
//! A node is a page, known by its parent and its tokens. Whole pages of a prefix are shared, and the
//! page in which two prompts part is copied, so reuse is exact to the token.

use std::collections::{BTreeMap, HashMap};

use super::{Free, LEAST_REUSE, SequenceId, SequenceRequest, SequenceStore, common_prefix};
use crate::engine::program::{PAGE, Span};

type NodeId = u64;
type PrefixKey = (NodeId, Vec<u32>);

pub(super) struct PageStore {
    free: Free,
    keeps_prefixes: bool,
    origins: Vec<PrefixRoot>,
    leases: HashMap<SequenceId, PageLease>,
    nodes: HashMap<NodeId, Node>,
    /// In this order, the sibling that shares most with some tokens is next to where they would stand.
    index: BTreeMap<PrefixKey, NodeId>,
    /// The nodes without users, by when they lost the last. A child always comes before its parent.
    idle: BTreeMap<u64, NodeId>,
    /// Gives both ids and times.
    clock: u64,
}

struct PrefixRoot {
    pages: Vec<u32>,
    length: usize,
    root: NodeId,
}

struct Node {
    key: PrefixKey,
    page: u32,
    users: usize,
    idle_since: u64,
}

struct PageLease {
    pages: Vec<u32>,
    /// Whether each is its own, and not a node's or its origin's.
    is_own: Vec<bool>,
    /// The nodes that it uses, from the root down.
    chain: Vec<NodeId>,
    root: NodeId,
    origin_length: usize,
    reused: usize,
}

impl PageLease {
    /// The first page that is not in the tree.
    fn frontier(&self) -> usize {
        self.origin_length / PAGE + self.chain.len()
    }
}

impl PageStore {
    pub fn new(count: usize, keeps_prefixes: bool) -> Self {
        Self {
            free: Free::new(0..count),
            keeps_prefixes,
            origins: vec![PrefixRoot { pages: Vec::new(), length: 0, root: 0 }],
            leases: HashMap::new(),
            nodes: HashMap::new(),
            index: BTreeMap::new(),
            idle: BTreeMap::new(),
            clock: 0,
        }
    }

    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    /// The whole pages of `tokens` that the tree has, how many tokens match in all, and the page with the rest of those.
    fn look_up(&self, origin: &PrefixRoot, tokens: &[u32]) -> (Vec<NodeId>, usize, Option<u32>) {
        let (mut chain, mut matched, mut partial) = (Vec::new(), origin.length / PAGE * PAGE, None);
        for part in tokens[matched..].chunks(PAGE) {
            let key = (chain.last().copied().unwrap_or(origin.root), part.to_vec());
            let neighbours = self.index.range(..&key).next_back().into_iter().chain(self.index.range(&key..).next());
            let siblings = neighbours.filter(|((parent, _), _)| *parent == key.0);
            match siblings.map(|((_, theirs), &node)| (common_prefix(part, theirs), node)).max() {
                Some((PAGE, node)) => {
                    chain.push(node);
                    matched += PAGE;
                }
                best => {
                    partial = best.filter(|(shared, _)| *shared > 0).map(|(_, node)| self.nodes[&node].page);
                    matched += best.map_or(0, |(shared, _)| shared);
                    break;
                }
            }
        }
        match matched >= origin.length + LEAST_REUSE {
            true => (chain, matched, partial),
            false => (Vec::new(), origin.length, origin.pages.get(origin.length / PAGE).copied()),
        }
    }

    fn hold(&mut self, id: NodeId) {
        let node = self.nodes.get_mut(&id).expect("a node in use is not evicted");
        node.users += 1;
        self.idle.remove(&node.idle_since);
    }

    /// Frees the page that has been idle longest.
    fn evict(&mut self) -> bool {
        let Some(node) = self.idle.pop_first().and_then(|(_, id)| self.nodes.remove(&id)) else { return false };
        self.index.remove(&node.key);
        self.free.returned.push(node.page);
        true
    }

    /// Puts a lease's next page into the tree. If another request was quicker, it keeps its own.
    fn publish(&mut self, lease: &mut PageLease, tokens: &[u32]) {
        let (at, fresh) = (lease.frontier(), self.tick());
        let key = (
            lease.chain.last().copied().unwrap_or(lease.root),
            tokens[at * PAGE..].iter().take(PAGE).copied().collect(),
        );
        let id = *self.index.entry(key).or_insert_with_key(|key| {
            lease.is_own[at] = false;
            self.nodes.insert(fresh, Node { key: key.clone(), page: lease.pages[at], users: 0, idle_since: fresh });
            fresh
        });
        self.hold(id);
        lease.chain.push(id);
    }
}

impl SequenceStore for PageStore {
    fn admit(&mut self, id: SequenceId, wish: &SequenceRequest, copies: &mut Vec<(u32, u32)>) -> Option<usize> {
        let origin = &self.origins[wish.origin];
        let (chain, reused, partial) =
            self.look_up(origin, &wish.tokens[..wish.sample_from.min(wish.tokens.len() - 1)]);
        let mut pages = origin.pages[..origin.length / PAGE].to_vec();
        pages.extend(chain.iter().map(|node| self.nodes[node].page));
        // The last token is sampled but never computed.
        let (shared, total) = (pages.len(), (wish.tokens.len() + wish.max_tokens - 1).div_ceil(PAGE));
        let waking = chain.iter().filter(|node| self.nodes[node].users == 0).count();
        if total - shared + waking > self.free.left() + self.idle.len() {
            return None;
        }
        let (root, origin_length) = (origin.root, origin.length);
        chain.iter().for_each(|&node| self.hold(node));
        while self.free.left() < total - shared && self.evict() {}
        pages.extend(std::iter::from_fn(|| self.free.take()).take(total - shared));
        // The source may just have been evicted, but nothing overwrites it before the copy.
        copies.extend(partial.map(|from| (from, pages[shared])).filter(|(from, to)| from != to));
        let is_own = (0..total).map(|at| at >= shared).collect();
        self.leases.insert(id, PageLease { pages, is_own, chain, root, origin_length, reused });
        Some(reused)
    }

    fn place(&mut self, id: SequenceId, tokens: &[u32], span: &mut Span) {
        span.pages = self.leases[&id].pages[..tokens.len().div_ceil(PAGE)].to_vec();
    }

    fn commit(&mut self, id: SequenceId, tokens: &[u32]) {
        let Some(mut lease) = self.leases.remove(&id) else { return };
        while self.keeps_prefixes && lease.frontier() < tokens.len() / PAGE {
            self.publish(&mut lease, tokens);
        }
        self.leases.insert(id, lease);
    }

    fn release(&mut self, id: SequenceId, tokens: &[u32]) {
        let Some(mut lease) = self.leases.remove(&id) else { return };
        let is_worth_keeping = tokens.len() > lease.reused && tokens.len() >= lease.origin_length + LEAST_REUSE;
        if self.keeps_prefixes && is_worth_keeping && lease.frontier() * PAGE < tokens.len() {
            self.publish(&mut lease, tokens);
        }
        let own = lease.pages.iter().zip(lease.is_own).filter_map(|(page, is_own)| is_own.then_some(page));
        self.free.returned.extend(own.rev());
        for id in lease.chain.into_iter().rev() {
            let now = self.tick();
            let node = self.nodes.get_mut(&id).expect("a node in use is not evicted");
            node.users -= 1;
            if node.users == 0 {
                node.idle_since = now;
                self.idle.insert(now, id);
            }
        }
    }

    fn pin(&mut self, id: SequenceId, length: usize) -> usize {
        let (pages, root) = (self.leases.remove(&id).map(|lease| lease.pages).unwrap_or_default(), self.tick());
        self.origins.push(PrefixRoot { pages, length, root });
        // Its nodes keep their user for good, and must not be found by a request without this origin.
        self.clear();
        self.origins.len() - 1
    }

    fn clear(&mut self) {
        while self.evict() {}
        for origin in 0..self.origins.len() {
            self.origins[origin].root = self.tick();
        }
    }

    fn pinned(&self) -> usize {
        self.origins.iter().map(|origin| origin.pages.len()).sum()
    }

    fn usage(&self) -> (usize, usize) {
        (self.free.count - self.free.left() - self.idle.len(), self.idle.len())
    }
}
