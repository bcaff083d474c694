//! One decoding pass as a trace.
//!
//! A trace repeats, and a router's choices do not. So a pass has as many experts as it is expected
//! to use, and each tier is the home of as many of those as its cache is expected to hit.

use bytesize::ByteSize;
use offramp_model::Role;
use offramp_plan::{Access, Link, Machine, Tensor, Trace};

use super::Question;
use super::experts::{ExpertUse, Routing};
use super::shape::MAX_BYTES;
use crate::{Error, ErrorKind};

/// Blocks grow beyond the runtime's if there would be more than this many.
const MAX_BLOCKS: u64 = 16_000;
/// The blocks that a tier needs room for beside what it keeps.
const POOL_BLOCKS: u64 = 4;
/// The experts that a pass finds in one tier are at least so many blocks, which is more than a pool holds.
const LEAST_EXPERT_BLOCKS: u64 = 8;
/// The KV cache stays whole, as the decoder keeps it, while that leaves weights one part in so many.
const LEAST_WEIGHTS_SHARE: u64 = 16;
/// What a queued transfer costs beyond its bytes. Its latency overlaps its neighbours', but with no
/// cost at all the planner would stream small tensors, which the runtime's does not.
const MIN_SECONDS_PER_MOVE: f64 = 1e-6;

pub(super) struct Workload {
    pub(super) trace: Trace,
    pub(super) machine: Machine,
    pub(super) names: &'static [&'static str],
    pub(super) budget_bytes: u64,
    pub(super) kv_bytes: u64,
    /// The KV cache, if it stays in the compute tier outside the budget.
    pub(super) kv_bytes_beside: u64,
    /// The tensors that a pass reads.
    pub(super) read_bytes: u64,
    /// The others, by tier.
    pub(super) idle_bytes: Vec<u64>,
    pub(super) experts: Option<ExpertUse>,
    /// The time in which a pass computes with experts.
    pub(super) expert_seconds: f64,
    /// What each tier keeps.
    pub(super) shares: Vec<Kinds>,
}

/// The bytes of each kind, in the order in which they deserve memory.
#[derive(Clone, Copy, Default)]
pub(super) struct Kinds {
    pub(super) dense: u64,
    pub(super) experts: u64,
    lookups: u64,
    /// Experts that a nearer tier keeps too, which are not in the total.
    pub(super) copies: u64,
}

impl Kinds {
    fn total(self) -> u64 {
        self.dense + self.experts + self.lookups
    }

    /// What each tier would keep that no nearer one does. The drive has the rest.
    fn share_out(mut self, rooms: &[u64], pool_bytes: u64) -> Vec<Self> {
        let mut shares = Vec::<Self>::new();
        for &room in rooms {
            // Experts come through every tier, and one policy keeps the same favourites in each.
            let nearer: u64 = shares.iter().map(|share| share.experts).sum();
            let copies = if self.experts > 0 { nearer } else { 0 };
            let mut free =
                if self.total() + copies <= room { room } else { room.saturating_sub(pool_bytes) };
            let copies = copies.min(free.saturating_sub(self.dense));
            free -= copies;
            let mut take = |left: &mut u64| {
                let taken = free.min(*left);
                (free, *left) = (free - taken, *left - taken);
                taken
            };
            let (dense, experts) = (take(&mut self.dense), take(&mut self.experts));
            shares.push(Self { dense, experts, lookups: take(&mut self.lookups), copies });
        }
        shares.push(self);
        shares
    }
}

