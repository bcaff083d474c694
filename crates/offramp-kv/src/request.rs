//! One prompt's blocks in every tier, and the moves between the runtime and the backing tiers.

use std::collections::VecDeque;
use std::iter::zip;
use std::mem;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use offramp_sched::{Bytes, Runtime};
use offramp_transfer::Key;

use crate::Error;
use crate::backing::Chain;
use crate::cache::Core;
use crate::index::{Admission, Path};
use crate::slots::{Slot, uses};

/// Shared with the prefetcher. Its blocks are pinned while it lives.
#[derive(Debug)]
pub(crate) struct Request {
    pub(crate) core: Arc<Core>,
    pub(crate) blocks: usize,
    /// How many leading blocks some tier had at the start.
    pub(crate) cached_blocks: usize,
    path: Path,
    /// One for each of the cache's backing tiers, with where the prefix ends once that backing tier is counted.
    chains: Vec<(Arc<dyn Chain>, usize)>,
}

/// A batch on its way from a backing tier: how many blocks were asked for, and then the intact ones.
type Read = (usize, Receiver<Result<Vec<Slot>, Error>>);

/// Which of the blocks that it is offered a backing tier stores.
#[derive(Clone, Copy)]
enum Store {
    /// Also those that it lists: a restore stops at the first damage, and sees none that follows.
    All,
    Lacking,
}

impl Request {
    pub(crate) fn new(core: Arc<Core>, keys: Arc<[Key]>) -> Self {
        let mut index = core.index.lock();
        let path = index.request(&keys);
        let cached_blocks = index.held(&path).take_while(|slot| slot.is_intact()).count();
        drop(index);
        let mut request =
            Self { core, blocks: keys.len(), cached_blocks, path, chains: Vec::new() };
        for outer in &request.core.outer {
            let chain = outer.backing.clone().open(&keys);
            let holds = chain.holds(request.cached_blocks..keys.len());
            request.cached_blocks += holds.into_iter().take_while(|&holds| holds).count();
            request.chains.push((chain, request.cached_blocks));
        }
        request
    }

    /// The leading blocks that are in the runtime now.
    pub(crate) fn held(&self) -> Vec<Slot> {
        let index = self.core.index.lock();
        index.held(&self.path).take_while(|slot| slot.is_intact()).cloned().collect()
    }

    /// Has the backing tiers store what they lack of the leading blocks that are in the runtime, and
    /// counts those blocks. A backing tier may have evicted them, and what follows is useless there without them.
    pub(crate) fn renew_prefix(&self) -> usize {
        if self.chains.is_empty() {
            let index = self.core.index.lock();
            return index.held(&self.path).take_while(|slot| slot.is_intact()).count();
        }
        let held = self.held();
        self.write_through(0, &held, |_| Some(Store::Lacking));
        held.len()
    }

    /// Reads the blocks from `start` on from the backing tiers, ahead of `receive`, and offers them to
    /// the tiers that lack them. It returns where it stopped.
    ///
    /// `receive` gets each batch's start, its slots, and whether the runtime keeps it.
    pub(crate) fn fetch(
        &self,
        mut start: usize,
        mut receive: impl FnMut(usize, &[Slot], bool) -> Result<ControlFlow<()>, Error>,
    ) -> Result<usize, Error> {
        for (source, (chain, end)) in self.chains.iter().enumerate() {
            let (mut reads, mut unread) = (VecDeque::new(), start..*end);
            let outcome = loop {
                self.read_ahead(chain, &mut unread, &mut reads);
                let Some((wanted, read)) = reads.pop_front() else {
                    break Ok(ControlFlow::Continue(()));
                };
                let flow = read.recv().unwrap_or(Ok(Vec::new())).and_then(|slots| {
                    if slots.is_empty() {
                        return Ok((0, ControlFlow::Continue(())));
                    }
                    let is_kept = self.offer(start, &slots, Some(source));
                    Ok((slots.len(), receive(start, &slots, is_kept)?))
                });
                start += flow.as_ref().map_or(0, |(count, _)| *count);
                match flow {
                    Ok((count, ControlFlow::Continue(()))) if count == wanted => {}
                    other => break other.map(|(_, flow)| flow),
                }
            };
            reads.into_iter().for_each(|(_, read)| _ = read.recv());
            if outcome?.is_break() {
                break;
            }
        }
        Ok(start)
    }

