//! Starting a recording, adding to it, and handing it out.

use std::sync::Arc;
use std::thread::ThreadId;
use std::time::Duration;

use offramp_plan::{Move, Span, Stay, Timeline};

use crate::memory::Journal;
use crate::planning::Outline;
use crate::shared::Shared;
use crate::state::State;
use crate::state::recorder::{PassLog, Recorded, Recorder, machine_for};
use crate::{Recording, Runtime, Use};

impl Runtime {
    /// Records when everything happens in the next few `passes`, in place of any earlier recording.
    pub fn record(&self, passes: usize) {
        self.shared.change(|state| {
            state.recorder = Recorder::of(passes);
            state.memory.journal = None;
            if passes > 0 {
                state.memory.open_journal();
            }
        });
    }

    /// What has been recorded, once a whole pass has. If the passes differ, it has the last run of like ones.
    ///
    /// If one had a routing, it has them all, except those that overlap one that ended earlier.
    pub fn recording(&self) -> Option<Recording> {
        let recording = self.shared.read(|state| {
            state.routed_recording().map(Arc::new).or_else(|| state.recorder.finished.clone())
        });
        recording.map(Arc::unwrap_or_clone)
    }
}

impl Runtime {
    /// Calls `note` if a recording is running, and this handle or `thread` has a pass that it logs.
    #[inline]
    fn log(&self, state: &mut State, thread: ThreadId, note: impl FnOnce(&mut PassLog, &Journal)) {
        if let Some(journal) = &state.memory.journal
            && let Some(pass) = state.passes.pass_of(self.pass, thread)
            && let Some(log) = state.recorder.log_of(pass)
        {
            note(log, journal);
        }
    }

    pub(crate) fn log_routing(&self, state: &mut State, thread: ThreadId) {
        self.log(state, thread, |log, _| log.has_routed = true);
    }

    #[inline]
    pub(crate) fn log_lease(&self, state: &mut State, thread: ThreadId, uses: &[Use]) {
        self.log(state, thread, |log, journal| log.lend(uses, journal));
    }

    /// Logs a wait that has just ended.
    pub(crate) fn log_wait(&self, state: &mut State, thread: ThreadId, wait: Duration) {
        self.log(state, thread, |log, journal| {
            let end = journal.now();
            log.cut(Span { start: end - wait.as_secs_f64(), end });
        });
    }
}

impl Recorded {
    pub(crate) fn publish(self, shared: &Arc<Shared>) {
        // A pass whose tensors have been removed is not recorded.
        let Ok(Outline { trace, tensors, tiers, .. }) = Outline::new(self.order.clone(), &**shared)
        else {
            return;
        };
        let machine = shared.read(|state| machine_for(&trace, &state.memory, &tiers));
        let tensor = |tensor: usize| tensors.binary_search(&self.tensors[tensor]).ok();
        let tier = |tier: usize| tiers.iter().position(|&listed| listed == tier);
        let moves = self.timeline.moves.iter().filter_map(|&copy| {
            let (from, to, end) = (tier(copy.from)?, tier(copy.to)?, copy.end.min(self.now));
            machine.link_between(from, to)?;
            Some(Move { tensor: tensor(copy.tensor)?, from, to, end, ..copy })
        });
        let stays = self.timeline.stays.iter().filter_map(|&stay| {
            Some(Stay {
                tensor: tensor(stay.tensor)?,
                tier: tier(stay.tier)?,
                end: stay.end.min(self.now),
                ..stay
            })
        });
        let (moves, stays) = (moves.collect(), stays.collect());
        let timeline = Timeline { moves, stays, ..self.timeline };
        let recording =
            Some(Arc::new(Recording { trace, machine, timeline, routed_passes: Vec::new() }));
        shared.change(|state| {
            if Arc::ptr_eq(&state.recorder.order, &self.order) {
                state.recorder.finished = recording;
            }
        });
    }
}
