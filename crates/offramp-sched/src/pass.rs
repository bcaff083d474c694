//! Passes, as callers hold them.

use std::marker::PhantomData;
use std::ops::Deref;

use crate::lease::current_thread;
use crate::passes::PassId;
use crate::{OneThread, Runtime};

impl Runtime {
    /// Opens a pass. Until it is dropped, each [`acquire`](Self::acquire) on this thread is its next step.
    ///
    /// Any number of threads can each have one open. One that is opened inside another is part of it.
    ///
    /// It [checks](offramp_transfer::Store::check) each source. If one has changed, no lease reads
    /// its tensors from then on, not even those that are at hand.
    pub fn pass(&self) -> Pass<'_> {
        let thread = current_thread();
        self.check_sources();
        let is_nested = self.shared.read(|state| state.passes.pass_of(self.pass, thread).is_some());
        let id = (!is_nested).then(|| {
            self.plan_if_due();
            self.shared.change(|state| state.open_pass(Some(thread)))
        });
        Pass { runtime: self, id, stays_on_thread: PhantomData }
    }

    /// Opens a pass that borrows nothing and can move between threads, so that one call of a binding
    /// can open it and another end it. Its steps are the leases that are acquired through it.
    pub fn owned_pass(&self) -> OwnedPass {
        self.check_sources();
        self.plan_if_due();
        let pass = Some(self.shared.change(|state| state.open_pass(None)));
        OwnedPass { runtime: Runtime { pass, ..self.clone() } }
    }

    fn end_pass(&self, id: Option<PassId>) {
        let Some(id) = id else { return };
        let recorded = self.shared.change(|state| {
            let had_steps = state.passes.end(id, &mut state.memory);
            state.end_recorded_pass(id, had_steps)
        });
        recorded.into_iter().for_each(|recorded| recorded.publish(&self.shared));
    }
}

/// One run through a repeating order of leases, such as one token. It ends when dropped.
#[derive(Debug)]
#[must_use = "a pass ends when it is dropped"]
pub struct Pass<'a> {
    runtime: &'a Runtime,
    /// `None` inside another pass.
    id: Option<PassId>,
    stays_on_thread: PhantomData<OneThread>,
}

/// A [`Pass`] that is `Send` and `'static`, from [`Runtime::owned_pass`]. It ends when dropped.
#[derive(Debug)]
#[must_use = "a pass ends when it is dropped"]
pub struct OwnedPass {
    runtime: Runtime,
}

impl Deref for Pass<'_> {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        self.runtime
    }
}

impl Deref for OwnedPass {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        &self.runtime
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.runtime.end_pass(self.id);
    }
}

impl Drop for OwnedPass {
    fn drop(&mut self) {
        self.runtime.end_pass(self.runtime.pass);
    }
}