impl Workload {
    pub(super) fn new(question: &Question) -> Result<Self, Error> {
        let Question { shape, setup, .. } = question;
        let kv_bytes = question.kv_bytes()?;
        let mut rooms = setup.rooms();
        let wanted = question.budget_bytes();
        let weights_want =
            wanted.unwrap_or(shape.weight_bytes().min(rooms[0] / LEAST_WEIGHTS_SHARE));
        let weights_want = weights_want.min(rooms[0] / 2);
        let kv_bytes_beside = if kv_bytes + weights_want <= rooms[0] { kv_bytes } else { 0 };
        rooms[0] -= kv_bytes_beside;
        if let Some(bytes) = wanted {
            let whole_tier = setup.tier_bytes()[0] - kv_bytes_beside;
            if bytes > whole_tier {
                let (bytes, has, name) =
                    (ByteSize(bytes), ByteSize(whole_tier), setup.tier_names()[0]);
                let message =
                    format!("a budget of {bytes} does not fit: the {name} has {has} for weights");
                return Err(Error::new(ErrorKind::BudgetTooSmall, message));
            }
            rooms[0] = bytes;
        }

        let mut all = Kinds { dense: kv_bytes - kv_bytes_beside, ..Kinds::default() };
        for (part, bytes) in shape.sized_parts() {
            *match part.role {
                Role::Experts { .. } => &mut all.experts,
                Role::Lookup => &mut all.lookups,
                Role::Dense | Role::Head | Role::Attention { .. } => &mut all.dense,
            } += bytes;
        }
        let block_bytes = offramp_plan::block_bytes(shape.weight_bytes(), rooms[0])
            .max(all.total().div_ceil(MAX_BLOCKS));
        let least = (POOL_BLOCKS * block_bytes).min(all.total());
        if let Some(tier) = rooms.iter().position(|&room| room < least) {
            let (name, room) = (setup.tier_names()[tier], rooms[tier]);
            let message = format!(
                "{room} bytes of {name} memory is too little to forecast this model: the least is {least} bytes"
            );
            return Err(Error::new(ErrorKind::BudgetTooSmall, message));
        }
        let shares = all.share_out(&rooms, least);
        rooms.iter_mut().zip(&shares).for_each(|(room, share)| *room -= share.copies);

        let mut work = Self {
            trace: Trace::default(),
            machine: Machine::default(),
            names: setup.tier_names(),
            budget_bytes: rooms[0],
            kv_bytes,
            kv_bytes_beside,
            read_bytes: 0,
            idle_bytes: Vec::from_iter(shares.iter().map(|share| share.experts + share.lookups)),
            experts: None,
            expert_seconds: 0.0,
            shares: shares.clone(),
        };
        let routing = question.routing()?;
        let quotas = match &routing {
            Some(routing) => work.share_uses(question, routing, all.experts)?,
            None => vec![0; shares.len()],
        };
        work.add_steps(question, all, routing.as_ref(), &quotas, block_bytes);
        if shares[0].dense == all.dense {
            work.trim_pools(&mut rooms);
        }
        work.machine = setup.tiers(&rooms, all.total() + least);
        for (tier, &bytes) in work.idle_bytes.iter().enumerate().filter(|(_, bytes)| **bytes > 0) {
            let name = format!("unread in this pass, in {}", work.names[tier]);
            work.trace.add_named_tensor(name, Tensor::persistent(bytes).homed_in(tier));
        }
        for (near, link) in setup.links.iter().enumerate() {
            let rate =
                setup.streaming.map_or(link.inward.bytes_per_second, |on| on.bytes_per_second);
            let cost =
                setup.streaming.map_or(0.0, |on| on.seconds_per_move).max(MIN_SECONDS_PER_MOVE);
            work.machine.add_link(Link::new(near + 1, near, rate, cost));
        }
        Ok(work)
    }

    /// Leaves each tier room for only two of the experts' blocks that pass through it. The planner
    /// would use more to keep some for the next pass, which chooses others.
    fn trim_pools(&self, rooms: &mut [u64]) {
        for (tier, room) in rooms.iter_mut().enumerate() {
            let passing = self.trace.tensors().iter().filter(|tensor| tensor.home > Some(tier));
            if let Some(largest) = passing.map(|tensor| tensor.bytes).max() {
                *room = (self.shares[tier].total() + 2 * largest).min(*room);
            }
        }
    }

    /// How many bytes of the experts that a pass uses it finds in each tier.
    fn share_uses(
        &mut self,
        question: &Question,
        routing: &Routing,
        all_bytes: u64,
    ) -> Result<Vec<u64>, Error> {
        let parts = question.shape.sized_parts();
        let used_bytes: u64 = parts.map(|(part, bytes)| routing.used_bytes(part.role, bytes)).sum();
        let share = |bytes: u64| bytes as f64 / all_bytes.max(1) as f64;
        let (mut quotas, mut kept, mut left) = (Vec::new(), 0, used_bytes);
        for tier in &self.shares {
            kept += tier.experts;
            let missed = used_bytes as f64 * (1.0 - routing.hit_rate(share(kept))?);
            // No tier gives more than it keeps.
            let missed = (missed as u64).max(left.saturating_sub(tier.experts));
            let missed = missed.min(left).min(all_bytes - kept);
            quotas.push(left - missed);
            left = missed;
        }
        self.experts = Some(ExpertUse {
            count: routing.count,
            cached: (routing.count as f64 * share(self.shares[0].experts)) as u64,
            hit_rate: quotas[0] as f64 / used_bytes.max(1) as f64,
            used_bytes,
            missed_bytes: used_bytes - quotas[0],
            disk_bytes: quotas[quotas.len() - 1],
            from_trace: question.expert_trace.is_some(),
        });
        Ok(quotas)
    }

