//! Which tensors keep one offset in a tier for the whole pass.

use std::cmp::Reverse;

use super::problem::TierProblem;
use super::style::Layout;
use super::{Event, Use};
use crate::Trace;

/// What keeping a tensor would save.
#[derive(Clone, Copy)]
struct Candidate {
    tensor: usize,
    bytes: u64,
    first_time: f64,
    last_time: f64,
    loads: u32,
    written: bool,
    /// The logarithm of the link time saved per byte kept. Coarse, so that most tensors tie and
    /// can be spread.
    worth: u32,
}

/// Uses closer together than this share of the pass are taken to share one load.
const NEARBY: f64 = 0.05;

/// Savings within this factor of each other count as equal.
const WORTH_STEP: f64 = 1.2;

/// When tensors are packed, the smallest get up to this share of the tier to themselves, so that
/// they do not split it.
const SMALL_SHARE: u64 = 64;

/// The visitors that get a fixed offset in the tier's `room` bytes, of which one event needs at
/// most `largest_use`.
pub(super) fn choose(problem: &TierProblem, room: u64, largest_use: u64) -> Vec<usize> {
    match problem.style.layout {
        Layout::Ring { growth } => beside_a_ring(problem, room, largest_use, growth),
        Layout::Packed => smallest(problem, (room / SMALL_SHARE).min(room - largest_use)),
    }
}

fn smallest(problem: &TierProblem, mut room: u64) -> Vec<usize> {
    let max_bytes = room / SMALL_SHARE;
    let mut small = vec![false; problem.trace.tensors.len()];
    for &Use { tensor, .. } in problem.events.iter().flat_map(|event| &event.uses) {
        small[tensor] = problem.bytes(tensor) <= max_bytes && !problem.is_home(tensor);
    }
    let mut small: Vec<_> = (0..small.len()).filter(|&tensor| small[tensor]).collect();
    small.sort_by_key(|&tensor| problem.bytes(tensor));
    let fitting = small.into_iter().map_while(|tensor| {
        room = room.checked_sub(problem.bytes(tensor))?;
        Some(tensor)
    });
    fitting.collect()
}

fn beside_a_ring(problem: &TierProblem, room: u64, largest_use: u64, growth: u64) -> Vec<usize> {
    let mut candidates = candidates(problem);
    let transient_bytes = transient_peak(problem.trace, &problem.events);
    if total(&candidates) + transient_bytes <= room {
        return candidates.iter().map(|candidate| candidate.tensor).collect();
    }
    // With less than two moves ahead, a link idles between them. With less than one, nothing overlaps.
    let lookahead = problem.lookahead_bytes.max(2 * largest_use).min(room / 2).max(largest_use);
    let pool_bytes =
        transient_bytes.max(largest_use).saturating_add(lookahead.saturating_mul(growth)).min(room);
    let (mut left, mut residents) = (room - pool_bytes, Vec::new());
    candidates.sort_by_key(|candidate| Reverse(candidate.worth));
    for class in candidates.chunk_by(|a, b| a.worth == b.worth) {
        let (kept, streamed) = spread(class, left, pool_bytes);
        for candidate in kept.iter().chain(&streamed) {
            if candidate.bytes <= left {
                left -= candidate.bytes;
                residents.push(candidate.tensor);
            }
        }
    }
    residents
}

/// The persistent visitors, in the order of their first use.
fn candidates(problem: &TierProblem) -> Vec<Candidate> {
    let trace = problem.trace;
    let (mut found, mut index_of) = (Vec::<Candidate>::new(), vec![None; trace.tensors.len()]);
    for &Event { ref uses, time, .. } in &problem.events {
        for used in uses.iter().filter(|used| trace.tensors[used.tensor].persistent) {
            let (tensor, bytes) = (used.tensor, trace.tensors[used.tensor].bytes);
            if problem.is_home(tensor) {
                continue;
            }
            let index = *index_of[tensor].get_or_insert_with(|| {
                found.push(Candidate {
                    tensor,
                    bytes,
                    first_time: time,
                    last_time: time,
                    loads: 1,
                    written: false,
                    worth: 0,
                });
                found.len() - 1
            });
            let candidate = &mut found[index];
            candidate.loads += u32::from(time - candidate.last_time > NEARBY);
            candidate.last_time = time;
            candidate.written |= used.access.writes();
            let moves = f64::from(candidate.loads + u32::from(candidate.written));
            candidate.worth = (moves * problem.latency_factor(tensor)).log(WORTH_STEP) as u32;
        }
    }
    found
}

/// The most bytes of transient tensors that are alive at once.
fn transient_peak(trace: &Trace, events: &[Event]) -> u64 {
    let (mut alive, mut bytes, mut peak) = (vec![false; trace.tensors.len()], 0, 0);
    for event in events {
        let transients = || event.uses.iter().filter(|used| !trace.tensors[used.tensor].persistent);
        for used in transients() {
            if !std::mem::replace(&mut alive[used.tensor], true) {
                bytes += trace.tensors[used.tensor].bytes;
            }
        }
        peak = bytes.max(peak);
        for used in transients().filter(|used| used.last) {
            alive[used.tensor] = false;
            bytes -= trace.tensors[used.tensor].bytes;
        }
    }
    peak
}

/// Splits `class` into at most `room` bytes kept, and the rest streamed at the lowest even rate.
///
/// An imagined link earns credit as the pass goes by, up to what the pool can hold, and takes each
/// tensor that it has credit for.
fn spread(class: &[Candidate], room: u64, pool_bytes: u64) -> (Vec<Candidate>, Vec<Candidate>) {
    if total(class) <= room {
        return (class.to_vec(), Vec::new());
    }
    let split = |bytes_per_pass: f64| -> (Vec<_>, Vec<_>) {
        let (mut credit, mut now) = (0.0, 0.0);
        class.iter().partition(|candidate| {
            if candidate.first_time > now {
                credit = f64::min(credit, pool_bytes as f64)
                    + (candidate.first_time - now) * bytes_per_pass;
                now = candidate.first_time;
            }
            let streamed = credit >= candidate.bytes as f64 / 2.0;
            if streamed {
                credit -= candidate.bytes as f64;
            }
            !streamed
        })
    };
    let (mut slow, mut fast) = (1e-3, 1e30);
    for _ in 0..40 {
        let rate = f64::sqrt(slow * fast);
        if total(&split(rate).0) <= room { fast = rate } else { slow = rate }
    }
    split(fast)
}

fn total(candidates: &[Candidate]) -> u64 {
    candidates.iter().map(|candidate| candidate.bytes).sum()
}
