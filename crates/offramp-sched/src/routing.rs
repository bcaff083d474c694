//! Experts: tensors that a router chooses only a moment before they are used.

use std::borrow::{Borrow, Cow};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::lease::current_thread;
use crate::memory::removed_router;
use crate::routes::Next;
use crate::state::{Caller, Loans, State};
use crate::{Error, ErrorKind, Lease, RouterId, Runtime, Use};

impl Runtime {
    /// Declares one layer's experts. Each is the [reads](crate::TensorId::read) of its tensors, in
    /// the order in which its lease will have them.
    ///
    /// Experts share what plans leave of the budget. If one alone does not fit in it, the router is
    /// refused with the smallest budget that works. It lasts until one of its tensors is removed.
    pub fn add_router(
        &self,
        experts: impl IntoIterator<Item = impl IntoIterator<Item = impl Borrow<Use>>>,
    ) -> Result<RouterId, Error> {
        let experts =
            experts.into_iter().map(|uses| uses.into_iter().map(|used| *used.borrow()).collect());
        let experts = experts.collect();
        self.shared.change(|state| state.memory.add_router(experts))
    }

    /// Starts reading the `chosen` experts that are missing, and returns them all as they arrive.
    ///
    /// A batch may name an expert once for each token that chose it, and gets it once. No expert's
    /// lease is a step, so a pass stays on its plan whichever are chosen.
    pub fn route(
        &self,
        router: RouterId,
        chosen: impl IntoIterator<Item = impl Borrow<usize>>,
    ) -> Result<Routing, Error> {
        let mut chosen = Vec::from_iter(chosen.into_iter().map(|index| *index.borrow()));
        let (id, hits) = self.shared.change(|state| {
            let layer = state.memory.experts.layer_of(router, &chosen)?;
            self.log_routing(state, current_thread());
            Ok::<_, Error>(state.routes.open(layer, &mut chosen, &mut state.memory))
        })?;
        Ok(Routing { runtime: self.clone(), id, hits, remaining: chosen.len(), interrupted: None })
    }

    /// Says which experts a router is `likely` to choose next, the likeliest first.
    ///
    /// They are read up to 2 MiB at a time, and only while the link has nothing else to carry. The router's
    /// next [`route`](Self::route) or `guess` cancels the rest.
    pub fn guess(
        &self,
        router: RouterId,
        likely: impl IntoIterator<Item = impl Borrow<usize>>,
    ) -> Result<(), Error> {
        let likely = Vec::from_iter(likely.into_iter().map(|index| *index.borrow()));
        self.shared.change(|state| {
            let layer = state.memory.experts.layer_of(router, &likely)?;
            state.routes.guess(layer, &likely, &mut state.memory);
            Ok(())
        })
    }
}

/// The experts of one routing step, from [`Runtime::route`]: each one's number, and a lease on its tensors.
///
/// Those that are in memory come first, and the others as their reads end. So the order differs
/// from run to run: add their results up in an order of your own. An expert that cannot be read
/// gives an error in its place. Dropping the routing gives up those that are left.
///
/// It needs room for only one expert, if each lease is dropped before the next is asked for.
#[derive(Debug)]
#[must_use = "it lends nothing until it is iterated"]
pub struct Routing {
    runtime: Runtime,
    id: u64,
    hits: usize,
    remaining: usize,
    /// The expert whose lease has timed out.
    interrupted: Option<(usize, Arc<[Use]>)>,
}

type Arrival = Result<(usize, Lease<'static>), Error>;

impl Routing {
    /// How many of its experts were in memory when they were chosen.
    pub fn hits(&self) -> usize {
        self.hits
    }

    /// As `next`, and it fails with [`ErrorKind::TimedOut`] after `timeout`, which loses no expert.
    ///
    /// With a timeout of zero, it gives just the experts that are at hand.
    pub fn next_within(&mut self, timeout: Duration) -> Option<Arrival> {
        self.next_by(Instant::now().checked_add(timeout))
    }

    fn next_by(&mut self, deadline: Option<Instant>) -> Option<Arrival> {
        if self.remaining == 0 {
            return None;
        }
        let lent = self.borrow_next(deadline);
        if !lent.as_ref().is_err_and(|error| error.kind() == ErrorKind::TimedOut) {
            self.remaining -= 1;
        }
        Some(lent.and_then(|(index, loans)| {
            Ok((
                index,
                Lease::new(Cow::Owned(self.runtime.clone()), loans, current_thread(), None)?,
            ))
        }))
    }

    fn borrow_next(&mut self, deadline: Option<Instant>) -> Result<(usize, Loans), Error> {
        let (runtime, id, thread) = (&self.runtime, self.id, current_thread());
        let mut waiting_since = None;
        let (index, uses) = loop {
            if let Some(expert) = self.interrupted.take() {
                break expert;
            }
            let (next, loans) = runtime.shared.change(|state| {
                waiting_since
                    .take()
                    .into_iter()
                    .for_each(|since| runtime.count_stall(state, thread, since));
                let next = state.routes.next(id, &mut state.memory);
                let Some(Next::Expert(_, uses)) = &next else { return (next, None) };
                let is_valid = runtime.validate(state, uses).is_ok();
                let loans =
                    is_valid.then(|| state.try_lend(Caller::Thread(thread), uses)).flatten();
                if let Some(loans) = &loans {
                    runtime.log_lease(state, thread, uses);
                    mirror(loans, state);
                }
                (next, loans)
            });
            match (next.ok_or_else(removed_router)?, loans) {
                (Next::Expert(index, _), Some(loans)) => return Ok((index, loans)),
                (Next::Expert(index, uses), None) => break (index, uses),
                (Next::Failed(error), _) => return Err(error),
                (Next::NotYet, _) => {}
            }
            let since = *waiting_since.insert(Instant::now());
            let woken = runtime
                .shared
                .wait_until(deadline, |state| (!state.routes.is_awaited(id)).then_some(()));
            if let Err(cause) = woken {
                runtime.shared.change(|state| runtime.count_stall(state, thread, since));
                return Err(cause);
            }
        };
        let (loans, _) =
            runtime.borrow_loans(&uses, false, deadline, thread).inspect_err(|error| {
                self.interrupted =
                    (error.kind() == ErrorKind::TimedOut).then(|| (index, uses.clone()));
            })?;
        runtime.shared.change(|state| mirror(&loans, state));
        Ok((index, loans))
    }
}

/// It starts once an expert is lent, since a tensor has one transfer at a time and none may delay that.
fn mirror(loans: &Loans, state: &mut State) {
    loans.iter().for_each(|loan| state.memory.mirror(loan.used.tensor.index));
}

impl Iterator for Routing {
    type Item = Arrival;

    fn next(&mut self) -> Option<Arrival> {
        self.next_by(None)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for Routing {}

impl Drop for Routing {
    fn drop(&mut self) {
        self.runtime.shared.change(|state| state.routes.close(self.id, &mut state.memory));
    }
}
