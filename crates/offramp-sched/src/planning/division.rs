//! How each tier is divided between plans, experts and other leases.

use offramp_transfer::ALIGNMENT;

use super::outline::Outline;
use crate::memory::Memory;

/// Each tier keeps about this share out of the plan, for small leases that are not steps.
const SPARE_SHARE: u64 = 256;
const SPARE_BYTES: (u64, u64) = (2 * ALIGNMENT, 1 << 20);

/// What plans may have of one writable tier.
#[derive(Debug)]
pub(crate) struct Room {
    /// Below what cannot move, and less what has been set aside.
    bytes: u64,
    /// What they leave, if they can, to experts and to passes that read ahead.
    for_others: u64,
}

/// What one plan could use of a tier, besides its tensors' homes.
#[derive(Clone, Copy, Debug)]
struct Claim {
    least: u64,
    most: u64,
}

impl Room {
    pub(crate) fn of(memory: &Memory, tier: usize, read_ahead_bytes: u64) -> Self {
        let lends = tier <= memory.host_tier();
        let set_aside = if lends { memory.set_aside_bytes } else { 0 };
        let bytes = memory.lowest_fixed_offset(tier).saturating_sub(set_aside);
        let for_others = memory.experts.working_room(tier, bytes) + read_ahead_bytes.min(bytes / 4);
        Self { bytes, for_others: if lends || tier < memory.last { for_others } else { 0 } }
    }

    /// Each outline's share of `tier`. A plan's tensors are used in every pass, so they come before experts.
    pub(crate) fn divide(&self, tier: usize, outlines: &[Outline]) -> Vec<u64> {
        let homeless: u64 = outlines.iter().map(|outline| outline.homeless_bytes[tier]).sum();
        let claims = Vec::from_iter(outlines.iter().map(|outline| Claim::of(outline, tier)));
        let (room, least) =
            (self.bytes.saturating_sub(homeless), claims.iter().map(|claim| claim.least).sum());
        let room = room - self.for_others.min(room.saturating_sub(least));
        let spare =
            (room / SPARE_SHARE / ALIGNMENT * ALIGNMENT).clamp(SPARE_BYTES.0, SPARE_BYTES.1);
        share_out(if room >= spare + 2 * least { room - spare } else { room }, &claims)
    }
}

impl Claim {
    fn of(outline: &Outline, tier: usize) -> Self {
        let tensors = outline.trace.tensors();
        let bytes = |tensor: usize| {
            if tensors[tensor].home == Some(tier) { 0 } else { tensors[tensor].bytes }
        };
        let steps = outline.trace.steps().iter();
        let least =
            steps.map(|step| step.accesses.iter().map(|&(tensor, _)| bytes(tensor)).sum()).max();
        Self { least: least.unwrap_or(0), most: (0..tensors.len()).map(bytes).sum() }
    }
}

/// Gives each claim its least, and equal parts of the rest as far as it can use them. So a small
/// model beside a large one stays resident.
fn share_out(mut room: u64, claims: &[Claim]) -> Vec<u64> {
    let mut take = |wanted: u64, parts: usize| {
        let bytes = wanted.min(room / parts as u64 / ALIGNMENT * ALIGNMENT);
        room -= bytes;
        bytes
    };
    let mut shares = Vec::from_iter(claims.iter().map(|claim| take(claim.least, 1)));
    let mut modest_first = Vec::from_iter(0..claims.len());
    modest_first.sort_by_key(|&index| claims[index].most - shares[index]);
    for (served, index) in modest_first.into_iter().enumerate() {
        shares[index] += take(claims[index].most - shares[index], claims.len() - served);
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_fit_the_room_and_leave_none_that_is_wanted() {
        let rng = &mut fastrand::Rng::with_seed(0);
        for _ in 0..2000 {
            let claims = Vec::from_iter((0..rng.usize(1..5)).map(|_| {
                let least = rng.u64(..8) * ALIGNMENT;
                Claim { least, most: least + rng.u64(..40) * ALIGNMENT }
            }));
            let room = rng.u64(..100) * ALIGNMENT;
            let shares = share_out(room, &claims);
            let sum = |part: fn(&Claim) -> u64| claims.iter().map(part).sum::<u64>();
            assert_eq!(shares.iter().sum::<u64>(), room.min(sum(|claim| claim.most)));
            for (share, claim) in shares.iter().zip(&claims) {
                assert!(
                    *share <= claim.most
                        && (*share >= claim.least || room < sum(|claim| claim.least))
                );
            }
        }
    }
}
