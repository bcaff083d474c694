//! Folds the pairs of files that concurrent caches left into one.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io;

use super::files::Files;
use super::format::Record;
use super::recovery::Prompts;
use crate::warnings::Warnings;

/// A pair above the capacity is read only this far, so that a damaged index cannot fill the memory.
const MAX_SURPLUS_SLOTS: u32 = 1 << 20;

/// Moves what fits of all the `pairs` into the largest, which it returns, and deletes the others.
pub(super) fn into_one(mut pairs: Vec<Files>, capacity: u32, warnings: &Warnings) -> Option<Files> {
    let stored = |files: &Files| files.stored_slots().unwrap_or(0);
    pairs.sort_by_cached_key(|files| Reverse(stored(files)));
    let (path, slots) = pairs.first().map(|files| (files.path.display(), stored(files)))?;
    if slots > capacity.into() {
        warnings.notify(&format!(
            "{path} is cut from {slots} blocks to its new capacity of {capacity}"
        ));
    }
    if (pairs.len() > 1 || slots > capacity.into())
        && let Err(cause) = gather(&pairs, capacity)
    {
        warnings.notify(&format!("KV blocks were not moved within or to {path}: {cause}"));
        // The others wait for the next try, unless the room that they take is the cause.
        if !matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) {
            pairs.truncate(1);
        }
    }
    for files in pairs.split_off(1) {
        let path = files.path.clone();
        if let Err(cause) = files.delete() {
            warnings.notify(&format!("cannot delete {}: {cause}", path.display()));
        }
    }
    pairs.pop()
}

/// Leaves the latest prompts of all the `pairs` in the first. Each pair counts its own requests,
/// so they take turns: the latest prompt of each, then the one before, and so on.
fn gather(pairs: &[Files], capacity: u32) -> io::Result<()> {
    let records: Vec<_> = pairs
        .iter()
        .map(|files| files.load(capacity + MAX_SURPLUS_SLOTS))
        .collect::<Result<_, _>>()?;
    let prompts: Vec<_> = records.iter().map(|records| Prompts::of(records)).collect();
    let mut turns = Vec::new();
    for (pair, prompts) in prompts.iter().enumerate() {
        turns.extend(prompts.tips.iter().rev().enumerate().map(|(age, &tip)| (age, pair, tip)));
    }
    turns.sort_unstable_by_key(|&(age, pair, _)| (age, pair));

    let (mut kept, mut taken, mut moves, mut stamp) =
        (HashSet::new(), HashSet::new(), Vec::new(), 0);
    for (_, pair, tip) in turns {
        // A prompt that moves is as old as the first pair's prompt of the same turn.
        stamp = if pair == 0 { tip.1.stamp } else { stamp };
        for (slot, record) in prompts[pair].chain(tip).unwrap_or_default() {
            if kept.len() < capacity as usize && kept.insert(record.key) {
                match prompts[0].by_key.get(&record.key) {
                    Some(&(own, _)) if own < capacity => _ = taken.insert(own),
                    _ if pair == 0 => moves.push(((&pairs[0], slot), *record)),
                    _ => moves.push(((&pairs[pair], slot), Record { stamp, ..*record })),
                }
            }
        }
    }
    let free = (0..capacity).filter(|slot| !taken.contains(slot));
    moves.iter().zip(free).try_for_each(|((from, record), slot)| pairs[0].copy(slot, *from, record))
}
