//! Which blocks a tier holds, as a prefix tree, and which of them leaves next.

use std::collections::binary_heap::{BinaryHeap, PeekMut};
use std::hash::{BuildHasher, RandomState};
use std::iter::zip;

use hashbrown::HashTable;
use offramp_plan::Policy;
use offramp_transfer::Key;

/// The policy remembers this many blocks for each that the tier holds, so that it also learns from
/// those that come back after they were evicted.
const HISTORY_PER_BLOCK: usize = 16;
/// A tier with enough blocks to learn from keeps no more history than this, or its own size.
const AMPLE_HISTORY: usize = 1 << 20;
/// How many more leaves are ranked when the candidates have been used up.
const SAMPLED_LEAVES: usize = 64;
/// The share of a sample that may be evicted from before another is drawn.
const SAMPLE_SHARE: usize = 8;
/// Up to this many leaves fit a processor's cache, so each request can afford a sample of its own.
const FEW_LEAVES: usize = 4096;
const NONE: u32 = u32::MAX;

/// The most blocks in a tier, which leaves room for its history in 32 bits.
pub(crate) const MAX_BLOCKS: usize = 1 << 30;

/// Invariant: a held block's parent is held too, because only leaves are evicted.
#[derive(Debug)]
pub(crate) struct Index<T> {
    nodes: Vec<Node<T>>,
    /// Each node and its key's hash, so that neither a miss nor growth has to visit nodes.
    by_key: HashTable<(u32, u32)>,
    /// Keeps chosen prompts from crowding one bucket. It has no effect on what is evicted.
    hash_seed: u64,
    /// The held blocks that have no held child and no pin.
    leaves: Vec<u32>,
    /// Leaves that ranked high lately, with their expected waits.
    candidates: BinaryHeap<(u64, u32)>,
    evictions_until_sampling: usize,
    sampler: fastrand::Rng,
    policy: Box<dyn Policy>,
    capacity: usize,
    held: usize,
    max_nodes: usize,
    /// Where the search for a node to forget goes on.
    hand: usize,
    /// Counts requests.
    now: u64,
}

#[derive(Debug)]
struct Node<T> {
    key: Key,
    /// `None` for a block that is only remembered.
    value: Option<T>,
    parent: u32,
    held_children: u32,
    pins: u32,
    leaf_position: u32,
    used_since_hand: bool,
}

/// A request's blocks, held or not, all pinned until it is [released](Index::release).
#[derive(Debug, Default)]
pub(crate) struct Path(Vec<usize>);

/// What became of a block that was offered.
pub(crate) enum Admission<T> {
    Kept { evicted: Option<T> },
    Refused,
}

