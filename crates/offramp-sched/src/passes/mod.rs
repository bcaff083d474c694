//! The open passes, the track that each is on, and the moves that run ahead of them.

mod agenda;
mod departure;
mod executor;
mod goal;
mod read_ahead;
mod settling;
mod track;

use std::iter::zip;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

pub(crate) use agenda::{Agenda, Terms};
use departure::Departure;
pub(crate) use departure::Reason;
use executor::Executor;
use track::{MAX_RECORDED_USES, Track};

use crate::memory::{Failure, Memory, Round};
use crate::tensor::next_serial;
use crate::{Error, TensorId, Use};

/// A track that has not run during this many passes gives up its room.
const IDLE_PASSES: u64 = 32;
/// A pass may stay on an old schedule during this many passes of others.
const MAX_PASSES_HELD_UP: u64 = 16;
/// How many tracks are remembered that have neither a plan nor an open pass.
const MAX_SPARE_TRACKS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PassId(u64);

#[derive(Clone, Copy, Debug)]
struct OpenPass {
    id: PassId,
    /// The thread whose leases are its steps. `None` if those taken through its handle are.
    thread: Option<ThreadId>,
    began: Instant,
    /// Since when the caller has been computing.
    resumed: Instant,
}

#[derive(Debug, Default)]
pub(crate) struct Passes {
    tracks: Vec<Track>,
    /// The open passes that have had no step, which is what tells their track.
    unstarted: Vec<OpenPass>,
    /// What the present schedules were made for.
    terms: Terms,
    /// Whether somebody has taken on the planning that is due.
    pub(crate) is_planning: bool,
    pub(crate) latest: LatestPass,
    /// How many passes have ended, those without steps too.
    clock: u64,
    pub(crate) count: u64,
    pub(crate) planned_count: u64,
    pub(crate) departures: u64,
    pub(crate) last_departure: Option<Departure>,
    /// Departures to report once the lock is released.
    pub(crate) unreported: Vec<Departure>,
    pub(crate) plan_error: Option<Error>,
}

#[derive(Debug, Default)]
pub(crate) struct LatestPass {
    track: u64,
    pub(crate) duration: Duration,
    pub(crate) compute_seconds: f64,
    /// What each link carried during it, as [`Memory::link_bytes`] lists them.
    pub(crate) link_bytes: Vec<u64>,
}

impl Passes {
    pub(crate) fn open(&mut self, thread: Option<ThreadId>) -> PassId {
        let (id, now) = (PassId(next_serial()), Instant::now());
        self.unstarted.push(OpenPass { id, thread, began: now, resumed: now });
        id
    }

    /// The open pass that a lease belongs to: the one of its `handle`, or else its thread's.
    #[inline]
    pub(crate) fn pass_of(&self, handle: Option<PassId>, thread: ThreadId) -> Option<PassId> {
        let open =
            || self.tracks.iter().filter_map(|track| track.open.as_ref()).chain(&self.unstarted);
        let of_handle = handle.filter(|&id| open().any(|pass| pass.id == id));
        of_handle.or_else(|| Some(open().find(|pass| pass.thread == Some(thread))?.id))
    }

    #[inline]
    fn position_of(&self, id: PassId) -> Option<usize> {
        self.tracks.iter().position(|track| track.open.is_some_and(|pass| pass.id == id))
    }

    #[inline]
    pub(crate) fn executor_of(&self, id: PassId) -> Option<&Executor> {
        self.tracks[self.position_of(id)?].executor.as_ref()
    }

    pub(crate) fn executors(&self) -> impl Iterator<Item = &Executor> {
        self.tracks.iter().filter_map(|track| track.executor.as_ref())
    }

    pub(crate) fn is_settling(&self) -> bool {
        self.executors().any(Executor::is_settling)
    }

    /// The track of the pass that ended last.
    pub(crate) fn latest_track(&self) -> Option<&Track> {
        self.tracks.iter().find(|track| track.id == self.latest.track)
    }

