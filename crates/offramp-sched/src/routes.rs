//! The routings that are open, and the guesses about later ones.
//!
//! A routing's claim on its experts keeps other experts from evicting them, and nothing more. Any
//! lease may, and a routing that cannot go on takes an ordinary lease, so it adds no way to deadlock.

use std::collections::VecDeque;
use std::sync::Arc;

use offramp_plan::Expert;
use serde::Serialize;

use crate::memory::{Attempts, Failure, Memory, Need, Outcome, Progress, Round};
use crate::tensor::next_serial;
use crate::{Error, Use};

/// A routing that uses most of a layer has about this much on its way or waiting to be used.
const SWEEP_WINDOW_BYTES: u64 = 32 << 20;

/// Guesses start together up to this size, or a sixteenth of the cache. One small read at a time
/// would leave a drive half idle, and a real read may have to wait for them all.
const GUESS_BATCH_BYTES: u64 = 2 << 20;

/// Far more than a load and the write-backs that make room for it.
const TRANSFERS_PER_HOP: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct Routes {
    /// Oldest first, which is also their priority.
    open: Vec<Route>,
    guesses: VecDeque<(Expert, Attempts)>,
    pub(crate) stats: ExpertStats,
}

/// Each of its experts is in one list, and is claimed unless it has failed.
#[derive(Debug, Default)]
struct Route {
    id: u64,
    layer: usize,
    hits: VecDeque<usize>,
    arrived: VecDeque<usize>,
    loading: Vec<usize>,
    queued: VecDeque<usize>,
    failed: Vec<Error>,
    /// For a sweep, how many experts may be loading or have arrived.
    window: Option<usize>,
    /// Whether the end of a transfer will bring it on.
    is_moving: bool,
    /// Whether its caller sleeps until it has something.
    is_awaited: bool,
    /// How many more transfers it may start in the background. Others may evict what it loads, and
    /// after a failure it has none, since they might fail for ever.
    transfers_left: usize,
}

/// What a routing has for its caller.
pub(crate) enum Next {
    /// It is at hand, or only an ordinary lease can bring it.
    Expert(usize, Arc<[Use]>),
    Failed(Error),
    NotYet,
}

/// Whether a routing uses so much of its layer that it says nothing of what is popular.
fn is_a_sweep(chosen: usize, experts: usize) -> bool {
    4 * chosen >= 3 * experts
}

fn window(layer: usize, memory: &Memory) -> usize {
    let router = memory.experts.router(layer);
    let bytes = SWEEP_WINDOW_BYTES.min(memory.tiers[router.tier].unplanned_bytes() / 8);
    ((bytes / router.largest_bytes) as usize).max(2)
}

fn release(expert: Expert, memory: &mut Memory) {
    memory.experts.group_mut(expert).claims -= 1;
}

impl Routes {
    /// Opens a routing for `chosen`, which it leaves without repeats, and returns its id and its hits.
    pub(crate) fn open(
        &mut self,
        layer: usize,
        chosen: &mut Vec<usize>,
        memory: &mut Memory,
    ) -> (u64, usize) {
        if !chosen.is_empty() {
            memory.experts.note_routing(layer, chosen);
        }
        // In the order of their declaration, which is likely to be that of their file.
        chosen.sort_unstable();
        chosen.dedup();
        let is_a_sweep = is_a_sweep(chosen.len(), memory.experts.router(layer).groups.len());
        let window = is_a_sweep.then(|| window(layer, memory));
        let mut route = Route { id: next_serial(), layer, window, ..Route::default() };
        for &index in chosen.iter() {
            let expert = Expert { layer, index };
            let group = memory.experts.group_mut(expert);
            let was_a_guess = group.is_a_guess;
            route.transfers_left += TRANSFERS_PER_HOP * group.uses.len() * (memory.last + 1);
            group.claims += 1;
            let is_a_hit = memory.can_lend(&memory.experts.group(expert).uses);
            memory.set_passing(expert, is_a_sweep && (was_a_guess || !is_a_hit));
            self.stats.good_guesses += u64::from(was_a_guess);
            if is_a_hit { &mut route.hits } else { &mut route.queued }.push_back(index);
        }
        self.stats.hits += route.hits.len() as u64;
        self.stats.misses += route.queued.len() as u64;
        self.drop_guesses(layer, memory);
        let opened = (route.id, route.hits.len());
        self.open.push(route);
        opened
    }

    /// Takes the next expert off a routing. `None` if its router has gone.
    pub(crate) fn next(&mut self, id: u64, memory: &mut Memory) -> Option<Next> {
        let route = self.open.iter_mut().find(|route| route.id == id)?;
        route.is_awaited = !route.has_something();
        if route.is_awaited {
            return Some(Next::NotYet);
        }
        let at_hand = route.hits.pop_front().or_else(|| route.arrived.pop_front());
        if at_hand.is_none()
            && let Some(error) = route.failed.pop()
        {
            return Some(Next::Failed(error));
        }
        let index = at_hand.or_else(|| route.loading.pop()).or_else(|| route.queued.pop_front())?;
        let expert = Expert { layer: route.layer, index };
        release(expert, memory);
        Some(Next::Expert(index, memory.experts.group(expert).uses.clone()))
    }

