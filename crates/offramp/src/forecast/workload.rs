//! One decoding pass as a trace.
//!
//! A trace repeats, and a router's choices do not. So a pass has as many experts as it is expected
//! to use, and each tier is the home of the same share of those as it has of all experts.

use bytesize::ByteSize;
use offramp_candle::Footprint;
use offramp_model::Role;
use offramp_plan::{Access, Link, Machine, Tensor, Trace};

use super::Question;
use super::shape::MAX_BYTES;
use crate::{Budget, Error, ErrorKind};

/// Blocks grow beyond the runtime's if there would be more than this many.
const MAX_BLOCKS: u64 = 16_000;
/// The blocks that a tier needs room for beside what it keeps.
const POOL_BLOCKS: u64 = 4;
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
    pub(super) streams_experts: bool,
    /// What each tier keeps.
    pub(super) shares: Vec<Kinds>,
}

/// The bytes of each kind, in the order in which they deserve memory.
#[derive(Clone, Copy, Default)]
pub(super) struct Kinds {
    pub(super) dense: u64,
    pub(super) experts: u64,
    lookups: u64,
}

impl Kinds {
    fn total(self) -> u64 {
        self.dense + self.experts + self.lookups
    }

    /// What each tier would keep. The drive has the rest.
    fn share_out(mut self, rooms: &[u64], pool_bytes: u64) -> Vec<Self> {
        let mut shares = Vec::new();
        for &room in rooms {
            let mut free =
                if self.total() <= room { room } else { room.saturating_sub(pool_bytes) };
            let mut take = |left: &mut u64| {
                let taken = free.min(*left);
                (free, *left) = (free - taken, *left - taken);
                taken
            };
            let (dense, experts) = (take(&mut self.dense), take(&mut self.experts));
            shares.push(Self { dense, experts, lookups: take(&mut self.lookups) });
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
        let block_bytes = Footprint::block_bytes(shape.weight_bytes(), rooms[0])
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

        let mut work = Self {
            trace: Trace::default(),
            machine: setup.tiers(&rooms, all.total() + least),
            names: setup.tier_names(),
            budget_bytes: rooms[0],
            kv_bytes,
            kv_bytes_beside,
            read_bytes: 0,
            idle_bytes: Vec::from_iter(shares.iter().map(|share| share.experts + share.lookups)),
            streams_experts: shares[0].experts < all.experts,
            shares: shares.clone(),
        };
        work.add_steps(question, all, &shares, block_bytes)?;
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

    fn add_steps(
        &mut self,
        question: &Question,
        all: Kinds,
        shares: &[Kinds],
        block_bytes: u64,
    ) -> Result<(), Error> {
        let (Question { shape, setup, .. }, batch) = (question, question.batch as f64);
        // A home has room for every tensor of its own, and the planner fills the tiers in front of it.
        let dense_home = if shares[0].dense == all.dense { 0 } else { shares.len() - 1 };
        let mut expert_bytes = vec![0; shares.len()];
        let [products, attention_products] = setup.speed.products.unwrap_or([f64::INFINITY; 2]);
        for (part, stored) in shape.sized_parts() {
            let multiplying = part.parameters() as f64 * batch / products;
            let (bytes, arithmetic_seconds) = match part.role {
                Role::Lookup => continue,
                Role::Dense | Role::Head => (stored, multiplying),
                Role::Experts { count, active } => {
                    let used = share_of_experts(count, active, batch);
                    (
                        (stored as f64 * used).round() as u64,
                        multiplying * active as f64 / count as f64,
                    )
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
            let mut left = bytes;
            while left > 0 {
                let mut block = left.min(block_bytes);
                let mut home = dense_home;
                if matches!(part.role, Role::Experts { .. }) {
                    home = furthest_behind(&expert_bytes, shares, block);
                    block = block.min(shares[home].experts - expert_bytes[home]);
                    expert_bytes[home] += block;
                    self.idle_bytes[home] -= block;
                }
                let name = format!("{}+{}", part.name, bytes - left);
                let id =
                    self.trace.add_named_tensor(name, Tensor::persistent(block).homed_in(home));
                let share = block as f64 / bytes as f64;
                self.trace.add_named_step(&part.name, seconds * share, [(id, Access::Read)]);
                (left, self.read_bytes) = (left - block, self.read_bytes + block);
            }
        }

        let streamed = all.dense - shares[0].dense + expert_bytes[1..].iter().sum::<u64>();
        let added = setup.streaming.map_or(0.0, |on| on.compute_seconds_per_byte) * streamed as f64;
        let steps = self.trace.steps_mut();
        let stretch = 1.0 + added / steps.iter().map(|step| step.seconds).sum::<f64>();
        steps.iter_mut().for_each(|step| step.seconds *= stretch);
        Ok(())
    }
}

/// The share of a layer's experts that so many tokens are expected to use.
pub(super) fn share_of_experts(count: u64, active: u64, tokens: f64) -> f64 {
    1.0 - (1.0 - active as f64 / count as f64).powf(tokens)
}

/// The tier that has had the least of its share of the experts, once it has had half of `block` more.
fn furthest_behind(had: &[u64], shares: &[Kinds], block: u64) -> usize {
    let progress = |tier: usize| (had[tier] + block / 2) as f64 / shares[tier].experts as f64;
    let open = (0..had.len()).filter(|&tier| had[tier] < shares[tier].experts);
    open.min_by(|&a, &b| progress(a).total_cmp(&progress(b)))
        .expect("the shares cover every expert")
}

impl Question<'_> {
    fn budget_bytes(&self) -> Option<u64> {
        let weights = self.shape.weight_bytes();
        self.budget.map(|budget| match budget {
            Budget::Bytes(bytes) => bytes.min(weights),
            Budget::Percent(share) => ((weights as f64 * share / 100.0) as u64).min(weights),
        })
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
