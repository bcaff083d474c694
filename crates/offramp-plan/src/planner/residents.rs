//! Which persistent tensors stay in a tier for the whole pass.

use std::cmp::Reverse;

use super::{Event, Pool};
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

/// The residents for a tier with `room` bytes.
///
/// `setup_bytes` gives the latency of a tensor's link in bytes not carried, or `None` if this tier
/// is its home.
pub(super) fn choose(
    trace: &Trace,
    events: &[Event],
    room: u64,
    largest_use: u64,
    pool: Pool,
    setup_bytes: &dyn Fn(usize) -> Option<f64>,
) -> Vec<usize> {
    let mut candidates = candidates(trace, events, setup_bytes);
    let transient_bytes = transient_peak(trace, events);
    if total(&candidates) + transient_bytes <= room {
        return candidates.iter().map(|candidate| candidate.tensor).collect();
    }
    let pool_bytes = pool.bytes(transient_bytes.max(largest_use), largest_use, room);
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
fn candidates(
    trace: &Trace,
    events: &[Event],
    setup_bytes: &dyn Fn(usize) -> Option<f64>,
) -> Vec<Candidate> {
    let (mut found, mut index_of) = (Vec::<Candidate>::new(), vec![None; trace.tensors.len()]);
    for &Event { ref uses, time } in events {
        for used in uses.iter().filter(|used| trace.tensors[used.tensor].persistent) {
            let (tensor, bytes) = (used.tensor, trace.tensors[used.tensor].bytes);
            let Some(setup) = setup_bytes(tensor) else { continue };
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
            candidate.worth = (moves * (1.0 + setup / bytes as f64)).log(WORTH_STEP) as u32;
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
