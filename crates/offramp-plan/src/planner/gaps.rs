//! Decides, counting bytes alone, which tensors wait in a tier from one use to the next.
//!
//! Each wait is a gap, and that from a tensor's last use to its first goes across the end of the
//! pass. The gaps that save the most link time for the time that they take up are kept first. So
//! the tensors that are needed latest leave, and in each further tier the latest of those.

use std::ops::Range;

use super::Use;
use super::problem::TierProblem;
use super::range_max::RangeMax;
use super::style::Layout;

/// How unevenly gaps of one length are ranked, so that those that leave are spread over the pass.
const SCATTER: f64 = 0.02;
/// A packed pool gives at most this share of itself to the planner's lookahead.
const MAX_PACKED_LOOKAHEAD: f64 = 1.0 / 32.0;
const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;

/// One use of a tensor that has no fixed offset, and the gap that follows it.
#[derive(Clone, Copy)]
pub(super) struct Visit {
    pub(super) used: Use,
    pub(super) event: usize,
    /// The index of the tensor's next visit. After its last comes its first.
    pub(super) next: usize,
    /// Whether the tensor stays until then.
    pub(super) kept: bool,
    /// The last event of this stay, or the number of events if it goes on into the next pass.
    pub(super) until: usize,
    /// Whether to write the tensor back at once, because it leaves unchanged in the next pass.
    pub(super) flushes: bool,
}

/// A tensor that is kept across the end of the pass, but not throughout.
#[derive(Clone, Copy)]
pub(super) struct Carried {
    pub(super) tensor: usize,
    /// The index of its first visit.
    pub(super) first: usize,
    /// The index of the visit that begins its last stay.
    pub(super) returns: usize,
    /// Whether its only good copy between passes is this one.
    pub(super) dirty: bool,
}

pub(super) struct Gaps {
    /// In the order of their events.
    pub(super) visits: Vec<Visit>,
    /// In the order of their returns.
    pub(super) carried: Vec<Carried>,
    /// The tensors that turn out never to leave. They have no visits.
    pub(super) residents: Vec<usize>,
}

/// `outdated` says which tensors have no good copy here between passes, as a nearer tier's is newer.
pub(super) fn choose(
    problem: &TierProblem,
    fixed: &[Option<u64>],
    pool_bytes: u64,
    outdated: &[bool],
) -> Gaps {
    let mut visits = Vec::new();
    for (event, uses) in problem.events.iter().map(|event| &event.uses).enumerate() {
        let pooled = uses.iter().filter(|used| fixed[used.tensor].is_none());
        visits.extend(pooled.map(|&used| Visit {
            used,
            event,
            next: 0,
            kept: false,
            until: 0,
            flushes: false,
        }));
    }
    link(&mut visits, fixed.len());
    keep_what_fits(problem, &mut visits, pool_bytes, outdated);

    let mut leaves = vec![false; fixed.len()];
    visits.iter().for_each(|visit| leaves[visit.used.tensor] |= !visit.kept);
    let lasts = visits.iter().enumerate().filter(|(index, visit)| visit.next <= *index);
    let residents: Vec<_> =
        lasts.map(|(_, visit)| visit.used.tensor).filter(|&tensor| !leaves[tensor]).collect();
    visits.retain(|visit| leaves[visit.used.tensor]);
    link(&mut visits, fixed.len());
    mark_ends(problem, &mut visits);
    Gaps { carried: carried(&visits, fixed.len()), visits, residents }
}

fn link(visits: &mut [Visit], tensors: usize) {
    let mut later = vec![0; tensors];
    // The first lap leaves each tensor's first visit behind, for its last to find.
    for index in (0..visits.len()).rev().cycle().take(2 * visits.len()) {
        visits[index].next = std::mem::replace(&mut later[visits[index].used.tensor], index);
    }
}

/// A gap in which the contents are needed.
struct Wait {
    /// The index of the visit before it.
    visit: usize,
    /// The events in it. The second range is in the next pass.
    events: [Range<usize>; 2],
    /// As a share of the pass.
    length: f64,
    /// The lowest is kept first.
    rank: f64,
}

fn waits(problem: &TierProblem, visits: &[Visit], outdated: &[bool]) -> Vec<Wait> {
    let (mut waits, mut written) = (Vec::new(), vec![false; outdated.len()]);
    for (visit, &Visit { used: Use { tensor, access, last }, event, next, .. }) in
        visits.iter().enumerate()
    {
        written[tensor] |= access.writes();
        let (wraps, end) = (next <= visit, visits[next].event);
        if last || wraps && outdated[tensor] {
            continue;
        }
        let events =
            if wraps { [event + 1..problem.events.len(), 0..end] } else { [event + 1..end, 0..0] };
        let length =
            problem.events[end].time - problem.events[event].time + f64::from(u8::from(wraps));
        let worth = problem.latency_factor(tensor)
            * if written[tensor] { problem.style.dirty_worth } else { 1.0 };
        let scatter = 1.0 + SCATTER * (waits.len() as f64 * GOLDEN_RATIO).fract();
        let rank = if problem.exit(tensor).is_some() { length * scatter / worth } else { -1.0 };
        waits.push(Wait { visit, events, length, rank });
    }
    waits
}

