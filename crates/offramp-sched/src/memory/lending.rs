//! Lending the compute tier's copies to callers.

use std::ops::Range;
use std::sync::Arc;

use offramp_transfer::Extent;

use super::{Memory, Outcome, Progress};
use crate::Use;

/// One tensor of a lease. A writer's is the only reference to its extent.
#[derive(Debug)]
pub(crate) struct Loan {
    pub(crate) used: Use,
    pub(crate) extent: Arc<Extent>,
    pub(crate) bytes: Range<usize>,
}

impl Memory {
    /// Makes room for all of `uses` in the compute tier, or for none, and loads those that are read.
    pub(crate) fn bring_in(&mut self, uses: &[Use]) -> Outcome {
        let mut read: Vec<_> =
            uses.iter().filter(|used| used.access.reads()).map(|used| used.tensor.index).collect();
        read.iter().try_for_each(|&index| self.require_contents(index))?;
        // The nearest first, so that those behind it in a small tier cannot push it back out.
        read.sort_by_key(|&index| {
            (0..=self.last).take_while(|&tier| !self.entries[index].is_valid_in(tier)).count()
        });
        match self.reserve_for_lease(uses)? {
            Progress::Done => read
                .into_iter()
                .try_fold(Progress::Done, |worst, index| Ok(self.fill(index, 0)?.max(worst))),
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

    #[inline]
    pub(crate) fn can_lend(&self, uses: &[Use]) -> bool {
        uses.iter().all(|used| {
            let entry = &self.entries[used.tensor.index];
            let present = entry.replica(0).is_some_and(|replica| {
                replica.extent.is_some() && (replica.valid || !used.access.reads())
            });
            present && !(used.access.writes() && (entry.is_lent() || entry.moving.is_some()))
        })
    }

    /// Lends one tensor of a request that [`can_lend`](Self::can_lend) has passed.
    #[inline]
    pub(crate) fn lend(&mut self, used: Use) -> Loan {
        let index = used.tensor.index;
        self.clock += 1;
        self.policy.touch(index, self.clock);
        if used.access.writes() {
            self.outdate_outer_replicas(index);
        }
        let entry = &mut self.entries[index];
        (entry.leaving, entry.prefetched_at) = (None, None);
        entry.writer = used.access.writes();
        entry.readers += usize::from(!entry.writer);
        let extent = entry.replica_mut(0).and_then(|replica| {
            replica.valid = true;
            if used.access.writes() { replica.extent.take() } else { replica.extent.clone() }
        });
        Loan {
            used,
            extent: extent.expect("`can_lend` saw the extent"),
            bytes: entry.bytes.clone(),
        }
    }

    /// Takes a loan back. A write that is not `whole` leaves the tensor without contents.
    #[inline]
    pub(crate) fn take_back(&mut self, loan: Loan, whole: bool) {
        let entry = &mut self.entries[loan.used.tensor.index];
        if !loan.used.access.writes() {
            entry.readers -= 1;
        } else if let Some(replica) = entry.replica_mut(0) {
            (replica.extent, replica.valid) = (Some(loan.extent), whole);
            entry.writer = false;
        }
    }

    fn outdate_outer_replicas(&mut self, index: usize) {
        let (entry, last) = (&mut self.entries[index], self.last);
        if entry.source.take().is_some() {
            self.unbacked_bytes += entry.footprint;
        }
        // The last tier keeps the room, so that a tensor is written back to the same place each time.
        entry.replicas.iter_mut().for_each(|replica| replica.valid = false);
        entry.lost_with = None;
        while let Some(stale) =
            self.entries[index].replicas.iter().find(|replica| ![0, last].contains(&replica.tier))
        {
            self.drop_replica(index, stale.tier);
        }
    }
}
