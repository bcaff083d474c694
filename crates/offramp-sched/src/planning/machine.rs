//! The runtime's tiers and links as a machine for the planner.

use offramp_plan::{Link, Machine};
use offramp_transfer::StoreKind;

use crate::memory::Memory;

/// Stands for a link's rate until something has crossed it, and for what a request costs beyond its
/// bytes, which makes the planner keep small tensors resident.
const ASSUMED_COST: (f64, f64) = (2e9, 100e-6);
const ASSUMED_DEVICE_COST: (f64, f64) = (20e9, 10e-6);

/// A machine of these `tiers`, each with no bytes yet.
pub(crate) fn machine_of(memory: &Memory, tiers: &[usize], with_latency: bool) -> Machine {
    let mut machine = Machine::default();
    tiers.iter().for_each(|&tier| _ = machine.add_tier(memory.tiers[tier].name(), 0));
    let number = |tier| tiers.iter().position(|&listed| listed == tier);
    for (from, to, traffic) in memory.links() {
        let kinds = [from, to].map(|tier| memory.tiers[tier].space.store().kind());
        let assumed =
            if kinds.contains(&StoreKind::Device) { ASSUMED_DEVICE_COST } else { ASSUMED_COST };
        let expected = memory.expected_links.iter().find(|(between, _)| *between == kinds);
        let (rate, latency) = expected.map_or(assumed, |&(_, cost)| cost);
        let rate = traffic.bytes_per_second().unwrap_or(rate);
        if let Some((from, to)) = number(from).zip(number(to)) {
            machine.add_link(Link::new(from, to, rate, if with_latency { latency } else { 0.0 }));
        }
    }
    machine
}

pub(crate) fn with_sizes(mut machine: Machine, tier_bytes: &[u64]) -> Machine {
    tier_bytes.iter().enumerate().for_each(|(tier, &bytes)| machine.set_tier_bytes(tier, bytes));
    machine
}
