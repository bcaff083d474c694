//! The default policy: it describes each use of a block, and learns what follows uses of that kind.

mod returns;

use offramp_plan::Policy;
use returns::{Returns, Traits};

const NONE: u32 = u32::MAX;
/// The model is fitted again once the requests have grown by this share, or more often.
const REFIT_SHARE: u64 = 16;
const MAX_REQUESTS_BETWEEN_FITS: u64 = 256;
/// A block at which requests have parted this often is shared, such as the end of a system prompt.
/// One more branch there says nothing about the others.
const FORKS_OF_A_HUB: u16 = 2;

/// Evicts the block that promises the fewest hits for the time that it would take up room.
///
/// It learns online when blocks come back, from how often a block was used, which turn of a
/// conversation used it last, how much that turn added, how long it took to follow the turn
/// before, and whether the conversation has since gone another way. Until it has seen blocks come
/// back it behaves like LRU. It is deterministic, and its memory is in proportion to the indices
/// that it is given.
#[derive(Debug, Default)]
pub struct HitDensity {
    blocks: Vec<Block>,
    runs: Vec<Run>,
    vacant_runs: Vec<u32>,
    returns: Returns,
    now: u64,
    fitted_at: u64,
}

#[derive(Clone, Copy, Debug)]
struct Block {
    run: u32,
    /// The block that followed it in its latest request.
    next: u32,
    uses: u16,
    /// How often a request went on from it to another block than the request before.
    forks: u16,
}

const UNUSED: Block = Block { run: NONE, next: NONE, uses: 0, forks: 0 };

/// Blocks that one request used, and that have the same traits.
#[derive(Clone, Copy, Debug)]
struct Run {
    class: u32,
    /// Those of its blocks that have not been used again or forgotten.
    waiting: u32,
    /// What one block counts for. A run's blocks mostly share their fate, so together they
    /// count as the square root of their number.
    weight: f32,
    request: Request,
}

#[derive(Clone, Copy, Debug)]
struct Request {
    time: u64,
    blocks: u32,
    /// How many of them earlier requests had used.
    known: u32,
    turn: u32,
    /// The time since the conversation's previous turn, or zero.
    pause: u32,
}

/// What a block was to the latest request that had to do with it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// The last block, which is often a partial one that no later prompt repeats.
    Tip,
    Added,
    /// Used before, in powers of two.
    Reused(u8),
    /// The conversation's next turn branched off before it.
    Abandoned,
    /// Another request branched off before it, at a block that is no hub.
    Bypassed,
}

impl Role {
    fn traits(self, request: &Request) -> Traits {
        let role = match self {
            Self::Tip => 0,
            Self::Added => 1,
            Self::Abandoned => 2,
            Self::Bypassed => 3,
            Self::Reused(times) => 4 + times,
        };
        let Request { blocks, known, turn, pause, .. } = *request;
        [role, magnitude(turn).min(5), magnitude(blocks - known), magnitude(pause)]
    }
}

/// 0 for 0, 1 for 1, 2 for 2 and 3, and so on up to 15.
fn magnitude(number: u32) -> u8 {
    (u32::BITS - number.leading_zeros()).min(15) as u8
}

impl HitDensity {
    /// Describes a request by how it relates to the latest one that used its deepest known block.
    fn describe(&self, chain: &[usize]) -> Request {
        let known = chain.iter().take_while(|&&block| self.blocks[block].run != NONE).count();
        let (blocks, known) = (chain.len() as u32, known as u32);
        let first_turn = Request { time: self.now, blocks, known, turn: 0, pause: 0 };
        let Some(deepest) = known.checked_sub(1) else { return first_turn };
        let earlier = self.runs[self.blocks[chain[deepest as usize]].run as usize].request;
        // Sharing only what the earlier request also found, such as a system prompt, is no sequel.
        if known > earlier.known || known >= earlier.blocks {
            let pause = u32::try_from(self.now - earlier.time).unwrap_or(u32::MAX);
            return Request { turn: earlier.turn.saturating_add(1), pause, ..first_turn };
        }
        first_turn
    }

