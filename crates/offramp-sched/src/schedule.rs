//! From an order of leases to a checked plan in the runtime's own terms.

use std::collections::{BTreeMap, HashSet};

use offramp_plan::{
    Action, Link, Machine, Place, Plan, Planner, Simulation, Tensor, Trace, check, simulate,
};
use offramp_transfer::{ALIGNMENT, StoreKind};

use crate::memory::{Memory, Traffic};
use crate::order::Order;
use crate::{Error, ErrorKind, TensorId, Use};

/// Stands for a link's rate until something has crossed it, and for what a request costs beyond its
/// bytes, which makes the planner keep small tensors resident.
const ASSUMED_COST: (f64, f64) = (2e9, 100e-6);
const ASSUMED_DEVICE_COST: (f64, f64) = (20e9, 10e-6);
/// Each tier keeps about this share out of the plan, for small leases that are not steps.
const SPARE_SHARE: u64 = 256;
const SPARE_BYTES: (u64, u64) = (2 * ALIGNMENT, 1 << 20);

#[derive(Debug)]
pub(crate) struct Schedule {
    pub(crate) order: Order,
    /// The runtime's id for each of the trace's tensors, sorted.
    tensors: Vec<TensorId>,
    trace: Trace,
    tier_bytes: Vec<u64>,
    plan: Plan,
    pub(crate) steps: Vec<Task<Vec<Goal>>>,
    /// The moves on each link, in order.
    pub(crate) links: Vec<Vec<Task<Goal>>>,
    /// The good copies that a pass begins with, each tensor's nearest first.
    pub(crate) between_passes: Vec<Goal>,
    /// The tensors whose contents at the start of a pass are needed.
    pub(crate) read_first: HashSet<usize>,
    /// The tensors that some step discards or overwrites, so that they need not always have contents.
    pub(crate) may_be_empty: HashSet<usize>,
    /// The end of the plan's part of each writable tier.
    pub(crate) tops: Vec<u64>,
}

/// Where a tensor should be.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Goal {
    pub(crate) tensor: usize,
    pub(crate) tier: usize,
    /// `None` in its home tier, where it may be anywhere that the plan does not own.
    pub(crate) offset: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct Task<T> {
    pub(crate) target: T,
    /// For a lane (the steps, then each link), how many of its tasks must have ended, counted from
    /// the start of the previous pass.
    pub(crate) after: Vec<(usize, u64)>,
}

impl Schedule {
    pub(crate) fn new(order: Order, memory: &Memory, planner: &dyn Planner) -> Result<Self, Error> {
        order.steps().try_for_each(|step| memory.validate(step))?;
        if order.steps().any(|step| memory.tier_of(step) > 0) {
            return Err(Error::invalid("a lease in host memory cannot be a step on a device"));
        }
        let (tensors, trace) = trace_of(&order, memory);
        let tier_bytes = tier_bytes(&tensors, &trace, memory);
        let machine = machine_of(memory, &tier_bytes, true);
        let plan = planner.plan(&trace, &machine)?;
        check(&plan, &trace, &machine)?;

        let mut tops = vec![0; memory.last + 1];
        let mut goal = |tensor: usize, Place { tier, offset }: Place| {
            let Tensor { bytes, home, .. } = trace.tensors()[tensor];
            let offset = (home != Some(tier)).then_some(offset);
            if let Some(offset) = offset {
                let top = tops.get_mut(tier).filter(|_| offset.is_multiple_of(ALIGNMENT));
                let top = top.ok_or_else(|| {
                    Error::new(ErrorKind::Plan, "the plan uses a source or an unaligned offset")
                })?;
                *top = (offset + bytes).max(*top);
            }
            Ok::<_, Error>(Goal { tensor: tensors[tensor].index, tier, offset })
        };
        let mut between_passes = Vec::new();
        for (tensor, places) in plan.between_passes.iter().enumerate() {
            // A second copy is fetched from the home, since the tiers before it are full by then.
            let home = trace.tensors()[tensor].home.filter(|_| places.len() > 1);
            let home = home.filter(|&home| places.iter().all(|place| place.tier != home));
            for place in places.iter().copied().chain(home.map(|tier| Place { tier, offset: 0 })) {
                between_passes.push(goal(tensor, place)?);
            }
        }
        let (mut steps, mut links) = (Vec::new(), Vec::new());
        for (op, (lane, after)) in plan.ops.iter().zip(lanes_and_waits(&plan, &machine)) {
            match &op.action {
                Action::Step { offsets } => {
                    let accesses = trace.steps()[steps.len()].accesses.iter().zip(offsets);
                    let goals = accesses
                        .map(|(&(tensor, _), &offset)| goal(tensor, Place { tier: 0, offset }));
                    steps.push(Task { target: goals.collect::<Result<_, _>>()?, after });
                }
                &Action::Move { tensor, to, .. } => {
                    links.resize_with(links.len().max(lane), Vec::new);
                    links[lane - 1].push(Task { target: goal(tensor, to)?, after });
                }
            }
        }
        let needs = needs_contents(&plan, &trace).into_iter().zip(&tensors);
        let read_first = needs.filter(|(needed, _)| *needed).map(|(_, id)| id.index).collect();
        let emptying = order.uses().iter().filter(|used| used.discards || !used.access.reads());
        let may_be_empty = emptying.map(|used| used.tensor.index).collect();
        Ok(Self {
            order,
            tensors,
            trace,
            tier_bytes,
            plan,
            steps,
            links,
            between_passes,
            read_first,
            may_be_empty,
            tops,
        })
    }

