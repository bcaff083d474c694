//! What one pass's caller did: when it computed, on which leases, and when it waited.

use std::ops::Range;

use offramp_plan::{Access, Span, Trace};

use crate::memory::Journal;
use crate::passes::PassId;
use crate::{TensorId, Use};

/// A pass, cut into stretches of computing. The gaps between them are its waits.
///
/// A stretch ends at a wait, and when one of its leases ends. So each of its tensors is in memory
/// throughout, and leases that are taken together are one stretch.
#[derive(Debug)]
pub(crate) struct PassLog {
    pub(crate) pass: PassId,
    pub(crate) has_routed: bool,
    pub(crate) span: Span,
    /// Those that have ended, each with its part of `uses`.
    stretches: Vec<(Span, Range<usize>)>,
    uses: Vec<Use>,
    /// When the open stretch began.
    resumed: f64,
    /// Where its part of `uses` begins.
    first_held: usize,
}

impl PassLog {
    pub(crate) fn new(pass: PassId, now: f64) -> Self {
        Self {
            pass,
            has_routed: false,
            span: Span { start: now, end: now },
            stretches: Vec::new(),
            uses: Vec::new(),
            resumed: now,
            first_held: 0,
        }
    }

    /// Ends the open stretch, and begins the next at the end of `gap`.
    pub(crate) fn cut(&mut self, gap: Span) {
        // Several threads may wait at once in an owned pass.
        if gap.start > self.resumed {
            let span = Span { start: self.resumed, end: gap.start };
            self.stretches.push((span, self.first_held..self.uses.len()));
        }
        (self.resumed, self.span.end) = (gap.end, gap.end);
    }

    pub(crate) fn lend(&mut self, uses: &[Use], journal: &Journal) {
        if self.first_held == self.uses.len() || journal.last_arrival > self.resumed {
            self.cut(journal.instant());
        }
        self.uses.extend(uses);
    }

    pub(crate) fn take_back(&mut self, tensor: TensorId, journal: &Journal) {
        if self.uses[self.first_held..].iter().any(|used| used.tensor == tensor) {
            self.cut(journal.instant());
            self.first_held = self.uses.len();
        }
    }

    /// Adds each stretch to the journal's `trace` as a step, and its times to `spans`.
    pub(crate) fn write(&self, journal: &Journal, trace: &mut Trace, spans: &mut Vec<Span>) {
        for (span, held) in &self.stretches {
            let uses = self.uses[held.clone()].iter();
            let mut accesses: Vec<(usize, Access)> = uses
                .filter_map(|used| Some((*journal.numbers.get(&used.tensor)?, used.access)))
                .collect();
            accesses.sort_unstable();
            accesses.dedup_by_key(|&mut (tensor, _)| tensor);
            let name = match accesses[..] {
                [] => "other work".into(),
                [(only, _)] => trace.tensor_name(only).into_owned(),
                [(first, _), ref rest @ ..] => {
                    format!("{} and {} more", trace.tensor_name(first), rest.len())
                }
            };
            trace.add_named_step(name, span.end - span.start, accesses);
            spans.push(*span);
        }
    }
}