    /// Gives a new role to the blocks that followed `fork` last time, and that `request` passes by.
    fn pass_by(&mut self, fork: usize, request: &Request) {
        let Block { run, mut next, forks, .. } = self.blocks[fork];
        self.blocks[fork].forks = forks.saturating_add(1);
        let role = match request.turn {
            1.. => Role::Abandoned,
            0 if forks < FORKS_OF_A_HUB => Role::Bypassed,
            0 => return,
        };
        let earlier = self.runs[run as usize].request;
        let mut passed = Vec::new();
        while let Some(block) = self.blocks.get(next as usize)
            && self.runs.get(block.run as usize).is_some_and(|run| run.request.time == earlier.time)
            && passed.len() < earlier.blocks as usize
        {
            passed.push(next as usize);
            next = block.next;
        }
        self.end_waits(&passed, false);
        self.start_run(&passed, role, Request { time: self.now, ..earlier });
    }

    /// Takes `blocks` out of their runs, and records how long they waited.
    fn end_waits(&mut self, blocks: &[usize], came_back: bool) {
        let mut rest = blocks;
        while let Some(&first) = rest.first() {
            let index = self.blocks[first].run;
            let mut count = 0;
            while rest.get(count).is_some_and(|&block| self.blocks[block].run == index) {
                self.blocks[rest[count]].run = NONE;
                count += 1;
            }
            rest = &rest[count..];
            let Some(run) = self.runs.get_mut(index as usize) else { continue };
            let (age, weight) = (self.now - run.request.time, run.weight * count as f32);
            self.returns.record(run.class, age, weight, came_back);
            run.waiting -= count as u32;
            if run.waiting == 0 {
                self.vacant_runs.push(index);
            }
        }
    }

    fn start_run(&mut self, blocks: &[usize], role: Role, request: Request) {
        let index = self.vacant_runs.last().copied().unwrap_or(self.runs.len() as u32);
        let mut waiting = 0;
        for &block in blocks {
            if self.blocks[block].run == NONE {
                self.blocks[block].run = index;
                waiting += 1;
            }
        }
        if waiting == 0 {
            return;
        }
        let class = self.returns.class(role.traits(&request));
        let run = Run { class, waiting, weight: (waiting as f32).sqrt().recip(), request };
        match self.vacant_runs.pop() {
            Some(vacant) => self.runs[vacant as usize] = run,
            None => self.runs.push(run),
        }
    }

    fn fit_if_due(&mut self) {
        // A fit visits every run, so many runs make it rarer.
        let period = (self.now / REFIT_SHARE)
            .min(MAX_REQUESTS_BETWEEN_FITS)
            .max(self.runs.len() as u64 / (4 * REFIT_SHARE));
        if self.now - self.fitted_at > period {
            let waiting = self.runs.iter().filter(|run| run.waiting > 0).map(|run| {
                (run.class, self.now - run.request.time, run.weight * run.waiting as f32)
            });
            self.returns.fit(waiting);
            self.fitted_at = self.now;
        }
    }
}

impl Policy for HitDensity {
    fn reset(&mut self, block: usize) {
        self.blocks.resize(self.blocks.len().max(block + 1), UNUSED);
        self.end_waits(&[block], false);
        self.blocks[block] = UNUSED;
    }

    fn touch(&mut self, block: usize, now: u64) {
        self.touch_chain(&[block], now);
    }

    fn touch_chain(&mut self, chain: &[usize], now: u64) {
        self.now = self.now.max(now);
        let request = self.describe(chain);
        for pair in chain[..chain.len().min(request.known as usize + 1)].windows(2) {
            if ![NONE, pair[1] as u32].contains(&self.blocks[pair[0]].next) {
                self.pass_by(pair[0], &request);
            }
        }
        self.end_waits(chain, true);
        let (mut start, mut role) = (0, Role::Added);
        for (position, &index) in chain.iter().enumerate() {
            let (block, next) = (&mut self.blocks[index], chain.get(position + 1));
            let own_role = match (block.uses, next) {
                (0, None) => Role::Tip,
                (0, _) => Role::Added,
                (uses, _) => Role::Reused(magnitude(uses.into()).min(6)),
            };
            block.uses = block.uses.saturating_add(1);
            block.next = next.map_or(NONE, |&next| next as u32);
            if own_role != role {
                self.start_run(&chain[start..position], role, request);
                (start, role) = (position, own_role);
            }
        }
        self.start_run(&chain[start..], role, request);
        self.fit_if_due();
    }

    fn expected_wait(&self, block: usize, now: u64) -> u64 {
        self.runs.get(self.blocks[block].run as usize).map_or(u64::MAX, |run| {
            self.returns.wait_per_hit(run.class, now.saturating_sub(run.request.time))
        })
    }
}
