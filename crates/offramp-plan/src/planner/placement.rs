//! Chooses where in a pool one stay goes. Every concern is priced in seconds of delay.

use std::mem;
use std::ops::Range;

use super::arena::{Arena, Freed, State};
use super::problem::TierProblem;
use super::style::Layout;

/// What it costs to be in the way of a returning tensor, in typical transfers.
const CROWDING_COST: f64 = 4.0;
/// Its place should be clear this share of the pass early, so that it can be loaded ahead.
const LEAD: f64 = 0.05;
/// Even the shortest stay counts as this share of the pass, when it splits a hole.
const MIN_LIFETIME: f64 = 0.05;

/// A write-back that began this share of the pass ago is half as likely to be still under way.
const RECENT: f64 = 0.05;

pub(super) struct Request {
    pub(super) bytes: u64,
    /// The stay's first event.
    pub(super) now: usize,
    /// Its last.
    pub(super) until: usize,
    /// Whether it begins with a load, which gains from any room that has been free for longer.
    pub(super) loads: bool,
    /// When it could begin if there were room.
    pub(super) wanted_seconds: f64,
}

/// A tensor that holds some of the pool.
#[derive(Clone, Copy)]
pub(super) struct Holder {
    /// The last event of its stay.
    pub(super) until: usize,
    /// What evicting it would cost, and when its bytes would be free. `None` if it cannot leave.
    pub(super) eviction: Option<(f64, Freed)>,
}

pub(super) struct Placer<'a> {
    problem: &'a TierProblem<'a>,
    pool_bytes: u64,
    typical_seconds: f64,
    /// From the top of the pool down, each returning tensor's offset and event.
    returns: Vec<(u64, usize)>,
    /// Each rise of the highest offset in use, with its event. The next pass does the same.
    rises: Vec<(u64, usize)>,
    /// For the request in hand: above these, a tensor returns during the stay, and soon after it.
    ceilings: [u64; 2],
    best: Option<Window>,
    pieces: Vec<Piece>,
}

/// A segment, priced for one request.
#[derive(Clone, Copy)]
struct Piece {
    start: u64,
    end: u64,
    freed: Freed,
    /// Infinite if it cannot be had.
    cost: f64,
    held_until: Option<usize>,
}

/// The lowest wins.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Window {
    cost: f64,
    /// Loads get the bytes that have been free for longest, and other stays leave those to them.
    tie_break: usize,
    offset: u64,
}

impl<'a> Placer<'a> {
    pub(super) fn new(
        problem: &'a TierProblem,
        pool_bytes: u64,
        typical_seconds: f64,
        returns: Vec<(u64, usize)>,
    ) -> Self {
        Self {
            problem,
            pool_bytes,
            typical_seconds,
            returns,
            rises: Vec::new(),
            ceilings: [0; 2],
            best: None,
            pieces: Vec::new(),
        }
    }

    /// The best offset: in a hole if one is large enough, or else where evictions cost least.
    pub(super) fn choose(
        &mut self,
        arena: &mut Arena,
        request: &Request,
        holder: impl Fn(usize) -> Holder,
    ) -> Option<u64> {
        let (bytes, everywhere) = (request.bytes, 0..self.pool_bytes);
        let until = self.time(request.until);
        (self.best, self.ceilings) =
            (None, [until, until + LEAD].map(|time| self.ceiling_until(time)));
        for hole in arena.holes_for(bytes) {
            self.search(arena, hole, request, &holder);
        }
        if self.best.is_none() {
            for hole in arena.largest_holes() {
                let around = hole.end.saturating_sub(bytes)
                    ..hole.start.saturating_add(bytes).min(everywhere.end);
                self.search(arena, around, request, &holder);
            }
        }
        if self.best.is_none() {
            self.search(arena, everywhere, request, &holder);
        }
        let offset = self.best?.offset;
        if self.rises.last().is_none_or(|&(highest, _)| highest < offset + bytes) {
            self.rises.push((offset + bytes, request.now));
        }
        Some(offset)
    }

