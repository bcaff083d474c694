//! Finds what each op of a serial program has to wait for, so that all else may overlap.

use std::collections::BTreeMap;

use crate::{Action, Dependency, Machine, Op, Place, Trace};

/// An op's position in two passes laid end to end.
type Turn = usize;

pub(super) fn derive(actions: Vec<Action>, trace: &Trace, machine: &Machine) -> Vec<Op> {
    let (count, lane_count) = (actions.len(), machine.links.len() + 1);
    let lanes: Vec<_> = actions.iter().map(|action| action.lane(machine)).collect();
    let mut hazards = Hazards {
        trace,
        spans: vec![BTreeMap::new(); machine.tiers.len()],
        last_move: vec![None; trace.tensors.len()],
        last_step: vec![None; trace.tensors.len()],
        found: Vec::new(),
    };
    // For each lane, the latest turn on each lane that it has waited for.
    let mut awaited = vec![vec![None; lane_count]; lane_count];
    let mut steps = trace.steps.iter().cycle();
    let mut after = Vec::with_capacity(count);
    // The first lap only leaves behind what the second, the real one, runs into.
    for (turn, action) in actions.iter().chain(&actions).enumerate() {
        match action {
            Action::Step { offsets } => {
                let accesses = steps.next().into_iter().flat_map(|step| &step.accesses);
                for (&(tensor, access), &offset) in accesses.zip(offsets) {
                    hazards.step(turn, tensor, Place { tier: 0, offset }, access.writes());
                }
            }
            &Action::Move { tensor, from, to } => hazards.copy(turn, tensor, from, to),
        }
        let lane = lanes[turn % count];
        let mut waits = Vec::new();
        hazards.found.sort_unstable();
        for other in hazards.found.drain(..).rev() {
            let other_lane = lanes[other % count];
            let implied = (lane, other_lane) == (0, 0) || awaited[lane][other_lane] >= Some(other);
            if !implied {
                awaited[lane][other_lane] = Some(other);
                waits.push(Dependency { op: other % count, previous_pass: other < count });
            }
        }
        if turn >= count {
            after.push(waits);
        }
    }
    actions.into_iter().zip(after).map(|(action, after)| Op::new(action, after)).collect()
}

#[derive(Clone)]
struct Span {
    end: u64,
    written: Option<Turn>,
    read: Vec<Turn>,
}

struct Hazards<'a> {
    trace: &'a Trace,
    spans: Vec<BTreeMap<u64, Span>>,
    last_move: Vec<Option<Turn>>,
    last_step: Vec<Option<Turn>>,
    found: Vec<Turn>,
}

impl Hazards<'_> {
    fn step(&mut self, turn: Turn, tensor: usize, place: Place, writes: bool) {
        if writes {
            self.found.extend(self.last_move[tensor]);
            self.write(turn, tensor, place);
        } else {
            self.read(turn, tensor, place);
        }
        self.last_step[tensor] = Some(turn);
    }

    fn copy(&mut self, turn: Turn, tensor: usize, from: Place, to: Place) {
        self.found.extend(self.last_move[tensor].replace(turn));
        self.found.extend(self.last_step[tensor].filter(|_| to.tier == 0));
        self.read(turn, tensor, from);
        self.write(turn, tensor, to);
    }

    fn read(&mut self, turn: Turn, tensor: usize, place: Place) {
        let untouched = Span {
            end: place.offset + self.trace.tensors[tensor].bytes,
            written: None,
            read: Vec::new(),
        };
        let span = self.spans[place.tier].entry(place.offset).or_insert(untouched);
        self.found.extend(span.written);
        span.read.push(turn);
    }

    fn write(&mut self, turn: Turn, tensor: usize, place: Place) {
        let (start, end) = (place.offset, place.offset + self.trace.tensors[tensor].bytes);
        let spans = &mut self.spans[place.tier];
        for cut in [start, end] {
            if let Some((_, span)) =
                spans.range_mut(..cut).next_back().filter(|(_, span)| span.end > cut)
            {
                let rest = span.clone();
                span.end = cut;
                spans.insert(cut, rest);
            }
        }
        for (_, span) in spans.extract_if(start..end, |_, _| true) {
            self.found.extend(span.written.into_iter().chain(span.read));
        }
        spans.insert(start, Span { end, written: Some(turn), read: Vec::new() });
    }
}