    /// Whether nothing has come of a routing since [`next`](Self::next) said `NotYet`.
    pub(crate) fn is_awaited(&self, id: u64) -> bool {
        self.open.iter().any(|route| route.id == id && route.is_awaited)
    }

    pub(crate) fn close(&mut self, id: u64, memory: &mut Memory) {
        for Route { layer, hits, arrived, loading, queued, .. } in
            self.open.extract_if(.., |route| route.id == id)
        {
            let claimed = hits.into_iter().chain(arrived).chain(loading).chain(queued);
            claimed.for_each(|index| release(Expert { layer, index }, memory));
        }
    }

    /// Replaces the guesses about one router's next choice. The likeliest is first.
    pub(crate) fn guess(&mut self, layer: usize, likely: &[usize], memory: &mut Memory) {
        self.drop_guesses(layer, memory);
        let is_a_sweep = is_a_sweep(likely.len(), memory.experts.router(layer).groups.len());
        for &index in
            likely.iter().take(if is_a_sweep { window(layer, memory) } else { usize::MAX })
        {
            let expert = Expert { layer, index };
            memory.experts.router_mut(layer).guessed.push(index);
            memory.experts.set_guessed(expert, true);
            self.guesses.push_back((expert, Attempts::default()));
        }
    }

    fn drop_guesses(&mut self, layer: usize, memory: &mut Memory) {
        self.guesses.retain(|(expert, _)| expert.layer != layer);
        while let Some(index) = memory.experts.router_mut(layer).guessed.pop() {
            memory.experts.set_guessed(Expert { layer, index }, false);
        }
    }

    /// Drops all that refers to a router which is being removed.
    pub(crate) fn forget(&mut self, layer: usize) {
        self.open.retain(|route| route.layer != layer);
        self.guesses.retain(|(expert, _)| expert.layer != layer);
    }

    /// Gives a failed read to the routings that need it.
    pub(crate) fn fail(&mut self, tensor: usize, failure: &Failure, memory: &mut Memory) {
        if failure.has_another_route {
            return;
        }
        if failure.was_outward || failure.lost_a_tier {
            self.halt();
        }
        let Some(expert) = memory.entry(tensor).expert.filter(|_| !failure.was_outward) else {
            return;
        };
        self.guesses.retain(|&(guess, _)| guess != expert);
        for route in self.open.iter_mut().filter(|route| route.layer == expert.layer) {
            if let Some(position) = route.loading.iter().position(|&index| index == expert.index) {
                route.loading.remove(position);
                route.failed.push(failure.error.clone());
                release(expert, memory);
            }
        }
    }

    /// Leaves the open routings to ordinary leases, which report what stands in their way.
    pub(crate) fn halt(&mut self) {
        self.open.iter_mut().for_each(|route| route.transfers_left = 0);
        self.guesses.clear();
    }

    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        !self.guesses.is_empty()
            || self.open.iter().any(|route| route.is_awaited || route.has_misses())
    }

    /// Starts the reads that have room, and says whether a sleeping caller has something.
    pub(crate) fn serve(&mut self, memory: &mut Memory, round: &mut Round) -> bool {
        let mut has_news = false;
        for route in &mut self.open {
            route.is_moving = false;
            if route.transfers_left > 0 {
                let before = memory.in_flight;
                route.advance_loads(memory, round);
                route.admit(memory, round);
                route.transfers_left =
                    route.transfers_left.saturating_sub(memory.in_flight - before);
            }
            if route.is_awaited && route.has_something() {
                (route.is_awaited, has_news) = (false, true);
            }
        }
        has_news
    }

    /// Loads guesses in small batches, and only on a link that carries nothing else.
    pub(crate) fn serve_guesses(&mut self, memory: &mut Memory, round: &mut Round) {
        while let Some(&(expert, _)) = self.guesses.front()
            && self.open.iter().all(|route| route.queued.is_empty())
        {
            let uses = memory.experts.group(expert).uses.clone();
            let batch = self.next_guesses(memory);
            let mut first = Ok(Progress::Done);
            for (place, due) in batch.into_iter().enumerate() {
                let started = self.start_guess(place, due, memory, round);
                if place == 0 {
                    first = started;
                }
            }
            let is_on_its_way =
                matches!(first, Ok(Progress::Done | Progress::Pending)) && memory.in_flight > 0;
            if is_on_its_way && !self.guesses[0].1.are_used_up() && !memory.can_lend(&uses) {
                return;
            }
            self.guesses.pop_front();
        }
    }

    /// For each of the first few guesses, its tensors that an idle link could move now.
    fn next_guesses(&self, memory: &mut Memory) -> Vec<Vec<usize>> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for &(expert, attempts) in &self.guesses {
            let tier = memory.experts.router(expert.layer).tier;
            let uses = memory.experts.group(expert).uses.clone();
            let tensors = uses.iter().map(|used| used.tensor.index);
            let due = Vec::from_iter(
                tensors.filter(|&index| memory.would_fill_on_an_idle_link(index, tier)),
            );
            bytes += due.iter().map(|&index| memory.entry(index).footprint).sum::<u64>();
            let most = GUESS_BATCH_BYTES.min(memory.tiers[tier].unplanned_bytes() / 16);
            if bytes == 0 || !batch.is_empty() && (bytes > most || attempts.are_used_up()) {
                break;
            }
            batch.push(due);
        }
        batch
    }

    fn start_guess(
        &mut self,
        place: usize,
        due: Vec<usize>,
        memory: &mut Memory,
        round: &mut Round,
    ) -> Outcome {
        let (expert, ref mut attempts) = self.guesses[place];
        if !due.is_empty() && !memory.experts.group(expert).is_a_guess {
            memory.experts.group_mut(expert).is_a_guess = true;
            memory.set_passing(expert, true);
            self.stats.guesses += 1;
        }
        let (tier, round) = (memory.experts.router(expert.layer).tier, round.next(Need::Guess));
        attempts.make(memory, |memory| {
            due.into_iter().try_fold(Progress::Done, |worst, index| {
                memory.fill(index, tier, round).map(|progress| progress.max(worst))
            })
        })
    }
}