    pub(crate) fn uses(&self, tensor: TensorId) -> bool {
        self.tensors.binary_search(&tensor).is_ok()
    }

    /// Whether it is a plan for `order` whose tensors all still have the homes that it gave them.
    pub(crate) fn serves(&self, order: &Order, memory: &Memory) -> bool {
        let homes =
            lives(order).into_iter().map(|(id, life)| memory.home_of(id.index, life.written));
        self.order.repeats(order)
            && homes.map(Some).eq(self.trace.tensors().iter().map(|tensor| tensor.home))
    }

    #[inline]
    pub(crate) fn lane_len(&self, lane: usize) -> u64 {
        lane.checked_sub(1).map_or(self.steps.len(), |link| self.links[link].len()) as u64
    }

    /// Simulates the plan with these step times, and the links' measured rates.
    pub(crate) fn simulate(&self, step_seconds: &[f64], memory: &Memory) -> Option<Simulation> {
        let mut trace = self.trace.clone();
        trace
            .steps_mut()
            .iter_mut()
            .zip(step_seconds)
            .for_each(|(step, &seconds)| step.seconds = seconds);
        // A measured rate has the latency in it already.
        simulate(&self.plan, &trace, &machine_of(memory, &self.tier_bytes, false)).ok()
    }
}

/// Every link as its two tiers and its traffic, in the order that plans and statistics share.
pub(crate) fn links(memory: &Memory) -> impl Iterator<Item = (usize, usize, &Traffic)> {
    let edges = memory
        .tiers
        .iter()
        .enumerate()
        .filter_map(|(index, tier)| Some((index, tier.inward(), tier.edge.as_ref()?)));
    edges.flat_map(|(outer, inner, edge)| {
        let stores = (outer <= memory.last).then_some((inner, outer, &edge.stores));
        [(outer, inner, &edge.loads)].into_iter().chain(stores)
    })
}

/// For each tensor, whether the plan counts on its copies between passes: it reads one, or has
/// several and so may drop one.
fn needs_contents(plan: &Plan, trace: &Trace) -> Vec<bool> {
    let (mut reads_first, mut steps) = (vec![None; trace.tensors().len()], trace.steps().iter());
    for op in &plan.ops {
        match op.action {
            Action::Move { tensor, .. } => _ = reads_first[tensor].get_or_insert(true),
            Action::Step { .. } => {
                for &(tensor, access) in steps.next().into_iter().flat_map(|step| &step.accesses) {
                    reads_first[tensor].get_or_insert(access.reads());
                }
            }
        }
    }
    let tensors = reads_first.into_iter().zip(&plan.between_passes);
    tensors.map(|(reads, places)| reads == Some(true) || places.len() > 1).collect()
}

/// How one pass uses a tensor.
struct Life {
    last: Use,
    written: bool,
    /// Whether the caller discards the contents before each overwrite. A plan drops a transient
    /// tensor's there, and the runtime drops none on a plan's word.
    starts_afresh: bool,
}