    /// Considers the windows inside `area` that begin or end at an edge of something.
    fn search(
        &mut self,
        arena: &Arena,
        area: Range<u64>,
        request: &Request,
        holder: &impl Fn(usize) -> Holder,
    ) {
        let Some(last_start) = area.end.checked_sub(request.bytes) else { return };
        let (starts, mut pieces) = (area.start..=last_start, mem::take(&mut self.pieces));
        let with_neighbours = area.start.saturating_sub(1)..area.end.saturating_add(1);
        pieces.clear();
        pieces.extend(arena.overlapping(with_neighbours).map(|segment| {
            let ((cost, freed), held_until) = match segment.state {
                State::Free(freed) => ((0.0, freed), None),
                State::Held { tensor } => {
                    let Holder { until, eviction } = holder(tensor);
                    (eviction.unwrap_or((f64::INFINITY, Freed::default())), Some(until))
                }
            };
            Piece { start: segment.start, end: segment.end, freed, cost, held_until }
        }));
        for (first, piece) in
            pieces.iter().enumerate().filter(|(_, piece)| starts.contains(&piece.start))
        {
            self.consider(&pieces, first, piece.start, request);
        }
        // A ring goes one way, or it would leave slivers behind.
        if self.problem.style.layout == Layout::Packed {
            let ends = pieces.iter().map(|piece| piece.end).chain(self.ceilings);
            let mut first = 0;
            for start in ends
                .filter_map(|end| end.checked_sub(request.bytes))
                .filter(|start| starts.contains(start))
            {
                first = if pieces[first].start <= start { first } else { 0 };
                first += pieces[first..].iter().take_while(|piece| piece.end <= start).count();
                self.consider(&pieces, first, start, request);
            }
        }
        self.pieces = pieces;
    }

    /// Keeps the window at `offset`, which is in piece number `first`, if it is the best so far.
    fn consider(&mut self, pieces: &[Piece], first: usize, offset: u64, request: &Request) {
        let (end, is_packed) =
            (offset + request.bytes, self.problem.style.layout == Layout::Packed);
        let most = self.best.map_or(f64::MAX, |best| best.cost);
        let delay = |freed: Freed| {
            if is_packed { (freed.seconds - request.wanted_seconds).max(0.0) } else { 0.0 }
        };
        let (mut cost, mut freed, mut last) = (0.0, Freed::default(), first);
        for (index, piece) in
            pieces.iter().enumerate().skip(first).take_while(|(_, piece)| piece.start < end)
        {
            (cost, freed, last) = (cost + piece.cost, freed.max(piece.freed), index);
            if cost + delay(freed) > most {
                return;
            }
        }
        if is_packed {
            let below = first.checked_sub(1).map(|index| &pieces[index]);
            let sides = [
                (pieces[first].start == offset, below),
                (pieces[last].end == end, pieces.get(last + 1)),
            ];
            let [below, above] =
                sides.map(|(touches, piece)| if touches { exposure(piece, request) } else { 1.0 });
            cost += delay(freed)
                + self.typical_seconds * self.risk(below.min(above), end, freed, request);
        }
        if cost > most {
            return;
        }
        // For how many events a move into these bytes, or the next pass's, could run ahead.
        let slack = freed.event.map_or(usize::MAX, |event| {
            let rise = self.rises.get(self.rises.partition_point(|&(end, _)| end <= offset));
            let next_pass =
                self.problem.events.len() - request.now + rise.map_or(request.now, |rise| rise.1);
            next_pass.min(request.now - event)
        });
        let tie_break = if request.loads || !is_packed { usize::MAX - slack } else { slack };
        let window = Window { cost, tie_break, offset };
        if self.best.is_none_or(|best| window < best) {
            self.best = Some(window);
        }
    }

    /// What a window that ends at `end` may cost later on, in typical transfers.
    fn risk(&self, exposure: f64, end: u64, freed: Freed, request: &Request) -> f64 {
        let (now, until, style) =
            (self.time(request.now), self.time(request.until), &self.problem.style);
        let haste = freed.stored.map_or(0.0, |event| RECENT / (RECENT + now - self.time(event)));
        let mut crowding = 0.0;
        if end > self.ceilings[1] {
            let (_, event) =
                self.returns[self.returns.partition_point(|&(offset, _)| offset >= end)];
            crowding =
                if event <= request.until { 2.0 } else { 1.0 - (self.time(event) - until) / LEAD };
        }
        style.like_lifetime_worth * exposure * (until - now).max(MIN_LIFETIME)
            + style.written_back_cost * haste
            + CROWDING_COST * crowding.max(0.0)
    }

    /// The top of the bytes to which no tensor returns by `time`.
    fn ceiling_until(&self, time: f64) -> u64 {
        let back = self.returns.partition_point(|&(_, event)| self.time(event) <= time);
        back.checked_sub(1).map_or(self.pool_bytes, |lowest| self.returns[lowest].0)
    }

    fn time(&self, event: usize) -> f64 {
        self.problem.events.get(event).map_or(1.0, |event| event.time)
    }
}

/// For what share of its stay a tensor would have a hole where `neighbour` is. `None` is a wall.
fn exposure(neighbour: Option<&Piece>, request: &Request) -> f64 {
    match neighbour.map(|piece| piece.held_until) {
        None => 0.0,
        Some(Some(until)) => {
            request.until.saturating_sub(until) as f64 / (request.until - request.now + 1) as f64
        }
        Some(None) => 1.0,
    }
}