    /// Records `uses` as the next step of an open pass, and returns the step's index.
    #[inline]
    pub(crate) fn begin_step(
        &mut self,
        id: PassId,
        uses: &[Use],
        memory: &mut Memory,
    ) -> Option<usize> {
        let position = self.position_of(id).or_else(|| self.put_on_a_track(id, uses, memory))?;
        let track = &mut self.tracks[position];
        let index = track.recording.len();
        if track.recording.uses().len() >= MAX_RECORDED_USES {
            self.depart(position, &Reason::TooLong, memory);
            return None;
        }
        if let Some(reason) = track.begin_step(uses, memory) {
            self.depart(position, &reason, memory);
        }
        Some(index)
    }

    fn put_on_a_track(&mut self, id: PassId, first_step: &[Use], memory: &Memory) -> Option<usize> {
        let pass =
            self.unstarted.swap_remove(self.unstarted.iter().position(|pass| pass.id == id)?);
        let alike =
            || self.tracks.iter().enumerate().filter(|(_, track)| track.starts_with(first_step));
        let free = alike().filter(|(_, track)| track.open.is_none());
        let position = match free
            .max_by_key(|(_, track)| (track.schedule.is_some(), track.ended_at[1], track.id))
        {
            Some((position, _)) => position,
            None => {
                // Another thread is running this order, so it is known what comes next.
                let expected = alike().next().map(|(_, track)| track.last.clone());
                self.add(Track::new(expected.unwrap_or_default(), first_step, self.clock, memory))
            }
        };
        let may_follow = self.may_follow();
        self.tracks[position].begin(pass, may_follow, memory);
        Some(position)
    }

    /// A new schedule's room may overlap an old one's.
    fn may_follow(&self) -> bool {
        !self.tracks.iter().any(Track::follows_an_old_schedule)
    }

    fn add(&mut self, track: Track) -> usize {
        let is_spare = |track: &&Track| track.schedule.is_none() && track.open.is_none();
        let spare = || self.tracks.iter().filter(is_spare);
        if spare().count() >= MAX_SPARE_TRACKS {
            let oldest = spare().min_by_key(|track| track.ended_at[1]).map(|track| track.id);
            self.tracks.retain(|track| Some(track.id) != oldest);
        }
        self.tracks.push(track);
        self.tracks.len() - 1
    }

    pub(crate) fn fail_step(&mut self, id: PassId, index: usize, uses: &[Use]) {
        if let Some(position) = self.position_of(id) {
            self.tracks[position].fail_step(index, uses);
        }
    }

    /// Notes that a step's lease is over.
    #[inline]
    pub(crate) fn release(&mut self, id: PassId, uses: impl Iterator<Item = Use>) {
        if let Some(position) = self.position_of(id) {
            uses.for_each(|used| self.tracks[position].release(used));
        }
    }

    /// Keeps time that a caller spent waiting out of its pass's step times.
    pub(crate) fn discount(&mut self, handle: Option<PassId>, thread: ThreadId, stall: Duration) {
        let id = self.pass_of(handle, thread);
        let open = self.tracks.iter_mut().filter_map(|track| track.open.as_mut());
        open.chain(&mut self.unstarted)
            .filter(|pass| Some(pass.id) == id)
            .for_each(|pass| pass.resumed += stall);
    }

    /// Ends a pass, and says whether it had any steps.
    pub(crate) fn end(&mut self, id: PassId, memory: &mut Memory) -> bool {
        self.clock += 1;
        self.hurry_old_schedules(id, memory);
        self.unstarted.retain(|pass| pass.id != id);
        let Some(position) = self.position_of(id) else { return false };
        let track = &mut self.tracks[position];
        let (pass, steps, now) = (track.open.take(), track.recording.len(), Instant::now());
        track.reads_ahead = false;
        if let Some((pass, seconds)) = pass.zip(track.recording.seconds.last_mut()) {
            *seconds += (now - pass.resumed).as_secs_f64();
            match track.executor.as_ref().map(|executor| executor.schedule.steps.len()) {
                Some(planned) if planned == steps => self.planned_count += 1,
                Some(planned) => self.depart(position, &Reason::EndedEarly(steps, planned), memory),
                None => {}
            }
            self.count += 1;
            let (track, latest) = (&mut self.tracks[position], &mut self.latest);
            track.end(self.clock, memory);
            (latest.track, latest.duration) = (track.id, now - pass.began);
            latest.compute_seconds = track.last.seconds.iter().sum();
            latest.link_bytes.clear();
            let carried = zip(memory.link_bytes(), &track.link_bytes_at_begin);
            latest.link_bytes.extend(carried.map(|(bytes, &before)| bytes.saturating_sub(before)));
        }
        if self.tracks[position].follows_an_old_schedule() {
            self.tracks[position].stop(memory);
        }
        steps > 0
    }

