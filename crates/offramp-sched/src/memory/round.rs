//! Why memory is being asked for something, and what the request turns out to wait for.

use smallvec::SmallVec;

use super::Memory;

/// Who wants a tensor moved, which decides what may be given up for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// A caller is waiting for it.
    Lease,
    /// A plan's move.
    Plan,
    /// A caller's `prefetch`.
    Hint,
    /// A pass with no plan expects it soon.
    ReadAhead { borrows: bool },
    /// A router has chosen it.
    Route,
    /// A router may choose it.
    Guess,
}

impl Need {
    pub(super) fn is_urgent(self) -> bool {
        matches!(self, Self::Lease | Self::Route)
    }

    /// Whether it may take a plan's room when there is no other. The plan takes it back.
    pub(super) fn borrows(self) -> bool {
        matches!(self, Self::Lease | Self::Plan | Self::ReadAhead { borrows: true })
    }

    /// Whether it can wait for room to appear, so that a glance at a large tier is enough.
    pub(super) fn can_do_without(self) -> bool {
        matches!(self, Self::ReadAhead { .. } | Self::Route | Self::Guess)
    }
}

/// One round of requests, in their order of priority.
#[derive(Debug)]
pub(crate) struct Round {
    pub(super) need: Need,
    /// The tensors that the present request has priority over, if it is a plan's step.
    pub(crate) own: SmallVec<[usize; 4]>,
    /// The tensors whose transfers the present request waits on.
    pub(crate) awaited: SmallVec<[usize; 4]>,
    /// Whether the present request waits behind an earlier one.
    is_queued: bool,
    /// The tiers in which room is being cleared for an earlier request, which later ones must not take.
    being_cleared: SmallVec<[(usize, Need); 2]>,
}

impl Round {
    #[inline]
    pub(crate) fn new(need: Need) -> Self {
        let (own, awaited, being_cleared) = Default::default();
        Self { need, own, awaited, is_queued: false, being_cleared }
    }

    /// Turns to the round's next request.
    pub(crate) fn next(&mut self, need: Need) -> &mut Self {
        (self.need, self.is_queued) = (need, false);
        self.own.clear();
        self.awaited.clear();
        self
    }

    /// Whether the end of a transfer will help the present request. If not, only the end of a lease can.
    pub(crate) fn waits_for_a_transfer(&self) -> bool {
        self.is_queued || !self.awaited.is_empty()
    }

    pub(super) fn crowd(&mut self, tier: usize) {
        if self.waits_for_a_transfer() && !self.being_cleared.contains(&(tier, self.need)) {
            self.being_cleared.push((tier, self.need));
        }
    }

    /// Whether the present request has to let an earlier one have the room in `tier` first.
    pub(super) fn queues_for(&mut self, tier: usize) -> bool {
        self.queues_behind(|(cleared, _)| cleared == tier)
    }

    /// The same for a place in a plan's room, where only a lease that borrows it comes first.
    pub(super) fn queues_for_planned(&mut self, tier: usize) -> bool {
        self.queues_behind(|cleared| cleared == (tier, Need::Lease))
    }

    fn queues_behind(&mut self, is_ahead: impl Fn((usize, Need)) -> bool) -> bool {
        let is_behind = self.being_cleared.iter().copied().any(is_ahead);
        self.is_queued |= is_behind;
        is_behind
    }
}

/// Counts the turns in which work that nobody waits for has started transfers. Others may evict
/// what it has loaded so far, so without a limit it could start them again for ever.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Attempts(u8);

impl Attempts {
    /// Far more than the hops of a move, and the write-backs that make room for it.
    const MOST: u8 = 64;

    /// Takes a turn with `work`, and counts it if it starts a transfer.
    pub(crate) fn make<T>(
        &mut self,
        memory: &mut Memory,
        work: impl FnOnce(&mut Memory) -> T,
    ) -> T {
        let before = memory.in_flight;
        let result = work(memory);
        self.0 = self.0.saturating_add(u8::from(memory.in_flight > before));
        result
    }

    pub(crate) fn are_used_up(self) -> bool {
        self.0 >= Self::MOST
    }
}
