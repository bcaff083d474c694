//! What a block costs in a full cache of a million: lookup, pins, policy, eviction and leases.

use std::time::Instant;

use anyhow::{Result, ensure};
use offramp::kv::{Key, KvCache, Namespace};
use offramp::sched::Runtime;
use offramp::transfer::HostStore;

use super::Obstacle;
use crate::samples::Samples;

const BLOCKS: usize = 1_000_000;
const BLOCK_BYTES: u64 = 4096;
const BUDGET_BYTES: u64 = (BLOCKS as u64 + 256) * BLOCK_BYTES;
/// With the lengths below, they add up to more than the cache holds.
const CONVERSATIONS: usize = 30_000;
const MAX_BLOCKS_A_TURN: usize = 32;
const REQUESTS_A_ROUND: usize = 10_000;
/// These fill the cache and then its history.
const UNTIMED_ROUNDS: usize = 14;

pub(super) fn run(rounds: usize, samples: &mut Samples) -> Result<Obstacle> {
    let Ok(store) = HostStore::new(BUDGET_BYTES) else {
        return Ok(Some("it needs 5 GB of RAM".into()));
    };
    let runtime = Runtime::builder(store).build();
    let builder = KvCache::builder(&runtime, BLOCK_BYTES).capacity_blocks(BLOCKS);
    let cache = builder.set_aside_bytes(BUDGET_BYTES).build()?;
    let (mut conversations, mut rng) =
        (vec![Vec::new(); CONVERSATIONS], fastrand::Rng::with_seed(0));
    for round in 0..UNTIMED_ROUNDS + rounds {
        let mut next_turn = |_| {
            let keys = &mut conversations[rng.usize(..CONVERSATIONS)];
            keys.truncate(if rng.u8(..5) == 0 { 0 } else { usize::MAX });
            let random_key = |rng: &mut fastrand::Rng| Key(std::array::from_fn(|_| rng.u8(..)));
            keys.extend((0..rng.usize(1..=MAX_BLOCKS_A_TURN)).map(|_| random_key(&mut rng)));
            keys.clone()
        };
        let requests: Vec<Vec<Key>> = (0..REQUESTS_A_ROUND).map(&mut next_turn).collect();
        let (before, start) = (cache.stats(), Instant::now());
        for keys in requests {
            let mut sequence = cache.open(keys);
            sequence.restore(|_| Ok(()))?;
            sequence.insert(|_| Ok(()))?;
        }
        let (seconds, after) = (start.elapsed().as_secs_f64(), cache.stats());
        if round >= UNTIMED_ROUNDS {
            ensure!(before.runtime_blocks == BLOCKS, "the cache is not full");
            let blocks = (after.requested_blocks - before.requested_blocks) as f64;
            samples.add("bookkeeping ns/block", 1e9 * seconds / blocks);
            samples.add(
                "bookkeeping hit ratio",
                (after.restored_blocks - before.restored_blocks) as f64 / blocks,
            );
            samples.add("one microsecond ns", 1e3);
            samples.add("hashing ns/block of 16 tokens", hashing_nanoseconds());
        }
    }
    Ok(None)
}

fn hashing_nanoseconds() -> f64 {
    let (namespace, tokens) =
        (Namespace::new("model", "BF16", "layout", 16), Vec::from_iter(0..1 << 18));
    let start = Instant::now();
    let blocks = std::hint::black_box(namespace.keys(&tokens)).len();
    1e9 * start.elapsed().as_secs_f64() / blocks as f64
}
