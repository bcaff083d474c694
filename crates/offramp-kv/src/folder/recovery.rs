//! Rebuilds the prefix tree from whichever records survived.

use std::collections::{HashMap, HashSet};

use offramp_transfer::Key;

use super::format::{NO_PARENT, Record};
use super::{Contents, Entry};
use crate::index::{Admission, Index};

/// A record and its slot.
pub(super) type Stored<'a> = (u32, &'a Record);

/// The prompts that a pair of files holds.
pub(super) struct Prompts<'a> {
    pub(super) by_key: HashMap<Key, Stored<'a>>,
    /// The last block of each, oldest first.
    pub(super) tips: Vec<Stored<'a>>,
}

impl<'a> Prompts<'a> {
    pub(super) fn of(records: &'a [Option<Record>]) -> Self {
        let intact =
            || (0u32..).zip(records).filter_map(|(slot, record)| Some((slot, record.as_ref()?)));
        let parents: HashSet<_> = intact().map(|(_, record)| record.parent).collect();
        let mut tips: Vec<_> = intact().filter(|(_, it)| !parents.contains(&it.key)).collect();
        tips.sort_unstable_by_key(|&(slot, record)| (record.stamp, slot));
        Self { by_key: intact().map(|stored| (stored.1.key, stored)).collect(), tips }
    }

    /// The blocks from the first to `tip`, unless the chain of parents is broken.
    pub(super) fn chain(&self, tip: Stored<'a>) -> Option<Vec<Stored<'a>>> {
        let ancestry = std::iter::successors(Some(tip), |(_, record)| {
            self.by_key.get(&record.parent).copied()
        });
        // Only records that we did not write could form a loop.
        let mut chain: Vec<_> = ancestry.take(self.by_key.len()).collect();
        chain.reverse();
        (chain[0].1.parent == NO_PARENT).then_some(chain)
    }
}

/// Requests each stored prompt again, oldest first, which also gives the policy their order.
/// A block whose chain of parents is broken is left out.
pub(super) fn rebuild(records: &[Option<Record>], mut index: Index<Entry>) -> Contents {
    let (prompts, mut is_used) = (Prompts::of(records), vec![false; records.len()]);
    for chain in prompts.tips.iter().filter_map(|&tip| prompts.chain(tip)) {
        let path = index.request(&chain.iter().map(|(_, record)| record.key).collect::<Vec<_>>());
        for (position, (slot, record)) in chain.into_iter().enumerate() {
            let entry = Entry { slot, checksum: Some(record.checksum) };
            if let Admission::Kept { .. } = index.admit(&path, position, entry) {
                is_used[slot as usize] = true;
            }
        }
        index.release(path);
    }
    let slots = records.len() as u32;
    let gaps = (0..slots).rev().filter(|&slot| !is_used[slot as usize]).collect();
    let stamp = prompts.tips.last().map_or(0, |(_, record)| record.stamp);
    Contents { index, gaps, slots, stamp }
}
