//! What the order of calls on subsets says about the chunks that are needed next.

use std::collections::HashSet;

use crate::chunks::{Chunks, MAX_CHUNKS_AHEAD};

/// How many parameters a guess looks through, which bounds its cost.
const MAX_PARAMETERS_AHEAD: usize = 1024;

/// The latest order in which calls on subsets took the parameters.
#[derive(Debug)]
pub(crate) struct History {
    turns: Vec<Turn>,
    calls: u64,
    /// The last parameter of the latest call.
    latest: Option<usize>,
}

/// When a parameter was last taken.
#[derive(Clone, Copy, Debug, Default)]
struct Turn {
    /// Counts from 1, and is 0 before the first.
    call: u64,
    /// The parameter after it, in that call or the next.
    next: Option<usize>,
}

/// The chunks that later calls will probably need.
#[derive(Default)]
pub(crate) struct Outlook {
    /// Those of this call in which another parameter is due soon, sorted.
    pub(crate) kept: Vec<usize>,
    /// Others, the soonest first.
    pub(crate) next: Vec<usize>,
}

impl History {
    pub(crate) fn new(parameters: usize) -> Self {
        Self { turns: vec![Turn::default(); parameters], calls: 0, latest: None }
    }

    /// Records a call on `parameters`, which are sorted, and looks beyond it.
    pub(crate) fn note(&mut self, parameters: &[usize], chunks: &Chunks) -> Outlook {
        let &[first, ..] = parameters else { return Outlook::default() };
        let before = self.turns[first].call;
        // A call that is repeated, as after a failure, says nothing about what follows it.
        let latest = self.latest.filter(|_| before != self.calls);
        let expected = latest.and_then(|latest| self.turns[latest].next.replace(first));
        self.calls += 1;
        self.latest = parameters.last().copied();
        parameters.iter().for_each(|&parameter| self.turns[parameter].call = self.calls);
        parameters.windows(2).for_each(|pair| self.turns[pair[0]].next = Some(pair[1]));

        // Where the order keeps changing, guesses would only add to the traffic.
        let room = chunks.spare_count();
        if room == 0 || expected.is_some_and(|expected| expected != first) {
            return Outlook::default();
        }
        let own = parameters.iter().flat_map(|&parameter| chunks.spans_of(parameter));
        let mut own = Vec::from_iter(own.map(|(chunk, _)| chunk));
        own.dedup();
        let next = self.chunks_after(&own, room, chunks);
        // Last time, these calls came in the first half of the round that has led back here.
        let soon = before..before.midpoint(self.calls + 1);
        own.retain(|&chunk| {
            let spans = &chunks.list[chunk].spans;
            spans.iter().any(|span| soon.contains(&self.turns[span.parameter].call))
        });
        Outlook { kept: own, next }
    }

    /// Up to `room` chunks that followed last time: all the next call's, and a few at least.
    fn chunks_after(&self, own: &[usize], room: usize, chunks: &Chunks) -> Vec<usize> {
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        let Some(mut turn) = self.latest.map(|latest| self.turns[latest]) else { return found };
        let mut previous = None;
        for _ in 0..MAX_PARAMETERS_AHEAD {
            let Some(parameter) = turn.next else { break };
            let call = self.turns[parameter].call;
            if call == self.calls || call != turn.call && found.len() >= MAX_CHUNKS_AHEAD.min(room)
            {
                break;
            }
            let fresh = chunks.spans_of(parameter).map(|(chunk, _)| chunk).filter(|chunk| {
                previous.replace(*chunk) != Some(*chunk)
                    && own.binary_search(chunk).is_err()
                    && seen.insert(*chunk)
            });
            found.extend(fresh.take(room - found.len()));
            turn = self.turns[parameter];
        }
        found
    }
}
