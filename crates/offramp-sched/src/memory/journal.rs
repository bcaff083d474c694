//! When steps, moves and stays began and ended, while a recording runs.

use std::collections::HashMap;
use std::time::Instant;

use offramp_plan::{Move, Span, Stay, Tensor, Timeline, Trace};

use super::{Entry, Memory};
use crate::TensorId;

/// Its timeline's tensors are indices into `tensors`, since the runtime's own are reused.
#[derive(Debug)]
pub(crate) struct Journal {
    began: Instant,
    pub(crate) timeline: Timeline,
    /// The same tensors' names and sizes, which outlast their removal. It has no steps.
    pub(crate) trace: Trace,
    pub(crate) tensors: Vec<TensorId>,
    pub(crate) numbers: HashMap<TensorId, usize>,
    /// When a stay last began or a move ended.
    pub(crate) last_arrival: f64,
    /// Where each tensor's entries that have not ended are in the timeline.
    open_moves: HashMap<usize, usize>,
    open_stays: HashMap<(usize, usize), usize>,
    step_is_open: bool,
}

impl Journal {
    pub(crate) fn now(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    /// Now, as a span of no length.
    pub(crate) fn instant(&self) -> Span {
        let now = self.now();
        Span { start: now, end: now }
    }

    pub(crate) fn begin_step(&mut self) {
        self.timeline.steps.push(self.instant());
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
        self.last_arrival = self.now();
        if let Some(open) = self.open_moves.remove(&index) {
            self.timeline.moves[open].end = self.last_arrival;
        }
    }

    /// The tensor's index in the timeline. A new one has been in its source all along.
    fn number(&mut self, index: usize, entry: &Entry, last_tier: usize) -> usize {
        let id = TensorId { index, serial: entry.serial };
        let number = *self.numbers.entry(id).or_insert(self.tensors.len());
        if number == self.tensors.len() {
            let home = entry.source.unwrap_or(last_tier);
            self.trace
                .add_named_tensor(&entry.name, Tensor::persistent(entry.footprint).homed_in(home));
            self.tensors.push(id);
            entry.source.into_iter().for_each(|source| self.begin_stay(number, entry, source, 0.0));
        }
        number
    }

    fn begin_stay(&mut self, tensor: usize, entry: &Entry, tier: usize, start: f64) {
        let (key, offset) = ((self.tensors[tensor].index, tier), entry.offset_in(tier));
        if offset.is_some() && !self.open_stays.contains_key(&key) {
            self.open_stays.insert(key, self.timeline.stays.len());
            self.timeline.stays.push(Stay { tensor, tier, start, end: f64::INFINITY, offset });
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
            trace: Trace::default(),
            tensors: Vec::new(),
            numbers: HashMap::new(),
            last_arrival: 0.0,
            open_moves: HashMap::new(),
            open_stays: HashMap::new(),
            step_is_open: false,
        }));
        for index in 0..self.entries.len() {
            for replica in 0..self.entries[index].replicas.len() {
                let tier = self.entries[index].replicas[replica].tier;
                // Most experts never leave their source during a recording, and are left out.
                if tier <= self.last || self.entries[index].expert.is_none() {
                    self.note_stay(index, tier);
                }
            }
        }
        if let Some(journal) = &mut self.journal {
            journal.timeline.stays.iter_mut().for_each(|stay| stay.start = 0.0);
            (journal.began, journal.last_arrival) = (Instant::now(), 0.0);
        }
    }

    /// Notes that the tensor has room in `tier`, if it has and that is news. An open entry ends at infinity.
    pub(super) fn note_stay(&mut self, index: usize, tier: usize) {
        let Some(journal) = &mut self.journal else { return };
        let entry = &self.entries[index];
        if !journal.open_stays.contains_key(&(index, tier)) {
            journal.last_arrival = journal.now();
            let tensor = journal.number(index, entry, self.last);
            journal.begin_stay(tensor, entry, tier, journal.last_arrival);
        }
    }

    pub(super) fn note_move(&mut self, index: usize, from: usize, to: usize) {
        self.note_stay(index, to);
        let Some(journal) = &mut self.journal else { return };
        journal.open_moves.insert(index, journal.timeline.moves.len());
        let (tensor, start) =
            (journal.number(index, &self.entries[index], self.last), journal.now());
        journal.timeline.moves.push(Move { tensor, from, to, start, end: f64::INFINITY });
    }
}