fn keep_what_fits(problem: &TierProblem, visits: &mut [Visit], pool_bytes: u64, outdated: &[bool]) {
    let (mut waits, mut used) = (waits(problem, visits, outdated), vec![0; problem.events.len()]);
    visits.iter().for_each(|visit| used[visit.event] += problem.bytes(visit.used.tensor));
    // If nothing has to move, nothing needs room to move in.
    if peak_if_all_stay(problem, visits, &waits, &used) <= pool_bytes {
        return waits.iter().for_each(|wait| visits[wait.visit].kept = true);
    }

    let share = |share: f64| (share * pool_bytes as f64) as u64;
    let max_lookahead =
        share(if problem.style.layout == Layout::Packed { MAX_PACKED_LOOKAHEAD } else { 0.5 });
    let beside_reserve =
        pool_bytes - share(problem.style.reserve).max(problem.lookahead_bytes.min(max_lookahead));
    let (mut needed, mut carry_room) = (RangeMax::new(&used), share(problem.style.carry));
    let pass_seconds = problem.pass_seconds();
    waits.sort_by(|a, b| a.rank.total_cmp(&b.rank));
    for Wait { visit, events, length, .. } in waits {
        let (tensor, wraps) = (visits[visit].used.tensor, visits[visit].next <= visit);
        let bytes = problem.bytes(tensor);
        // A tensor that could not leave and be back in time would be in the reserve anyway.
        let is_brief = !wraps
            && pass_seconds > 0.0
            && length * pass_seconds < problem.transfer_seconds(tensor);
        let room = if is_brief { pool_bytes } else { beside_reserve };
        let fits = events.iter().all(|range| range.is_empty() || needed.max(range) + bytes <= room);
        if problem.exit(tensor).is_none() || fits && (!wraps || bytes <= carry_room) {
            visits[visit].kept = true;
            carry_room -= if wraps { bytes } else { 0 };
            events.iter().for_each(|range| needed.add(range, bytes));
        }
    }
}

fn peak_if_all_stay(problem: &TierProblem, visits: &[Visit], waits: &[Wait], used: &[u64]) -> u64 {
    let mut changes = vec![0i64; used.len() + 1];
    for wait in waits {
        let bytes = problem.bytes(visits[wait.visit].used.tensor) as i64;
        for range in &wait.events {
            changes[range.start] += bytes;
            changes[range.end] -= bytes;
        }
    }
    let mut waiting = 0;
    let totals = used.iter().zip(changes).map(|(used, change)| {
        waiting += change;
        used + waiting as u64
    });
    totals.max().unwrap_or(0)
}

/// Sets `until` and `flushes`.
fn mark_ends(problem: &TierProblem, visits: &mut [Visit]) {
    /// What is left of a stay, from one visit on.
    #[derive(Clone, Copy, Default)]
    struct Rest {
        is_evicted: bool,
        wraps: bool,
        writes: bool,
    }
    let mut rests = vec![Rest::default(); visits.len()];
    // The second lap sees into the next pass.
    for index in (0..visits.len()).rev().cycle().take(2 * visits.len()) {
        let Visit { used, event, next, kept, .. } = visits[index];
        let (rest, until) = match (kept, next <= index) {
            (false, _) => (Rest { is_evicted: !used.last, ..Rest::default() }, event),
            (true, false) => (rests[next], visits[next].until),
            (true, true) => (Rest { wraps: true, ..rests[next] }, problem.events.len()),
        };
        visits[index].until = until;
        visits[index].flushes =
            rest.wraps && rest.is_evicted && used.access.writes() && !rest.writes;
        rests[index] = Rest { writes: rest.writes || used.access.writes(), ..rest };
    }
}

fn carried(visits: &[Visit], tensors: usize) -> Vec<Carried> {
    let (mut stays, mut carried) = (vec![None; tensors], Vec::new());
    for (index, visit) in visits.iter().enumerate() {
        let tensor = visit.used.tensor;
        let (returns, dirty) = stays[tensor].take().unwrap_or((index, false));
        let dirty = (dirty || visit.used.access.writes()) && !visit.flushes;
        if visit.kept && visit.next <= index {
            carried.push(Carried { tensor, first: visit.next, returns, dirty });
        } else if visit.kept {
            stays[tensor] = Some((returns, dirty));
        }
    }
    carried.sort_by_key(|carried| carried.returns);
    carried
}