    /// Starts on as much of `unread` as there is room in transit for, and at least on one batch.
    fn read_ahead(
        &self,
        chain: &Arc<dyn Chain>,
        unread: &mut Range<usize>,
        reads: &mut VecDeque<Read>,
    ) {
        let Core { runtime, slots, readers, batch_blocks, transit_blocks, .. } = &*self.core;
        // A batch is left for other requests.
        while unread.start < unread.end && (reads.len() + 1) * batch_blocks < *transit_blocks {
            let (start, count) = (unread.start, unread.len().min(*batch_blocks));
            let Some(slots) = slots.take(count, reads.is_empty()) else { return };
            let (runtime, chain) = (runtime.clone(), chain.clone());
            reads.push_back((count, readers.run(move || read(&runtime, &*chain, start, slots))));
            unread.start += count;
        }
    }

    /// Offers filled slots to the runtime's index and to every backing tier but their `source`, and says
    /// whether the runtime has the last of these blocks.
    pub(crate) fn offer(&self, start: usize, slots: &[Slot], source: Option<usize>) -> bool {
        // A backing tier that was asked before the source did not deliver these blocks, whatever it lists.
        self.write_through(start, slots, |backing| match source {
            Some(source) if backing == source => None,
            Some(source) if backing > source => Some(Store::Lacking),
            _ => Some(Store::All),
        });
        let mut index = self.core.index.lock();
        for (position, slot) in zip(start.., slots) {
            match index.get_mut(&self.path, position) {
                Some(held) if held.is_intact() => {}
                Some(damaged) => *damaged = slot.clone(),
                None => match index.admit(&self.path, position, slot.clone()) {
                    Admission::Kept { .. } => {}
                    Admission::Refused => return false,
                },
            }
        }
        true
    }

    /// Has each backing tier store those of these blocks that `which` says, in the background.
    fn write_through(&self, start: usize, slots: &[Slot], which: impl Fn(usize) -> Option<Store>) {
        for (backing, (outer, (chain, _))) in zip(&self.core.outer, &self.chains).enumerate() {
            let Some(which) = which(backing) else { continue };
            let (core, chain, slots) = (self.core.clone(), chain.clone(), slots.to_vec());
            outer.writer.run(move || write(&core, &*chain, start, &slots, which));
        }
    }
}

fn read(
    runtime: &Runtime,
    chain: &dyn Chain,
    start: usize,
    mut slots: Vec<Slot>,
) -> Result<Vec<Slot>, Error> {
    let uses = uses(&slots, |tensor| tensor.overwrite().over_own_bytes().in_host());
    let mut lease = runtime.acquire_aside(uses)?;
    let targets = lease.iter_mut().filter_map(|bytes| match bytes {
        Bytes::Exclusive(bytes) => Some(bytes),
        Bytes::Shared(_) => None,
    });
    let intact = chain.read(start, targets.collect());
    drop(lease);
    slots.truncate(intact);
    Ok(slots)
}

fn write(core: &Core, chain: &dyn Chain, start: usize, slots: &[Slot], which: Store) {
    let holds = match which {
        Store::All => vec![false; slots.len()],
        Store::Lacking => chain.holds(start..start + slots.len()),
    };
    let lacking = zip(zip(start.., slots), holds).filter(|(_, holds)| !holds);
    let lacking: Vec<_> = lacking.map(|((position, slot), _)| (position, slot.tensor())).collect();
    for batch in lacking.chunks(core.batch_blocks) {
        let uses: Vec<_> = batch.iter().map(|(_, tensor)| tensor.read().in_host()).collect();
        let lease = match core.runtime.acquire_aside(uses) {
            Ok(lease) => lease,
            Err(cause) => {
                return core.warnings.failed(format_args!("KV blocks were not saved: {cause}"));
            }
        };
        let blocks = batch.iter().enumerate().map(|(index, (at, _))| (*at, lease.bytes(index)));
        chain.write(&blocks.collect::<Vec<_>>());
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.core.index.lock().release(mem::take(&mut self.path));
    }
}