impl Route {
    #[inline]
    fn has_misses(&self) -> bool {
        !self.loading.is_empty() || !self.queued.is_empty()
    }

    fn has_something(&self) -> bool {
        !(self.hits.is_empty()
            && self.arrived.is_empty()
            && self.failed.is_empty()
            && self.is_moving)
    }

    fn advance_loads(&mut self, memory: &mut Memory, round: &mut Round) {
        let mut position = 0;
        while let Some(&index) = self.loading.get(position) {
            let outcome = self.load(index, memory, round);
            if matches!(outcome, Ok(Progress::Pending | Progress::NoRoom)) {
                position += 1;
            } else {
                self.loading.remove(position);
                self.finish(index, outcome, memory);
            }
        }
    }

    fn admit(&mut self, memory: &mut Memory, round: &mut Round) {
        let outstanding = |route: &Self| route.loading.len() + route.arrived.len();
        // A sweep goes on in batches, which an engine can merge into large reads.
        if self.window.is_some_and(|window| outstanding(self) > window / 2) {
            return;
        }
        while self.window.is_none_or(|window| outstanding(self) < window)
            && let Some(&index) = self.queued.front()
        {
            // All of an expert's room first, so that several never hold parts of what one needs.
            let reserved = self.for_each_tensor(index, memory, round, Memory::reserve);
            if matches!(reserved, Ok(Progress::Pending | Progress::NoRoom)) {
                return;
            }
            self.queued.pop_front();
            match reserved.and_then(|_| self.load(index, memory, round)) {
                Ok(Progress::Pending | Progress::NoRoom) => self.loading.push(index),
                outcome => self.finish(index, outcome, memory),
            }
        }
    }

    fn load(&mut self, index: usize, memory: &mut Memory, round: &mut Round) -> Outcome {
        self.for_each_tensor(index, memory, round, Memory::fill)
    }

    fn for_each_tensor(
        &mut self,
        index: usize,
        memory: &mut Memory,
        round: &mut Round,
        advance: fn(&mut Memory, usize, usize, &mut Round) -> Outcome,
    ) -> Outcome {
        let (expert, round) = (Expert { layer: self.layer, index }, round.next(Need::Route));
        let (tier, mut worst) = (memory.experts.router(self.layer).tier, Progress::Done);
        for position in 0..memory.experts.group(expert).uses.len() {
            let tensor = memory.experts.group(expert).uses[position].tensor.index;
            worst = worst.max(advance(memory, tensor, tier, round)?);
            if worst == Progress::NoRoom {
                break;
            }
        }
        self.is_moving |= round.waits_for_a_transfer();
        Ok(worst)
    }

    fn finish(&mut self, index: usize, outcome: Outcome, memory: &mut Memory) {
        match outcome {
            Ok(_) => self.arrived.push_back(index),
            Err(error) => {
                release(Expert { layer: self.layer, index }, memory);
                self.failed.push(error);
            }
        }
    }
}

/// Counts of experts, over all [routings](crate::Runtime::route).
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ExpertStats {
    /// Those that were at hand when they were chosen.
    pub hits: u64,
    /// Those that were not.
    pub misses: u64,
    /// Those that were read on a guess.
    pub guesses: u64,
    /// Those of them that were then chosen.
    pub good_guesses: u64,
    /// What experts now occupy in the compute tier.
    pub cached_bytes: u64,
}