    /// Has a long pass on an old schedule read ahead instead, since no new one can start before that.
    fn hurry_old_schedules(&mut self, ending: PassId, memory: &mut Memory) {
        for position in 0..self.tracks.len() {
            let track = &mut self.tracks[position];
            let is_late =
                track.follows_an_old_schedule() && track.open.is_some_and(|pass| pass.id != ending);
            track.passes_held_up = if is_late { track.passes_held_up + 1 } else { 0 };
            if track.passes_held_up > MAX_PASSES_HELD_UP {
                self.depart(position, &Reason::Outdated, memory);
                self.tracks[position].reads_ahead = true;
            }
        }
    }

    /// Starts on the schedules that are waiting for their first pass.
    pub(crate) fn follow_untried(&mut self) {
        if self.may_follow() {
            let untried =
                self.tracks.iter_mut().filter(|track| track.is_untried && track.open.is_none());
            untried.for_each(Track::follow);
        }
    }

    /// Drops the plans that have a tensor which is being removed.
    pub(crate) fn forget(&mut self, tensor: TensorId, memory: &mut Memory) {
        self.tracks.retain_mut(|track| {
            if track
                .executor
                .as_ref()
                .is_some_and(|executor| executor.schedule.outline.has(tensor.index))
            {
                track.stop(memory);
            }
            let had_it =
                track.schedule.take_if(|schedule| schedule.outline.has(tensor.index)).is_some();
            track.is_untried &= !had_it;
            !had_it || track.open.is_some()
        });
    }

    /// Stops what would start a failed transfer again and again.
    pub(crate) fn fail(&mut self, tensor: usize, failure: &Failure, memory: &mut Memory) {
        let reason = Reason::Failed(failure.error.clone());
        for position in 0..self.tracks.len() {
            let track = &self.tracks[position];
            let is_its_own = match &track.executor {
                Some(executor) => executor.schedule.outline.has(tensor),
                None => {
                    track.reads_ahead
                        && track.last.uses().iter().any(|used| used.tensor.index == tensor)
                }
            };
            if is_its_own || failure.lost_a_tier || failure.was_outward {
                self.depart(position, &reason, memory);
            }
        }
    }

    pub(crate) fn depart_all(&mut self, reason: &Reason, memory: &mut Memory) {
        (0..self.tracks.len()).for_each(|position| self.depart(position, reason, memory));
    }

    fn depart(&mut self, position: usize, reason: &Reason, memory: &mut Memory) {
        if let Some(departure) = self.tracks[position].depart(reason, memory) {
            self.departures += 1;
            self.unreported.push(departure.clone());
            self.last_departure = Some(departure);
        }
    }

    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        let has_work = |track: &Track| {
            track.reads_ahead || track.executor.as_ref().is_some_and(Executor::has_moves)
        };
        self.tracks.iter().any(has_work)
    }

    pub(crate) fn retire_moves(&mut self, memory: &Memory) {
        self.tracks
            .iter_mut()
            .flat_map(|track| &mut track.executor)
            .for_each(|executor| executor.retire(memory));
    }

    /// Starts the moves that are due, and says whether anything has moved on without a transfer.
    pub(crate) fn serve(
        &mut self,
        has_a_step_waiting: impl Fn(PassId) -> bool,
        memory: &mut Memory,
        round: &mut Round,
    ) -> bool {
        let mut moved_on = false;
        for position in 0..self.tracks.len() {
            let Track { executor: Some(executor), open, .. } = &mut self.tracks[position] else {
                continue;
            };
            let is_waiting = open.is_some_and(|pass| has_a_step_waiting(pass.id));
            moved_on |= executor.start_moves(is_waiting, memory, round).unwrap_or_else(|error| {
                self.depart(position, &Reason::Failed(error), memory);
                true
            });
        }
        if self.tracks.iter().any(|track| track.reads_ahead) {
            read_ahead::serve(&mut self.tracks, memory, round);
        }
        moved_on
    }
}
