//! Loading what stays resident before the first pass.

use std::ops::Range;

use crate::Runtime;
use crate::memory::{Attempts, Memory, Need, Progress, Round, TENSORS_PER_TURN};

impl Runtime {
    /// Loads what the given traces keep resident, or everything if it all fits, and waits for that.
    ///
    /// It only saves the first pass some waiting, so a failure is left for a lease to report.
    pub fn preload(&self) {
        let (fits, tensors) = self.shared.change(|state| {
            state.passes.follow_untried();
            (state.memory.everything_fits(), state.memory.entry_count())
        });
        let mut loads = Loads { waiting: 0..if fits { tensors } else { 0 }, active: Vec::new() };
        while !loads.waiting.is_empty() || !loads.active.is_empty() {
            self.shared.change_in_turn(|state| loads.advance(&mut state.memory));
            if self.shared.watch(|state| loads.can_advance(&state.memory).then_some(())).is_err() {
                return;
            }
        }
        let _ = self.shared.watch(|state| {
            (state.memory.in_flight == 0 || !fits && !state.passes.is_settling()).then_some(())
        });
    }
}

/// Every tensor on its way to the compute tier, hop by hop, and a few at a time.
struct Loads {
    waiting: Range<usize>,
    /// Each with the tensor whose transfer it waits for.
    active: Vec<(usize, Attempts, usize)>,
}

impl Loads {
    fn can_advance(&self, memory: &Memory) -> bool {
        self.active.is_empty()
            || self.active.iter().any(|&(.., awaited)| memory.entry(awaited).moving.is_none())
    }

    fn advance(&mut self, memory: &mut Memory) {
        for (index, attempts, awaited) in std::mem::take(&mut self.active) {
            match memory.entry(awaited).moving {
                Some(_) => self.active.push((index, attempts, awaited)),
                None => self.attempt(index, attempts, memory),
            }
        }
        // In batches, which an engine can merge.
        if self.active.len() > TENSORS_PER_TURN / 2 {
            return;
        }
        // More than fit the host tier behind a device would push one another out of it.
        let mut room = memory.tiers[memory.host_tier().min(memory.last)].capacity();
        if memory.device_address.is_some() {
            let crossing = self.active.iter().map(|&(index, ..)| memory.entry(index).footprint);
            room = (room / 2).saturating_sub(crossing.sum());
        }
        for index in self.waiting.clone().take(TENSORS_PER_TURN - self.active.len()) {
            let bytes = memory.entry(index).footprint;
            if bytes > room && !self.active.is_empty() {
                break;
            }
            (room, self.waiting.start) = (room.saturating_sub(bytes), index + 1);
            self.attempt(index, Attempts::default(), memory);
        }
    }

    fn attempt(&mut self, index: usize, mut attempts: Attempts, memory: &mut Memory) {
        let round = &mut Round::new(Need::Hint);
        let progress = attempts.make(memory, |memory| memory.fill(index, 0, round));
        if let (Ok(Progress::Pending), Some(&awaited)) = (progress, round.awaited.first())
            && !attempts.are_used_up()
        {
            self.active.push((index, attempts, awaited));
        }
    }
}
