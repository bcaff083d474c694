//! A few passes as they really ran.

mod pass_log;
mod routed;

use std::sync::Arc;

use offramp_plan::{Machine, Span, Timeline, Trace};
pub(crate) use pass_log::PassLog;
use routed::PassLogs;

use super::State;
use crate::TensorId;
use crate::memory::Memory;
use crate::order::Order;
use crate::passes::PassId;
use crate::planning::{machine_of, with_sizes};

/// Passes that were alike, or that [had routings](Self::has_routings), from [`Runtime::record`](crate::Runtime::record).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recording {
    /// Without routings, the last of them with its measured step times, which can be planned again.
    pub trace: Trace,
    /// The tiers that they used, and the links at their measured rates.
    pub machine: Machine,
    /// All of them. A move lasts from being handed to its engine, so it includes any queue. On a
    /// device, a step is the time that it took to queue its work.
    pub timeline: Timeline,
    /// When each pass ran, if there were routings. Otherwise it is empty.
    pub routed_passes: Vec<Span>,
}

impl Recording {
    /// Whether a pass [routed](crate::Runtime::route) experts. The trace then has all the passes end to
    /// end. It tells what happened once, so a plan for it predicts nothing.
    ///
    /// Its steps are the stretches in which the caller computed, each with the leases that were
    /// taken together for it, or with none. A gap between two steps of a pass is a wait.
    pub fn has_routings(&self) -> bool {
        !self.routed_passes.is_empty()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Recorder {
    passes_left: usize,
    /// The pass whose steps go in the journal. Others that are open meanwhile are left out.
    pass: Option<PassId>,
    /// How many of the journal's last steps belong to passes that are alike.
    steps: usize,
    pub(crate) order: Arc<Order>,
    logs: PassLogs,
    pub(crate) finished: Option<Arc<Recording>>,
}

/// The journal at the end of a pass, to be made into a recording outside the lock.
pub(crate) struct Recorded {
    pub(crate) order: Arc<Order>,
    pub(crate) timeline: Timeline,
    pub(crate) tensors: Vec<TensorId>,
    pub(crate) now: f64,
}

impl Recorder {
    pub(crate) fn of(passes: usize) -> Self {
        Self { passes_left: passes, ..Self::default() }
    }

    pub(crate) fn log_of(&mut self, pass: PassId) -> Option<&mut PassLog> {
        self.logs.open.iter_mut().find(|log| log.pass == pass)
    }

    #[inline]
    pub(crate) fn follows(&self, pass: Option<PassId>) -> bool {
        pass.is_some() && self.pass == pass
    }
}

impl State {
    /// Notes that a pass asks for the step with this index, if a recording is running.
    #[inline]
    pub(crate) fn begin_recorded_step(&mut self, step: Option<(PassId, usize)>) {
        let (Some(journal), Some((pass, index))) = (&mut self.memory.journal, step) else { return };
        if index == 0 {
            self.recorder.pass.get_or_insert(pass);
        }
        if self.recorder.follows(Some(pass)) {
            journal.end_step();
        }
    }

    /// Adds the pass that has just ended to the recording, if it is the one being recorded.
    pub(crate) fn end_recorded_pass(&mut self, pass: PassId, had_steps: bool) -> Option<Recorded> {
        let recorder = &mut self.recorder;
        let was_followed = recorder.pass.take_if(|recorded| *recorded == pass).is_some();
        let is_logged = recorder.logs.end(pass, had_steps, self.memory.journal.as_ref()?);
        if recorder.logs.have_routings() {
            recorder.passes_left -= usize::from(is_logged);
            if recorder.passes_left == 0 {
                let finished = self.routed_recording().map(Arc::new);
                (self.recorder, self.memory.journal) =
                    (Recorder { finished, ..Recorder::default() }, None);
            }
            return None;
        }
        if !(was_followed && had_steps) {
            return None;
        }
        let (journal, order) = (self.memory.journal.as_mut()?, &self.passes.latest_track()?.last);
        journal.end_step();
        let steps = order.len() + if order.repeats(&recorder.order) { recorder.steps } else { 0 };
        recorder.order = Arc::new(order.clone());
        let first = journal.timeline.steps.len().checked_sub(steps);
        recorder.steps = first.map_or(0, |_| steps);
        let recorded = first.map(|first| {
            let mut timeline = journal.timeline.clone();
            timeline.steps.drain(..first);
            Recorded {
                order: recorder.order.clone(),
                timeline,
                tensors: journal.tensors.clone(),
                now: journal.now(),
            }
        });
        recorder.passes_left -= 1;
        if recorder.passes_left == 0 {
            (recorder.logs, self.memory.journal) = (PassLogs::default(), None);
        }
        recorded
    }
}

/// These of the runtime's `tiers`, with their sizes and their links' measured rates.
pub(crate) fn machine_for(trace: &Trace, memory: &Memory, tiers: &[usize]) -> Machine {
    // Tensors overlap in a source, and in a plan they do not.
    let all_bytes = trace.tensors().iter().map(|tensor| tensor.bytes).sum();
    let least = |tier| if tier > memory.last { all_bytes } else { 0 };
    let sizes = tiers.iter().map(|&tier| memory.tiers[tier].capacity().max(least(tier)));
    with_sizes(machine_of(memory, tiers, false), &Vec::from_iter(sizes))
}
