//! Lending copies to callers.

use std::mem;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use offramp_transfer::{Extent, Fence, Space};
use parking_lot::Mutex;

use super::{Fences, Memory, Outcome, Progress, Queue, Round};
use crate::Use;

/// One tensor of a lease.
#[derive(Debug)]
pub(crate) struct Loan {
    pub(crate) used: Use,
    pub(crate) held: Held,
}

#[derive(Debug)]
pub(crate) enum Held {
    /// A writer's is the only reference to its extent.
    Host { extent: Arc<Extent>, bytes: Range<usize> },
    /// An overwrite's extent while it has what its range held before, which nobody may see. A reader
    /// moves it to `zeroed`, and a writer or the lease's end turns this into `Host`.
    Stale { extent: Mutex<Option<Arc<Extent>>>, zeroed: OnceLock<Arc<Extent>>, bytes: Range<usize> },
    /// Work on these addresses has to be queued behind `after`, and behind the zeroing of `stale`.
    Device {
        addresses: Range<u64>,
        after: Fences,
        stale: Option<Box<(Space, Range<u64>)>>,
        /// Whether the tensor has not been lent since it came to this place.
        is_first: bool,
    },
}

impl Memory {
    /// Makes room for all of `uses` in the tier that lends them, or for none, and loads those that are read.
    pub(crate) fn bring_in(&mut self, uses: &[Use], round: &mut Round) -> Outcome {
        let mut read: Vec<_> =
            uses.iter().filter(|used| used.access.reads()).map(|used| used.tensor.index).collect();
        read.iter().try_for_each(|&index| self.require_contents(index))?;
        // The nearest first, so that those behind it in a small tier cannot push it back out.
        read.sort_by_key(|&index| {
            (0..=self.last).take_while(|&tier| !self.entries[index].is_valid_in(tier)).count()
        });
        let tier = self.tier_of(uses);
        match self.reserve_for_lease(uses, round)? {
            Progress::Done => read.into_iter().try_fold(Progress::Done, |worst, index| {
                Ok(self.fill(index, tier, round)?.max(worst))
            }),
            waiting => Ok(waiting),
        }
    }

    #[inline]
    pub(crate) fn conflicts_with_a_lease(&self, uses: &[Use]) -> bool {
        uses.iter().any(|used| {
            let entry = &self.entries[used.tensor.index];
            entry.writer || used.access.writes() && entry.is_lent()
        })
    }

    pub(crate) fn conflicts_with_an_owned_lease(&self, uses: &[Use]) -> bool {
        uses.iter().any(|used| {
            let entry = &self.entries[used.tensor.index];
            entry.owned_loans > 0 && (entry.writer || used.access.writes())
        })
    }

    pub(crate) fn set_owned(&mut self, loans: &[Loan], is_owned: bool) {
        for loan in loans {
            let count = &mut self.entries[loan.used.tensor.index].owned_loans;
            *count = if is_owned { *count + 1 } else { *count - 1 };
        }
    }

    #[inline]
    pub(crate) fn can_lend(&self, uses: &[Use]) -> bool {
        let tier = self.tier_of(uses);
        uses.iter().all(|used| {
            let entry = &self.entries[used.tensor.index];
            let queued =
                entry.enqueued && entry.moving.is_some_and(|moving| moving.to == 0 && tier == 0);
            let present = entry.replica(tier).is_some_and(|replica| {
                (replica.extent.is_some() || queued) && (replica.valid || !used.access.reads())
            });
            let busy = entry.is_lent() || entry.moving.is_some() && !queued;
            present && !entry.writer && !(used.access.writes() && busy)
        })
    }

