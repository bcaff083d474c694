//! Serves conversations that share prefixes, and checks every block that is restored.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use offramp_kv::{Batch, Error, ErrorKind, Key, KvCache, Lru, Namespace, Sequence};

use super::{Outcome, Tenant};
use crate::pattern::{fill, pattern, verify};
use crate::peer::Pool;
use crate::rig::{Budget, Rig};
use crate::tally::Event;

const BLOCK_BYTES: usize = 8 << 10;
/// The open conversations have more blocks than the runtime keeps, and than the folder does.
const RUNTIME_BLOCKS: usize = 100;
const FOLDER_BLOCKS: usize = 160;
const OPEN_CONVERSATIONS: u32 = 16;
const MAX_BLOCKS: u32 = 20;
const SYSTEM_PROMPT_BLOCKS: u32 = 3;
const FILLING_REQUESTS: u32 = 64;
const REQUESTS_FOR_EACH_NEW_CONVERSATION: u32 = 8;

#[derive(Clone)]
pub(super) struct Serving {
    cache: Arc<KvCache>,
    namespace: Namespace,
    requests: Arc<AtomicU32>,
    budget: Budget,
}

fn number(key: Key) -> u64 {
    bytemuck::pod_read_unaligned(&key.0[..8])
}

impl Serving {
    pub(super) fn new(rig: &Rig) -> Result<Self> {
        let builder = KvCache::builder(&rig.runtime, BLOCK_BYTES as u64)
            .capacity_blocks(RUNTIME_BLOCKS)
            .folder(rig.folder.path().join("kv"), (FOLDER_BLOCKS * BLOCK_BYTES) as u64)
            .pool(Pool::new(BLOCK_BYTES))
            .on_warning(|_| {});
        let (namespace, budget) = (Namespace::new("soak", "U8", "pattern", 1), rig.budget.clone());
        // The default policy's tables and the index's history are bounded, but would go on filling
        // long after the warm-up, and hide a small leak.
        let cache = if rig.shape.is_lasting {
            let cache = builder.policy(Lru::default).build()?;
            for filler in 0..FILLING_REQUESTS {
                cache.open(namespace.keys(&[!filler; RUNTIME_BLOCKS]));
            }
            cache
        } else {
            builder.build()?
        };
        Ok(Self { cache: cache.into(), namespace, requests: Arc::default(), budget })
    }

    fn prompt(&self, rng: &mut Rng) -> Vec<Key> {
        let oldest = self.requests.fetch_add(1, Relaxed) / REQUESTS_FOR_EACH_NEW_CONVERSATION;
        let conversation = oldest + rng.u32(..OPEN_CONVERSATIONS);
        let token = |at| if at < SYSTEM_PROMPT_BLOCKS { conversation % 2 } else { conversation };
        self.namespace.keys(&Vec::from_iter((0..rng.u32(1..=MAX_BLOCKS)).map(token)))
    }

    /// The outer error is a defect, and the inner one is the cache's.
    fn restore(&self, sequence: &mut Sequence, keys: &[Key]) -> Result<Result<(), Error>> {
        let mut seen = 0;
        let mut check = |batch: &Batch| {
            for block in batch.blocks() {
                ensure!(block == seen, "block {block} was restored in place of block {seen}");
                self.budget.require(batch.bytes(block))?;
                verify(
                    "a KV block",
                    batch.bytes(block),
                    pattern(number(keys[block]), BLOCK_BYTES),
                )?;
                Event::VerifiedKvBlocks.add(1);
                seen += 1;
            }
            Ok(())
        };
        match sequence.restore(|batch| Ok(check(batch)?)) {
            Err(cause) if cause.kind() == ErrorKind::Callback => Err(cause.into()),
            Ok(count) if count != seen => anyhow::bail!("{seen} blocks were counted as {count}"),
            restored => Ok(restored.map(drop)),
        }
    }
}

fn insert(sequence: &mut Sequence, keys: &[Key], rng: &mut Rng) -> Result<(), Error> {
    sequence.insert(|batch| {
        let gives_up = rng.u8(..32) == 0;
        for block in batch.blocks() {
            fill(batch.bytes_mut(block), number(keys[block]) ^ u64::from(gives_up));
        }
        if gives_up { Err("the client has gone".into()) } else { Ok(()) }
    })
}

impl Tenant for Serving {
    fn work(&mut self, rng: &mut Rng) -> Result<Outcome> {
        let keys = self.prompt(rng);
        let mut sequence = self.cache.open(&keys[..]);
        if rng.bool() {
            sequence.prefetch();
            thread::sleep(Duration::from_micros(rng.u64(..500)));
            if rng.u8(..4) == 0 {
                Event::CancelledRequests.add(1);
                return Ok(Outcome::Done);
            }
        }
        match self.restore(&mut sequence, &keys)?.and_then(|()| insert(&mut sequence, &keys, rng)) {
            Ok(()) => {}
            Err(cause) if cause.kind() == ErrorKind::Callback => Event::CancelledRequests.add(1),
            Err(cause) => {
                return Outcome::of_failure(
                    cause.clone(),
                    matches!(cause.kind(), ErrorKind::Io | ErrorKind::NoSpace),
                );
            }
        }
        Ok(Outcome::Done)
    }

    fn settle(&mut self) {
        self.cache.flush();
    }
}
