use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use offramp_sched::ErrorKind::{Io, NoContents};
use offramp_sched::TensorId;
use offramp_transfer::Key;

use crate::cache::{Core, KvCache};
use crate::request::Request;
use crate::slots::Slot;
use crate::{Batch, CallbackError, Error};

/// One request's blocks, from [`KvCache::open`](crate::KvCache::open).
///
/// While it lives its blocks are pinned: they may move between the runtime's tiers, but are not
/// evicted from the runtime or the folder. Keep one to pin a system prompt.
///
/// [`restore`](Self::restore) and [`insert`](Self::insert) wait for room that all requests share.
/// So call them neither from their own callbacks nor while holding a lease of the same runtime.
#[derive(Debug)]
pub struct Sequence {
    request: Arc<Request>,
    /// Tells a prefetch that it has been overtaken.
    is_cancelled: Option<Arc<AtomicBool>>,
    /// The leading blocks that every tier has been offered.
    offered_blocks: usize,
}

impl Sequence {
    pub(crate) fn new(request: Request) -> Self {
        Self { request: request.into(), is_cancelled: None, offered_blocks: 0 }
    }

    /// How many leading blocks were cached when it was opened.
    ///
    /// A restore gets fewer if one proves damaged or the pool has since evicted it.
    pub fn cached_blocks(&self) -> usize {
        self.request.cached_blocks
    }

    /// Starts moving the cached blocks toward the compute tier, for a request that is still queued.
    /// Dropping the sequence stops that.
    pub fn prefetch(&mut self) {
        let (request, held) = (self.request.clone(), self.request.held());
        promote(&request.core, 0, &held);
        if held.len() >= request.cached_blocks || self.is_cancelled.is_some() {
            return;
        }
        let is_cancelled = self.is_cancelled.insert(Arc::default()).clone();
        self.request.core.prefetcher.run(move || {
            if is_cancelled.load(Relaxed) {
                return;
            }
            // A restore will meet the same error.
            let _ = request.fetch(request.held().len(), |start, slots, is_kept| {
                if !is_kept || is_cancelled.load(Relaxed) {
                    return Ok(ControlFlow::Break(()));
                }
                promote(&request.core, start, slots);
                Ok(ControlFlow::Continue(()))
            });
        });
    }

    /// Hands the cached blocks to `read` in order, a batch at a time while later ones load, and
    /// returns how many there were. A prefix may be longer than the runtime could hold at once.
    pub fn restore(
        &mut self,
        mut read: impl FnMut(&Batch<'_>) -> Result<(), CallbackError>,
    ) -> Result<usize, Error> {
        self.cancel_prefetch();
        let (core, held) = (&*self.request.core, self.request.held());
        let mut hand_over = |start: usize, slots: &[Slot]| {
            let lease = core.runtime.acquire_aside(core.uses(slots, TensorId::read))?;
            let outcome = read(&Batch { lease, blocks: start..start + slots.len() });
            Ok::<_, offramp_sched::Error>(outcome.map_err(Error::callback))
        };
        let (mut restored, mut promoted) = (0, 0);
        for slots in held.chunks(core.batch_blocks) {
            let horizon = held.len().min(restored + core.transit_blocks);
            if core.overflows {
                promote(core, 0, &held[promoted..horizon]);
                promoted = horizon;
            }
            match hand_over(restored, slots) {
                Ok(outcome) => outcome?,
                Err(cause) if matches!(cause.kind(), Io | NoContents) => {
                    core.warnings.failed(format_args!("{cause}; such KV blocks count as misses"));
                    slots.iter().for_each(|slot| slot.mark_damaged());
                    break;
                }
                Err(cause) => return Err(cause.into()),
            }
            restored += slots.len();
        }
        let restored = self.request.fetch(restored, |start, slots, _| {
            hand_over(start, slots)?.map(ControlFlow::Continue)
        })?;
        core.restored_blocks.fetch_add(restored as u64, Relaxed);
        self.offered_blocks = self.offered_blocks.max(restored);
        Ok(restored)
    }

    /// Has `fill` write every byte of the blocks that were neither restored nor are in the runtime,
    /// in order, and caches them. The folder and the pool are written in the background.
    ///
    /// A full tier declines blocks that its policy expects back later than all that it could evict.
    /// If `fill` fails or panics, that batch is not cached.
    pub fn insert(
        &mut self,
        mut fill: impl FnMut(&mut Batch<'_>) -> Result<(), CallbackError>,
    ) -> Result<(), Error> {
        self.cancel_prefetch();
        let (request, core) = (&*self.request, &*self.request.core);
        let (mut start, mut displaced) = (request.renew_prefix().max(self.offered_blocks), 0);
        while start < request.blocks {
            let blocks = start..request.blocks.min(start + core.batch_blocks);
            let slots = core.slots.take(blocks.len(), true).expect("it waited for them");
            let uses = core.uses(&slots, TensorId::overwrite);
            let at_hand = core.runtime.try_acquire(&uses)?;
            displaced += if at_hand.is_some() { 0 } else { slots.len() };
            let lease = at_hand.map_or_else(|| core.runtime.acquire_aside(&uses), Ok)?;
            fill(&mut Batch { lease, blocks }).map_err(Error::callback)?;
            if !request.offer(start, &slots, None) && core.outer.is_empty() {
                break;
            }
            start += slots.len();
            self.offered_blocks = start;
        }
        if core.overflows && displaced > 0 {
            // The next insert then need not wait for older blocks to be demoted.
            core.runtime.make_room(core.footprint, displaced.min(core.transit_blocks));
        }
        Ok(())
    }

    fn cancel_prefetch(&mut self) {
        self.is_cancelled.take().inspect(|is_cancelled| is_cancelled.store(true, Relaxed));
    }
}

/// Starts loading those of the blocks from `start` on that fit the cache's part of the compute tier.
fn promote(core: &Core, start: usize, slots: &[Slot]) {
    let fitting = &slots[..slots.len().min(core.compute_blocks.saturating_sub(start))];
    // Whoever needs the blocks will meet the same error.
    let _ = core.runtime.prefetch(core.uses(fitting, TensorId::read));
}

impl Drop for Sequence {
    fn drop(&mut self) {
        self.cancel_prefetch();
    }
}

impl KvCache {
    /// Starts one request, for a prompt's [keys](crate::Namespace::keys): it finds the longest
    /// cached prefix, and pins it. With a pool that takes one round trip.
    pub fn open(&self, keys: impl Into<Arc<[Key]>>) -> Sequence {
        let keys = keys.into();
        self.0.requested_blocks.fetch_add(keys.len() as u64, Relaxed);
        Sequence::new(Request::new(self.0.clone(), keys))
    }
}
