//! Requests that have to wait, who holds leases, and what happens when nobody can go on.

use std::mem;
use std::task::Waker;
use std::thread::ThreadId;

use super::{Loans, State};
use crate::memory::{Failure, Need, Outcome, Progress, Round};
use crate::passes::PassId;
use crate::tensor::next_serial;
use crate::{Error, ErrorKind, Use};

/// How many idle threads and emptied lists are remembered, so that their next leases allocate nothing.
const KEPT_FOR_REUSE: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct Waiters {
    /// Oldest first, which is also their priority.
    waiting: Vec<Waiter>,
    answered: Vec<(u64, Result<Loans, Error>)>,
    /// How many leases each thread holds.
    holders: Vec<(ThreadId, usize)>,
    /// How many leases any thread may hold.
    owned_leases: usize,
    emptied_loans: Vec<Loans>,
    pub(crate) to_wake: Vec<Waker>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caller {
    /// It takes the next step of a pass.
    Step(ThreadId, PassId),
    Thread(ThreadId),
    /// It is only told when its tensors are at hand, and takes them when it is polled. So one that
    /// is never polled holds nothing and changes nothing.
    Future,
    /// A hint, which nobody waits for.
    Prefetch,
}

#[derive(Debug)]
struct Waiter {
    id: u64,
    caller: Caller,
    uses: Vec<Use>,
    /// The tensors whose transfers it is waiting on.
    awaited: Vec<usize>,
    waker: Option<Waker>,
    has_priority: bool,
    /// Whether only the end of a lease can make room for it.
    lacks_room: bool,
    /// Whether it is a step whose planned places are taken, so that any others will do.
    goes_anywhere: bool,
}

impl Caller {
    fn thread(self) -> Option<ThreadId> {
        match self {
            Self::Step(thread, _) | Self::Thread(thread) => Some(thread),
            Self::Future | Self::Prefetch => None,
        }
    }

    fn pass(self) -> Option<PassId> {
        if let Self::Step(_, pass) = self { Some(pass) } else { None }
    }
}

impl Waiters {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(crate) fn has_step_of(&self, pass: PassId) -> bool {
        self.waiting.iter().any(|waiter| waiter.caller.pass() == Some(pass))
    }

    /// Queues a request, and returns the id to [`collect`](Self::collect) it by.
    pub(crate) fn enqueue(&mut self, caller: Caller, uses: &[Use]) -> u64 {
        let id = next_serial();
        self.waiting.push(Waiter {
            id,
            caller,
            uses: uses.to_vec(),
            awaited: Vec::new(),
            waker: None,
            has_priority: false,
            lacks_room: false,
            goes_anywhere: false,
        });
        id
    }

    pub(crate) fn take_wakers(&mut self) -> Vec<Waker> {
        let waiting = self.waiting.iter_mut().filter_map(|waiter| waiter.waker.take());
        waiting.chain(mem::take(&mut self.to_wake)).collect()
    }

    pub(crate) fn collect(&mut self, id: u64) -> Option<Result<Loans, Error>> {
        let position = self.answered.iter().position(|(answered, _)| *answered == id)?;
        Some(self.answered.swap_remove(position).1)
    }

    #[inline]
    fn count_lease(&mut self, holder: Option<ThreadId>, change: isize) {
        let Some(holder) = holder else {
            self.owned_leases = self.owned_leases.saturating_add_signed(change);
            return;
        };
        if let Some((_, count)) = self.holders.iter_mut().find(|(known, _)| *known == holder) {
            *count = count.saturating_add_signed(change);
            return;
        }
        if self.holders.len() >= KEPT_FOR_REUSE {
            self.holders.retain(|&(_, count)| count > 0);
        }
        self.holders.push((holder, 1));
    }

    fn holders(&self) -> impl Iterator<Item = ThreadId> {
        self.holders.iter().filter(|(_, count)| *count > 0).map(|&(holder, _)| holder)
    }
}

impl State {
    /// Lends valid `uses` to a thread if that needs no waiting.
    #[inline]
    pub(crate) fn try_lend(&mut self, caller: Caller, uses: &[Use]) -> Option<Loans> {
        let executor = caller.pass().and_then(|pass| self.passes.executor_of(pass));
        let free = executor.is_none_or(|executor| executor.has_placed_step(&self.memory))
            && self.memory.can_lend(uses)
            && !self.must_yield(caller, uses, self.waiters.waiting.len());
        free.then(|| self.lend(caller, uses))
    }

    /// Sets or clears a future's waker. The old one is woken, since dropping it here could call back in.
    pub(crate) fn set_waker(&mut self, id: u64, waker: Option<&Waker>) {
        let Waiters { waiting, to_wake, .. } = &mut self.waiters;
        let Some(waiter) = waiting.iter_mut().find(|waiter| waiter.id == id) else { return };
        if !waiter.waker.as_ref().zip(waker).is_some_and(|(old, new)| old.will_wake(new)) {
            to_wake.extend(mem::replace(&mut waiter.waker, waker.cloned()));
            self.has_news = true;
        }
    }

    /// Withdraws a request, and returns its answer if it has had one.
    pub(crate) fn withdraw(&mut self, id: u64) -> Option<Result<Loans, Error>> {
        self.set_waker(id, None);
        self.waiters.waiting.retain(|waiter| waiter.id != id);
        self.waiters.collect(id)
    }

    #[inline]
    pub(crate) fn lend(&mut self, caller: Caller, uses: &[Use]) -> Loans {
        let Some(thread) = caller.thread() else {
            uses.iter().for_each(|used| self.memory.mark_prefetched(used.tensor.index));
            return Loans::new();
        };
        if let Some(journal) = &mut self.memory.journal
            && self.recorder.follows(caller.pass())
        {
            journal.begin_step();
        }
        if !uses.is_empty() {
            self.waiters.count_lease(Some(thread), 1);
        }
        let mut loans = self.waiters.emptied_loans.pop().unwrap_or_default();
        uses.iter().for_each(|&used| loans.push(self.memory.lend(used)));
        loans
    }

    /// Notes that one of `holder`'s leases may go to any thread.
    pub(crate) fn disown(&mut self, holder: ThreadId, loans: &Loans) {
        self.waiters.count_lease(Some(holder), -1);
        self.waiters.count_lease(None, 1);
        self.memory.set_owned(loans, true);
    }

    /// Whether a waiter may depend on a lease whose holder could be anyone.
    fn waits_for_an_owned_lease(&self) -> bool {
        let may = |waiter: &Waiter| {
            waiter.lacks_room || self.memory.conflicts_with_an_owned_lease(&waiter.uses)
        };
        self.waiters.owned_leases > 0 && self.waiters.waiting.iter().any(may)
    }

    /// Goes on loading for a request that has been given up, since it will probably be made again.
    pub(crate) fn keep_loading(&mut self, uses: &[Use]) {
        let reads = uses.iter().filter(|used| used.access.reads());
        let reads =
            Vec::from_iter(reads.map(|used| Use { in_host: used.in_host, ..used.tensor.read() }));
        let is_the_same =
            |waiter: &Waiter| waiter.caller == Caller::Prefetch && waiter.uses == reads;
        if !self.waiters.waiting.iter().any(is_the_same) {
            self.waiters.enqueue(Caller::Prefetch, &reads);
        }
    }

    /// Ends a lease. A written tensor that is not `whole` is left without contents.
    #[inline]
    pub(crate) fn take_back(&mut self, holder: Option<ThreadId>, mut loans: Loans, whole: bool) {
        self.log_release(&loans);
        self.waiters.count_lease(holder, -1);
        if holder.is_none() {
            self.memory.set_owned(&loans, false);
        }
        while let Some(loan) = loans.pop() {
            self.memory.take_back(loan, whole);
        }
        if self.waiters.emptied_loans.len() < KEPT_FOR_REUSE {
            self.waiters.emptied_loans.push(loans);
        }
    }

    /// Fails those who need the tensor, or the room that writing it back was to make.
    pub(crate) fn fail_waiters(&mut self, tensor: usize, failure: &Failure) {
        let is_hit = |waiter: &Waiter| {
            let reads = |used: &Use| used.tensor.index == tensor && used.access.reads();
            waiter.awaited.contains(&tensor)
                && (failure.was_outward || waiter.uses.iter().any(reads))
        };
        while !failure.has_another_route
            && let Some(position) = self.waiters.waiting.iter().position(is_hit)
        {
            self.answer(position, Err(failure.error.clone()));
        }
    }

    /// Gives each waiter a turn. Those that go on waiting keep priority over their tensors.
    pub(crate) fn serve_waiters(&mut self, round: &mut Round) {
        let mut position = 0;
        while let Some(waiter) = self.waiters.waiting.get_mut(position) {
            let (caller, uses) = (waiter.caller, mem::take(&mut waiter.uses));
            let outcome =
                self.memory.validate(&uses).and_then(|()| self.advance(position, &uses, round));
            let answer = match outcome {
                Ok(Progress::Done | Progress::NoRoom) if caller == Caller::Prefetch => {
                    Some(Ok(Loans::new()))
                }
                Ok(Progress::Done) if self.memory.can_lend(&uses) => {
                    Some(Ok(self.lend(caller, &uses)))
                }
                Ok(_) => None,
                Err(error) => Some(Err(error)),
            };
            self.waiters.waiting[position].uses = uses;
            match answer {
                Some(answer) => self.answer(position, answer),
                None => position += 1,
            }
        }
    }

    pub(crate) fn drop_priorities(&mut self) {
        (0..self.waiters.waiting.len()).for_each(|position| self.drop_priority(position));
    }

    /// Moves one request's tensors toward the tier that lends them.
    fn advance(&mut self, position: usize, uses: &[Use], round: &mut Round) -> Outcome {
        let Waiter { caller, goes_anywhere, .. } = self.waiters.waiting[position];
        let executor =
            caller.pass().filter(|_| !goes_anywhere).and_then(|pass| self.passes.executor_of(pass));
        // Taking room while waiting for a lease to end could keep that lease's holder from going on.
        if self.must_yield(caller, uses, position)
            || executor.is_some_and(|executor| !executor.is_ready_for_step())
        {
            self.waiters.waiting[position].awaited.clear();
            return Ok(Progress::Pending);
        }
        let (memory, waiter) = (&mut self.memory, &mut self.waiters.waiting[position]);
        round.next(if caller == Caller::Prefetch { Need::Hint } else { Need::Lease });
        round.own.extend(uses.iter().filter(|_| executor.is_some()).map(|used| used.tensor.index));
        memory.set_wanted(uses, true);
        let outcome = match executor.map(|executor| executor.place_step(memory, round)) {
            Some(Ok(Progress::Pending)) if round.waits_for_a_transfer() => Ok(Progress::Pending),
            None | Some(Ok(Progress::Done)) if memory.can_lend(uses) => Ok(Progress::Done),
            placed => {
                waiter.goes_anywhere |= !matches!(placed, Some(Ok(Progress::Done)));
                memory.bring_in(uses, round)
            }
        };
        waiter.awaited.clear();
        waiter.awaited.extend_from_slice(&round.awaited);
        waiter.lacks_room = matches!(outcome, Ok(Progress::NoRoom));
        waiter.has_priority = !waiter.lacks_room;
        if !waiter.has_priority {
            memory.set_wanted(uses, false);
        }
        outcome
    }

    fn drop_priority(&mut self, position: usize) {
        let waiter = &mut self.waiters.waiting[position];
        if mem::take(&mut waiter.has_priority) {
            self.memory.set_wanted(&waiter.uses, false);
        }
    }

    /// With nothing in flight, fails a request that could only wait for ever. Says whether to serve again.
    pub(crate) fn break_standstill(&mut self) -> bool {
        if self.memory.in_flight > 0 || self.waiters.is_empty() || self.waits_for_an_owned_lease() {
            return false;
        }
        let waiters = &mut self.waiters;
        let waiting_as = |holder| {
            waiters.waiting.iter().rposition(|waiter| waiter.caller.thread() == Some(holder))
        };
        let blocked = waiters
            .holders()
            .try_fold(None, |youngest, holder| Some(youngest.max(Some(waiting_as(holder)?))));
        let (position, kind, message) = match blocked {
            None => return false,
            Some(Some(position)) => (position, ErrorKind::Deadlock, DEADLOCK),
            Some(None) => (0, ErrorKind::NoSpace, NO_SPACE),
        };
        let follows_a_plan =
            |waiter: &&mut Waiter| waiter.caller.pass().is_some() && !waiter.goes_anywhere;
        match waiters.waiting.iter_mut().find(follows_a_plan) {
            Some(step) => step.goes_anywhere = true,
            None => self.answer(position, Err(Error::new(kind, message))),
        }
        true
    }

    /// Whether `uses` conflict with a lease, or compete with one of the `older` waiters.
    #[inline]
    fn must_yield(&self, caller: Caller, uses: &[Use], older: usize) -> bool {
        let conflicts = |waiter: &Waiter| {
            waiter.lacks_room
                || waiter
                    .uses
                    .iter()
                    .any(|theirs| uses.iter().any(|ours| ours.conflicts_with(theirs)))
        };
        // A holder may pass, because the older waiter could be waiting for that holder.
        self.memory.conflicts_with_a_lease(uses)
            || self.waiters.waiting[..older].iter().any(conflicts)
                && !self.waiters.holders().any(|holder| Some(holder) == caller.thread())
                && !self.waits_for_an_owned_lease()
    }

    fn answer(&mut self, position: usize, answer: Result<Loans, Error>) {
        self.drop_priority(position);
        let waiter = self.waiters.waiting.remove(position);
        if waiter.caller != Caller::Prefetch {
            self.waiters.answered.push((waiter.id, answer));
            self.waiters.to_wake.extend(waiter.waker);
            self.has_news = true;
        }
    }
}

const DEADLOCK: &str = "this lease needs room or tensors that are held by threads that are all waiting, \
    this one included: acquire the tensors together, or raise the budget";
const NO_SPACE: &str = "no room can be made for this lease, because written tensors fill or fragment the last tier: \
    add a spill tier, or make it larger";
