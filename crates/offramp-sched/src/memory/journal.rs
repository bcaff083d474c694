//! When steps, moves and stays began and ended, while a recording runs.

use std::collections::HashMap;
use std::time::Instant;

use offramp_plan::{Move, Span, Stay, Timeline};

use super::Memory;
use crate::TensorId;

/// Its timeline's tensors are indices into `tensors`, since the runtime's own are reused.
#[derive(Debug)]
pub(crate) struct Journal {
    began: Instant,
    pub(crate) timeline: Timeline,
    pub(crate) tensors: Vec<TensorId>,
    /// Where each tensor's entries that have not ended are in the timeline.
    open_moves: HashMap<usize, usize>,
    open_stays: HashMap<(usize, usize), usize>,
    step_is_open: bool,
}

impl Journal {
    pub(crate) fn now(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    pub(crate) fn begin_step(&mut self) {
        let now = self.now();
        self.timeline.steps.push(Span { start: now, end: now });
        self.step_is_open = true;
    }

    pub(crate) fn end_step(&mut self) {
        let (now, was_open) = (self.now(), std::mem::take(&mut self.step_is_open));
        self.timeline
            .steps
            .last_mut()
            .filter(|_| was_open)
            .into_iter()
            .for_each(|step| step.end = now);
    }

    pub(super) fn end_move(&mut self, index: usize) {
        if let Some(open) = self.open_moves.remove(&index) {
            self.timeline.moves[open].end = self.now();
        }
    }

    pub(super) fn end_stay(&mut self, index: usize, tier: usize) {
        if let Some(open) = self.open_stays.remove(&(index, tier)) {
            self.timeline.stays[open].end = self.now();
        }
    }
}

impl Memory {
    pub(crate) fn open_journal(&mut self) {
        self.journal = Some(Box::new(Journal {
            began: Instant::now(),
            timeline: Timeline::default(),
            tensors: Vec::new(),
            open_moves: HashMap::new(),
            open_stays: HashMap::new(),
            step_is_open: false,
        }));
        for index in 0..self.entries.len() {
            for replica in 0..self.entries[index].replicas.len() {
                self.note_stay(index, self.entries[index].replicas[replica].tier);
            }
        }
    }

    /// Notes that the tensor has room in `tier`, if it has and that is news. An open entry ends at infinity.
    pub(super) fn note_stay(&mut self, index: usize, tier: usize) {
        let (Some(journal), entry) = (&mut self.journal, &self.entries[index]) else { return };
        // Experts are in no pass's trace.
        let offset = entry.offset_in(tier).filter(|_| entry.expert.is_none());
        if offset.is_some() && !journal.open_stays.contains_key(&(index, tier)) {
            journal.open_stays.insert((index, tier), journal.timeline.stays.len());
            let (tensor, start) = (journal.tensors.len(), journal.now());
            journal.tensors.push(TensorId { index, serial: entry.serial });
            journal.timeline.stays.push(Stay { tensor, tier, start, end: f64::INFINITY, offset });
        }
    }

    pub(super) fn note_move(&mut self, index: usize, from: usize, to: usize) {
        self.note_stay(index, to);
        let is_expert = self.entries[index].expert.is_some();
        let Some(journal) = self.journal.as_mut().filter(|_| !is_expert) else { return };
        journal.open_moves.insert(index, journal.timeline.moves.len());
        let (tensor, start) = (journal.tensors.len(), journal.now());
        journal.tensors.push(TensorId { index, serial: self.entries[index].serial });
        journal.timeline.moves.push(Move { tensor, from, to, start, end: f64::INFINITY });
    }
}