    fn add_steps(
        &mut self,
        question: &Question,
        all: Kinds,
        routing: Option<&Routing>,
        quotas: &[u64],
        block_bytes: u64,
    ) {
        let (Question { shape, setup, .. }, batch) = (question, question.batch as f64);
        // A home has room for every tensor of its own, and the planner fills the tiers in front of it.
        let dense_away = all.dense - self.shares[0].dense;
        let dense_home = if dense_away == 0 { 0 } else { quotas.len() - 1 };
        let mut unplaced = quotas.to_vec();
        let [products, attention_products] = setup.speed.products.unwrap_or([f64::INFINITY; 2]);
        for (part, stored) in shape.sized_parts() {
            let multiplying = part.parameters() as f64 * batch / products;
            let (bytes, arithmetic_seconds) = match part.role {
                Role::Lookup => continue,
                Role::Dense | Role::Head => (stored, multiplying),
                Role::Experts { count, active } => {
                    let used = routing.map_or(0, |it| it.used_bytes(part.role, stored));
                    (used, multiplying * active as f64 / count as f64)
                }
                Role::Attention { queries_per_key, .. } => {
                    let values = question.kv_values(part.role);
                    let products = values as f64 * queries_per_key as f64;
                    (question.bytes_of_kv(values), products / attention_products)
                }
            };
            let seconds = arithmetic_seconds.max(bytes as f64 / setup.speed.bytes_per_second);
            if matches!(part.role, Role::Attention { .. }) {
                let is_beside = self.kv_bytes_beside == self.kv_bytes;
                let own = setup.speed.seconds_per_layer + if is_beside { seconds } else { 0.0 };
                self.trace.add_named_step(&part.name, own, []);
                if is_beside {
                    continue;
                }
            }
            let pieces = match part.role {
                Role::Experts { .. } => take_evenly(bytes, &mut unplaced),
                _ => vec![(dense_home, bytes)],
            };
            let mut done = 0;
            for (home, mut left) in pieces {
                let mut largest = block_bytes;
                if matches!(part.role, Role::Experts { .. }) {
                    self.idle_bytes[home] -= left;
                    self.expert_seconds += seconds * left as f64 / bytes.max(1) as f64;
                    largest = largest.min(quotas[home].div_ceil(LEAST_EXPERT_BLOCKS));
                }
                while left > 0 {
                    let (name, block) = (format!("{}+{done}", part.name), left.min(largest));
                    let id =
                        self.trace.add_named_tensor(name, Tensor::persistent(block).homed_in(home));
                    let share = block as f64 / bytes as f64;
                    self.trace.add_named_step(&part.name, seconds * share, [(id, Access::Read)]);
                    (left, done) = (left - block, done + block);
                }
            }
            self.read_bytes += bytes;
        }

        let streamed = dense_away + quotas[1..].iter().sum::<u64>();
        let added = setup.streaming.map_or(0.0, |on| on.compute_seconds_per_byte) * streamed as f64;
        let steps = self.trace.steps_mut();
        let stretch = 1.0 + added / steps.iter().map(|step| step.seconds).sum::<f64>();
        steps.iter_mut().for_each(|step| step.seconds *= stretch);
    }
}

/// Takes `bytes` from the tiers in proportion to what each has `left`, and says how many from which.
fn take_evenly(mut bytes: u64, left: &mut [u64]) -> Vec<(usize, u64)> {
    let mut all: u64 = left.iter().sum();
    let take = |(tier, left): (usize, &mut u64)| {
        let taken = (u128::from(bytes) * u128::from(*left) / u128::from(all.max(1))) as u64;
        (bytes, all, *left) = (bytes - taken, all - *left, *left - taken);
        (tier, taken)
    };
    left.iter_mut().enumerate().map(take).collect()
}

impl Question<'_> {
    fn budget_bytes(&self) -> Option<u64> {
        let weights = self.shape.weight_bytes();
        self.budget.map(|budget| budget.bytes_of(weights).min(weights))
    }

    /// The keys and values that a part holds, for the whole batch.
    fn kv_values(&self, role: Role) -> u64 {
        let Role::Attention { kv_values, window, .. } = role else { return 0 };
        let tokens = self.context_tokens.min(window.unwrap_or(u64::MAX));
        tokens.saturating_mul(self.batch).saturating_mul(kv_values)
    }

    fn bytes_of_kv(&self, values: u64) -> u64 {
        values.saturating_mul(self.kv_bits.into()).div_ceil(8)
    }

    fn kv_bytes(&self) -> Result<u64, Error> {
        let refuse = |message| Err(Error::new(ErrorKind::InvalidRequest, message));
        if self.batch == 0 || self.kv_bits == 0 {
            return refuse("the batch and the KV cache's bits must be at least 1");
        }
        let parts = self.shape.model.parts().iter();
        let bytes = parts.map(|part| self.bytes_of_kv(self.kv_values(part.role)));
        match bytes.fold(0, u64::saturating_add) {
            bytes @ ..=MAX_BYTES => Ok(bytes),
            _ => refuse("the KV cache's size overflows: the limit is 1 PiB"),
        }
    }
}