    /// Lends one tensor of a request that [`can_lend`](Self::can_lend) has passed.
    #[inline]
    pub(crate) fn lend(&mut self, used: Use) -> Loan {
        let (index, tier) = (used.tensor.index, self.tier_of(&[used]));
        if self.journal.is_some() {
            self.note_stay(index, tier);
        }
        if self.entries[index].expert.is_none() {
            self.clock += 1;
            self.policy.touch(index, self.clock);
        }
        if used.access.writes() {
            self.outdate(index, tier);
        }
        let entry = &mut self.entries[index];
        (entry.leaving, entry.prefetched_at) = (None, None);
        entry.used_at_routing = self.experts.routings;
        entry.writer = used.access.writes();
        entry.loans[tier] += 1;
        entry.source.into_iter().for_each(|source| self.tiers[source].loans += 1);
        let (bytes, writes) = (entry.bytes.clone(), entry.writer);
        let replica = entry.replica_mut(tier).expect("`can_lend` saw it");
        replica.valid = true;
        let is_own = mem::replace(&mut replica.was_lent, true);
        let is_stale = !(used.access.reads() || used.keeps_own_bytes && is_own);
        let held = match self.device_address.filter(|_| tier == 0) {
            None if is_stale => {
                Held::Stale { extent: replica.extent.take().into(), zeroed: OnceLock::new(), bytes }
            }
            None => {
                let extent = if writes { replica.extent.take() } else { replica.extent.clone() };
                Held::Host { extent: extent.expect("`can_lend` saw the extent"), bytes }
            }
            Some(base) => {
                let start = base + replica.offset + bytes.start as u64 - entry.device_shift;
                Held::Device {
                    addresses: start..start + bytes.len() as u64,
                    is_first: !is_own,
                    after: self.hazards.before(entry.compute_range(), writes),
                    stale: is_stale
                        .then(|| (self.tiers[0].space.clone(), entry.compute_range()).into()),
                }
            }
        };
        Loan { used, held }
    }

    /// Notes that the work on a loan from a device ends at `fence`.
    pub(crate) fn fence_loan(&mut self, loan: &Loan, queue: Queue, fence: &Arc<dyn Fence>) {
        let range = self.entries[loan.used.tensor.index].compute_range();
        match loan.used.access.writes() {
            true => self.hazards.write(range, Some(fence.clone())),
            false => self.hazards.read(range, queue, fence),
        }
    }

    /// Takes a loan back. A write that is not `whole` leaves the tensor without contents.
    #[inline]
    pub(crate) fn take_back(&mut self, Loan { used, held }: Loan, whole: bool) {
        let tier = self.tier_of(&[used]);
        let entry = &mut self.entries[used.tensor.index];
        entry.loans[tier] -= 1;
        entry.source.into_iter().for_each(|source| self.tiers[source].loans -= 1);
        if used.access.writes() {
            entry.writer = false;
            if let Some(replica) = entry.replica_mut(tier) {
                replica.valid &= whole;
                if let Held::Host { extent, .. } = held {
                    replica.extent = Some(extent);
                }
            }
        }
        if used.discards {
            (entry.discarded, entry.leaving) = (entry.moving.is_some(), None);
            self.outdate(used.tensor.index, tier);
        }
    }

    /// Marks every copy as stale, and drops those outside `lender` that nothing is using.
    fn outdate(&mut self, index: usize, lender: usize) {
        let (entry, last) = (&mut self.entries[index], self.last);
        if let Some(source) = entry.source.take() {
            self.tiers[source].loans -= entry.loans.iter().sum::<usize>();
            self.unbacked_bytes += entry.footprint;
        }
        // The last tier keeps the room, so that a tensor is written back to the same place each time.
        entry.replicas.iter_mut().for_each(|replica| replica.valid = false);
        entry.lost_with = None;
        let (moving, loans) = (entry.moving, entry.loans);
        let stays = |tier| {
            [lender, last].contains(&tier)
                || moving.is_some_and(|moving| [moving.from, moving.to].contains(&tier))
                || loans.get(tier).is_some_and(|&count| count > 0)
        };
        while let Some(stale) =
            self.entries[index].replicas.iter().find(|replica| !stays(replica.tier))
        {
            self.drop_replica(index, stale.tier);
        }
    }
}