fn lives(order: &Order) -> BTreeMap<TensorId, Life> {
    let mut lives = BTreeMap::<_, Life>::new();
    for &used in order.uses() {
        let (overwrites, written) = (!used.access.reads(), used.access.writes());
        let go_on = |life: &mut Life| {
            // The same use again may be one lease that is held through two steps.
            life.starts_afresh &= !overwrites || life.last.discards && life.last != used;
            (life.last, life.written) = (used, life.written || written);
        };
        lives.entry(used.tensor).and_modify(go_on).or_insert(Life {
            last: used,
            written,
            starts_afresh: overwrites,
        });
    }
    lives
}

pub(crate) fn trace_of(order: &Order, memory: &Memory) -> (Vec<TensorId>, Trace) {
    let (lives, mut trace) = (lives(order), Trace::default());
    for (id, life) in &lives {
        let is_transient = life.starts_afresh && life.last.discards;
        let tensor = if is_transient { Tensor::transient } else { Tensor::persistent };
        let (entry, home) = (memory.entry(id.index), memory.home_of(id.index, life.written));
        trace.add_named_tensor(&entry.name, tensor(entry.footprint).homed_in(home));
    }
    let tensors: Vec<_> = lives.into_keys().collect();
    for (step, &seconds) in order.steps().zip(&order.seconds) {
        trace.add_named_step(
            step.first().map_or("", |used| &memory.entry(used.tensor.index).name),
            seconds,
            step.iter().map(|used| (tensors.partition_point(|&id| id < used.tensor), used.access)),
        );
    }
    (tensors, trace)
}

/// What the planner may use of each tier: its tensors' homes, and the room below what cannot move.
fn tier_bytes(tensors: &[TensorId], trace: &Trace, memory: &Memory) -> Vec<u64> {
    let largest_step = trace.largest_step_bytes();
    let bytes = (0..memory.tiers.len()).map(|tier| {
        let (mut homed, mut room) =
            (0, if tier > memory.last { 0 } else { memory.lowest_fixed_offset(tier) });
        for (id, tensor) in
            tensors.iter().zip(trace.tensors()).filter(|(_, tensor)| tensor.home == Some(tier))
        {
            let entry = memory.entry(id.index);
            homed += tensor.bytes;
            if entry.offset_in(tier).is_none() || entry.source.is_some() {
                room = room.saturating_sub(tensor.bytes);
            }
        }
        if tier <= memory.host_tier() {
            room = room.saturating_sub(memory.set_aside_bytes);
        }
        let spare =
            (room / SPARE_SHARE / ALIGNMENT * ALIGNMENT).clamp(SPARE_BYTES.0, SPARE_BYTES.1);
        homed + if room >= spare + 2 * largest_step { room - spare } else { room }
    });
    bytes.collect()
}

pub(crate) fn machine_of(memory: &Memory, tier_bytes: &[u64], with_latency: bool) -> Machine {
    let mut machine = Machine::default();
    for (index, tier) in memory.tiers.iter().enumerate() {
        machine.add_tier(tier.name(), tier_bytes.get(index).copied().unwrap_or(0));
    }
    for (from, to, traffic) in links(memory) {
        let kinds = [from, to].map(|tier| memory.tiers[tier].space.store().kind());
        let assumed =
            if kinds.contains(&StoreKind::Device) { ASSUMED_DEVICE_COST } else { ASSUMED_COST };
        let expected = memory.expected_links.iter().find(|(between, _)| *between == kinds);
        let (rate, latency) = expected.map_or(assumed, |&(_, cost)| cost);
        let rate = traffic.bytes_per_second().unwrap_or(rate);
        machine.add_link(Link::new(from, to, rate, if with_latency { latency } else { 0.0 }));
    }
    machine
}

/// Each op's lane, and its dependencies as [`Task::after`] has them.
fn lanes_and_waits(plan: &Plan, machine: &Machine) -> Vec<(usize, Vec<(usize, u64)>)> {
    let mut lane_lens = BTreeMap::<usize, u64>::new();
    let positions = plan.ops.iter().map(|op| {
        let lane = op.action.lane(machine);
        let len = lane_lens.entry(lane).or_default();
        *len += 1;
        (lane, *len)
    });
    let positions: Vec<_> = positions.collect();
    let ops = plan.ops.iter().zip(&positions).map(|(op, &(lane, _))| {
        let waits = op.after.iter().map(|on| {
            let (lane, count) = positions[on.op];
            (lane, if on.previous_pass { count } else { lane_lens[&lane] + count })
        });
        (lane, waits.collect())
    });
    ops.collect()
}