impl<T> Index<T> {
    pub(crate) fn new(capacity: usize, policy: Box<dyn Policy>) -> Self {
        let history = capacity.saturating_mul(HISTORY_PER_BLOCK).min(AMPLE_HISTORY.max(capacity));
        Self {
            nodes: Vec::new(),
            by_key: HashTable::new(),
            hash_seed: RandomState::new().hash_one(()),
            leaves: Vec::new(),
            candidates: BinaryHeap::new(),
            evictions_until_sampling: 0,
            sampler: fastrand::Rng::with_seed(0),
            policy,
            capacity,
            held: 0,
            max_nodes: capacity + history,
            hand: 0,
            now: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.held
    }

    /// The leading blocks of `keys` that are held. It does not count as a use.
    pub(crate) fn peek<'a>(&'a self, keys: &'a [Key]) -> impl Iterator<Item = &'a T> {
        let mut guess = 0;
        keys.iter().map_while(move |key| {
            let node = self.find(key, guess)?;
            guess = node + 1;
            self.nodes[node].value.as_ref()
        })
    }

    /// Counts a request for `keys`, and pins as many of them as the tier could ever hold.
    pub(crate) fn request(&mut self, keys: &[Key]) -> Path {
        let keys = &keys[..keys.len().min(self.capacity)];
        // Looking them all up first lets the processor wait for several at once.
        let mut guess = 0;
        let mut find = |key| self.find(key, guess).inspect(|node| guess = node + 1);
        let known: Vec<_> = keys.iter().map(&mut find).collect();
        for &node in known.iter().flatten() {
            self.nodes[node].used_since_hand = true;
            self.nodes[node].pins += 1;
            self.review(node);
        }
        let mut pin_new = |key: &Key| {
            // A caller's own keys may repeat.
            let node = self.find(key, usize::MAX).unwrap_or_else(|| self.remember(*key));
            self.nodes[node].pins += 1;
            node
        };
        let path: Vec<_> =
            zip(keys, known).map(|(key, node)| node.unwrap_or_else(|| pin_new(key))).collect();
        self.now += 1;
        self.policy.touch_chain(&path, self.now);
        if self.leaves.len() <= FEW_LEAVES {
            self.evictions_until_sampling = 0;
        }
        Path(path)
    }

    pub(crate) fn release(&mut self, path: Path) {
        for node in path.0 {
            self.nodes[node].pins -= 1;
            self.review(node);
        }
    }

    /// The leading blocks of `path` that are held.
    pub(crate) fn held<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a T> {
        path.0.iter().map_while(|&node| self.nodes[node].value.as_ref())
    }

    pub(crate) fn get_mut(&mut self, path: &Path, position: usize) -> Option<&mut T> {
        self.nodes[*path.0.get(position)?].value.as_mut()
    }

    /// Holds the block at `position`, unless it is held already, its parent is not, or everything
    /// that could make room for it is expected back sooner.
    pub(crate) fn admit(&mut self, path: &Path, position: usize, value: T) -> Admission<T> {
        let Some(&node) = path.0.get(position) else { return Admission::Refused };
        let parent = position.checked_sub(1).map(|before| path.0[before]);
        if self.nodes[node].value.is_some()
            || parent.is_some_and(|parent| self.nodes[parent].value.is_none())
        {
            return Admission::Refused;
        }
        let mut evicted = None;
        if self.held == self.capacity {
            evicted = self.evict_for(node);
            if evicted.is_none() {
                return Admission::Refused;
            }
        }
        if let Some(parent) = parent {
            self.nodes[parent].held_children += 1;
        }
        self.nodes[node].parent = parent.map_or(NONE, |parent| parent as u32);
        self.nodes[node].value = Some(value);
        self.held += 1;
        Admission::Kept { evicted }
    }

    fn evict_for(&mut self, newcomer: usize) -> Option<T> {
        let least_wait = self.policy.expected_wait(newcomer, self.now);
        let victim = self.take_candidate(least_wait).or_else(|| {
            self.sample();
            self.take_candidate(least_wait)
        })?;
        let (parent, value) =
            (self.nodes[victim as usize].parent, self.nodes[victim as usize].value.take());
        self.review(victim as usize);
        self.held -= 1;
        if parent != NONE {
            self.nodes[parent as usize].held_children -= 1;
            if self.review(parent as usize) {
                self.candidates
                    .push((self.policy.expected_wait(parent as usize, self.now), parent));
                return value;
            }
        }
        self.evictions_until_sampling -= 1;
        value
    }

    /// The best candidate that is still a leaf, if it is expected to wait `least_wait` or longer.
    fn take_candidate(&mut self, least_wait: u64) -> Option<u32> {
        while self.evictions_until_sampling > 0 {
            let mut best = self.candidates.peek_mut()?;
            let (ranked_wait, node) = *best;
            if self.nodes[node as usize].leaf_position == NONE {
                PeekMut::pop(best);
                continue;
            }
            // It may have been used since it was ranked.
            let wait = self.policy.expected_wait(node as usize, self.now);
            if wait >= ranked_wait {
                return (wait >= least_wait).then(|| PeekMut::pop(best).1);
            }
            best.0 = wait;
        }
        None
    }

    /// Ranks the best of the earlier candidates afresh, beside newly drawn leaves.
    fn sample(&mut self) {
        let mut drawn = Vec::with_capacity(2 * SAMPLED_LEAVES);
        if self.leaves.len() <= SAMPLED_LEAVES {
            drawn.extend(&self.leaves);
        } else {
            let earlier = (0..SAMPLED_LEAVES / 4).map_while(|_| self.candidates.pop());
            drawn.extend(earlier.map(|(_, node)| node));
            drawn.retain(|&node| self.nodes[node as usize].leaf_position != NONE);
            let count = self.leaves.len() as u32;
            drawn.extend(
                (0..SAMPLED_LEAVES).map(|_| self.leaves[self.sampler.u32(..count) as usize]),
            );
            drawn.sort_unstable();
            drawn.dedup();
        }
        let rank = |node| (self.policy.expected_wait(node as usize, self.now), node);
        self.candidates = drawn.into_iter().map(rank).collect();
        self.evictions_until_sampling = SAMPLED_LEAVES / SAMPLE_SHARE;
    }

    /// Lists the node among the leaves or takes it off, and says whether it is one.
    fn review(&mut self, index: usize) -> bool {
        let node = &mut self.nodes[index];
        let is_leaf = node.value.is_some() && node.held_children == 0 && node.pins == 0;
        if is_leaf && node.leaf_position == NONE {
            node.leaf_position = self.leaves.len() as u32;
            self.leaves.push(index as u32);
        } else if !is_leaf && node.leaf_position != NONE {
            let position = std::mem::replace(&mut node.leaf_position, NONE);
            self.leaves.swap_remove(position as usize);
            if let Some(&moved) = self.leaves.get(position as usize) {
                self.nodes[moved as usize].leaf_position = position;
            }
        }
        is_leaf
    }

    /// A prompt's nodes were mostly made in a row, so a `guess` spares most visits to the table.
    fn find(&self, key: &Key, guess: usize) -> Option<usize> {
        if self.nodes.get(guess).is_some_and(|node| node.key == *key) {
            return Some(guess);
        }
        let hash = hash(key, self.hash_seed);
        let matches = |&(node, its_hash): &(u32, u32)| {
            its_hash == hash && self.nodes[node as usize].key == *key
        };
        self.by_key.find(widen(hash), matches).map(|&(node, _)| node as usize)
    }

    fn remember(&mut self, key: Key) -> usize {
        let node = Node {
            key,
            value: None,
            parent: NONE,
            held_children: 0,
            pins: 0,
            leaf_position: NONE,
            used_since_hand: false,
        };
        let index = self.forget_one().unwrap_or(self.nodes.len());
        match self.nodes.get_mut(index) {
            Some(forgotten) => *forgotten = node,
            None => self.nodes.push(node),
        }
        let hash = hash(&key, self.hash_seed);
        self.by_key.insert_unique(widen(hash), (index as u32, hash), |&(_, hash)| widen(hash));
        self.policy.reset(index);
        index
    }

    /// Frees the node of a block that is neither held, pinned nor lately used, if history is full.
    fn forget_one(&mut self) -> Option<usize> {
        if self.nodes.len() < self.max_nodes {
            return None;
        }
        for _ in 0..2 * self.nodes.len() {
            self.hand = if self.hand + 1 < self.nodes.len() { self.hand + 1 } else { 0 };
            let node = &mut self.nodes[self.hand];
            if !std::mem::take(&mut node.used_since_hand) && node.value.is_none() && node.pins == 0
            {
                let is_it = |&(node, _): &(u32, u32)| node as usize == self.hand;
                self.by_key
                    .find_entry(widen(hash(&node.key, self.hash_seed)), is_it)
                    .ok()?
                    .remove();
                return Some(self.hand);
            }
        }
        // Open requests pin it all. Doubling keeps the next of them from searching in vain too.
        self.max_nodes = 2 * self.nodes.len();
        None
    }
}

fn hash(key: &Key, seed: u64) -> u32 {
    let word = |index: usize| u64::from_le_bytes(key.0.as_chunks().0[index]);
    let product = u128::from(word(0) ^ seed) * u128::from(word(1) ^ 0x9e37_79b9_7f4a_7c15);
    (product >> 32) as u32 ^ (product >> 64) as u32
}

/// The table uses a hash's highest bits as well as its lowest.
fn widen(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
