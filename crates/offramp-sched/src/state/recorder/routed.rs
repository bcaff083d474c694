//! Recording passes that have routings. No two are alike, so each is kept whole.

use std::thread::ThreadId;

use offramp_plan::{Move, Stay, Timeline};

use super::pass_log::PassLog;
use super::{Recording, machine_for};
use crate::memory::{Journal, Loan};
use crate::passes::PassId;
use crate::state::State;

/// Every pass is logged while a recording runs, since any of them may come to a routing.
#[derive(Debug, Default)]
pub(super) struct PassLogs {
    pub(super) open: Vec<PassLog>,
    ended: Vec<PassLog>,
}

impl PassLogs {
    pub(super) fn have_routings(&self) -> bool {
        self.ended.iter().any(|log| log.has_routed)
    }

    /// Ends a pass's log, and says whether it is kept: it has used the runtime, and overlaps no other.
    pub(super) fn end(&mut self, pass: PassId, had_steps: bool, journal: &Journal) -> bool {
        let position = self.open.iter().position(|log| log.pass == pass);
        let Some(mut log) = position.map(|position| self.open.swap_remove(position)) else {
            return false;
        };
        let is_kept = (had_steps || log.has_routed)
            && self.ended.last().is_none_or(|last| last.span.end <= log.span.start);
        log.cut(journal.instant());
        self.ended.extend(is_kept.then_some(log));
        is_kept
    }
}

impl State {
    pub(crate) fn open_pass(&mut self, thread: Option<ThreadId>) -> PassId {
        let pass = self.passes.open(thread);
        if let Some(journal) = &self.memory.journal {
            self.recorder.logs.open.push(PassLog::new(pass, journal.now()));
        }
        pass
    }

    #[inline]
    pub(crate) fn log_release(&mut self, loans: &[Loan]) {
        let Some(journal) = &self.memory.journal else { return };
        for log in &mut self.recorder.logs.open {
            loans.iter().for_each(|loan| log.take_back(loan.used.tensor, journal));
        }
    }

    /// The running recording up to the end of its latest pass, if one of them had a routing.
    pub(crate) fn routed_recording(&self) -> Option<Recording> {
        let (journal, logs) = (self.memory.journal.as_ref()?, &self.recorder.logs);
        let end = logs.ended.last().filter(|_| logs.have_routings())?.span.end;
        let (mut trace, mut steps) = (journal.trace.clone(), Vec::new());
        logs.ended.iter().for_each(|log| log.write(journal, &mut trace, &mut steps));
        let moves = journal.timeline.moves.iter().filter(|copy| copy.start <= end);
        let stays = journal.timeline.stays.iter().filter(|stay| stay.start <= end);
        let timeline = Timeline {
            steps,
            moves: moves.map(|&copy| Move { end: copy.end.min(end), ..copy }).collect(),
            stays: stays.map(|&stay| Stay { end: stay.end.min(end), ..stay }).collect(),
        };
        let tiers = Vec::from_iter(0..self.memory.tiers.len());
        let machine = machine_for(&trace, &self.memory, &tiers);
        let routed_passes = logs.ended.iter().map(|log| log.span).collect();
        Some(Recording { trace, machine, timeline, routed_passes })
    }
}
