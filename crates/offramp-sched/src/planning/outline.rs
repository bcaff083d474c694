//! An order of leases as a trace for the planner.

use std::collections::BTreeMap;
use std::sync::Arc;

use offramp_plan::{Tensor, Trace};

use crate::memory::{Memory, MemoryLock, TENSORS_PER_TURN};
use crate::order::Order;
use crate::{Error, TensorId, Use};

#[derive(Debug)]
pub(crate) struct Outline {
    pub(crate) order: Arc<Order>,
    /// The runtime's id for each of the trace's tensors, sorted.
    pub(crate) tensors: Vec<TensorId>,
    /// Whether the order writes each of them.
    written: Vec<bool>,
    pub(crate) trace: Trace,
    /// The runtime's number for each of the trace's tiers: the writable ones, then its own sources.
    pub(crate) tiers: Vec<usize>,
    /// For each of those, the bytes that are at home there and have no fixed place yet.
    pub(super) homeless_bytes: Vec<u64>,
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

impl Outline {
    /// It takes the lock many times, each briefly.
    pub(crate) fn new(order: Arc<Order>, lock: &impl MemoryLock) -> Result<Self, Error> {
        check_steps(&order, lock)?;
        let (lives, mut trace) = (Vec::from_iter(lives(&order)), Trace::default());
        let mut tiers = Vec::from_iter(0..=lock.read_memory(|memory| memory.last));
        let mut homeless_bytes = vec![0; tiers.len()];
        for lives in lives.chunks(TENSORS_PER_TURN) {
            lock.read_memory(|memory| {
                for (id, life) in lives {
                    let (entry, home) =
                        (memory.lookup(*id)?, memory.home_of(id.index, life.written));
                    let number = tiers.iter().position(|&tier| tier == home).unwrap_or_else(|| {
                        tiers.push(home);
                        homeless_bytes.push(0);
                        tiers.len() - 1
                    });
                    if entry.offset_in(home).is_none() || entry.source.is_some() {
                        homeless_bytes[number] += entry.footprint;
                    }
                    let is_transient = life.starts_afresh && life.last.discards;
                    let tensor = if is_transient { Tensor::transient } else { Tensor::persistent };
                    trace.add_named_tensor(&entry.name, tensor(entry.footprint).homed_in(number));
                }
                Ok::<_, Error>(())
            })?;
        }
        let (tensors, written): (Vec<_>, _) =
            lives.iter().map(|(id, life)| (*id, life.written)).unzip();
        let number = |used: &Use| tensors.partition_point(|&id| id < used.tensor);
        for (step, &seconds) in order.steps().zip(&order.seconds) {
            let name = step.first().map(|used| trace.tensor_name(number(used)).into_owned());
            let accesses = step.iter().map(|used| (number(used), used.access));
            trace.add_named_step(name.unwrap_or_default(), seconds, accesses);
        }
        Ok(Self { order, tensors, written, trace, tiers, homeless_bytes })
    }

    /// Whether it has the tensor that now has this index.
    pub(crate) fn has(&self, tensor: usize) -> bool {
        self.tensors.binary_search_by_key(&tensor, |id| id.index).is_ok()
    }

    pub(crate) fn shares_with(&self, order: &Order) -> bool {
        order.uses().iter().any(|used| self.tensors.binary_search(&used.tensor).is_ok())
    }

    /// Whether it is that of `order`, and its tensors all still have the homes that it gave them.
    pub(crate) fn fits(&self, order: &Order, memory: &Memory) -> bool {
        let homes = self.tensors.iter().zip(&self.written);
        let homes = homes.map(|(id, &written)| Some(memory.home_of(id.index, written)));
        self.order.repeats(order)
            && homes.eq(self
                .trace
                .tensors()
                .iter()
                .map(|tensor| tensor.home.map(|home| self.tiers[home])))
    }

    /// The bytes of the tensors that are at home in one of its tiers.
    pub(crate) fn homed_bytes(&self, tier: usize) -> u64 {
        let homed = self.trace.tensors().iter().filter(|tensor| tensor.home == Some(tier));
        homed.map(|tensor| tensor.bytes).sum()
    }
}

/// Refuses an order with a step that no lease could take.
pub(crate) fn check_steps(order: &Order, lock: &impl MemoryLock) -> Result<(), Error> {
    for first in (0..order.len()).step_by(TENSORS_PER_TURN) {
        let mut steps = (first..first + TENSORS_PER_TURN).map_while(|index| order.step(index));
        lock.read_memory(|memory| {
            steps.try_for_each(|step| match memory.validate(step) {
                Ok(()) if memory.tier_of(step) > 0 => {
                    Err(Error::invalid("a lease in host memory cannot be a step on a device"))
                }
                outcome => outcome,
            })
        })?;
    }
    Ok(())
}
