//! The routers, their experts, and which tiers have them.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use offramp_plan::{Access, Expert, ExpertCache};

use super::Memory;
use crate::tensor::next_serial;
use crate::{Error, RouterId, Use};

/// A tensor that is no expert's has fallen out of use after between one and two times this many
/// routings by one router.
const ROUTINGS_UNTIL_IDLE: u64 = 16;
/// Where other tensors would fill a tier, experts keep room for about this many. That is two
/// tokens' choices in the usual models.
const WORKING_EXPERTS: usize = 16;

#[derive(Debug)]
pub(crate) struct Experts {
    /// In a cell, so that it can choose a victim while it asks about the tensors.
    pub(super) cache: RefCell<ExpertCache>,
    /// By their layer in `cache`.
    routers: Vec<Option<Router>>,
    /// What experts occupy in each writable tier.
    pub(crate) bytes: Vec<u64>,
    /// Those in each tier that are only passing through, in the order of their coming.
    pub(super) passing: Vec<BTreeSet<(u64, Expert)>>,
    pub(super) routings: u64,
    /// What was last used before this many routings has fallen out of use.
    pub(super) idle_before: u64,
    /// The bytes of the largest expert, and of those worked on together, among the routers that the
    /// compute tier lends and among all.
    sizes: [(u64, u64); 2],
}

#[derive(Debug)]
pub(crate) struct Router {
    serial: u64,
    pub(crate) groups: Vec<Group>,
    /// The tier that lends its experts.
    pub(crate) tier: usize,
    pub(crate) largest_bytes: u64,
    /// The experts that it is expected to choose next.
    pub(crate) guessed: Vec<usize>,
    routings: u64,
    /// The count of all routings at its two latest multiples of `ROUTINGS_UNTIL_IDLE`.
    marks: [u64; 2],
}

/// One expert's tensors.
#[derive(Debug)]
pub(crate) struct Group {
    pub(crate) uses: Arc<[Use]>,
    /// How many open routings expect it.
    pub(crate) claims: u32,
    /// The count of routings when it was guessed, until its router chooses.
    guessed_at: Option<u64>,
    /// Whether it was loaded on a guess, and its router has not chosen since.
    pub(crate) is_a_guess: bool,
    /// Set while it has not earned a place: a prompt or a guess brought it in.
    passing_since: Option<u64>,
    /// The tiers that had it before that, where it keeps its place.
    earned: Vec<usize>,
}

impl Experts {
    pub(super) fn new(cache: ExpertCache, tiers: usize) -> Self {
        Self {
            cache: cache.into(),
            routers: Vec::new(),
            bytes: vec![0; tiers],
            passing: vec![BTreeSet::new(); tiers],
            routings: 0,
            idle_before: 0,
            sizes: [(0, 0); 2],
        }
    }

    /// The layer of a router that still exists, if all of `chosen` are its experts.
    pub(crate) fn layer_of(&self, id: RouterId, chosen: &[usize]) -> Result<usize, Error> {
        let router = self.routers.get(id.layer).and_then(Option::as_ref);
        let router =
            router.filter(|router| router.serial == id.serial).ok_or_else(removed_router)?;
        match chosen.iter().find(|&&index| index >= router.groups.len()) {
            None => Ok(id.layer),
            Some(index) => Err(Error::invalid(format!(
                "expert {index} was chosen, but the router has {}",
                router.groups.len()
            ))),
        }
    }

    pub(crate) fn router(&self, layer: usize) -> &Router {
        self.routers[layer].as_ref().expect("nothing refers to a removed router")
    }

    pub(crate) fn router_mut(&mut self, layer: usize) -> &mut Router {
        self.routers[layer].as_mut().expect("nothing refers to a removed router")
    }

    pub(crate) fn group(&self, expert: Expert) -> &Group {
        &self.router(expert.layer).groups[expert.index]
    }

    pub(crate) fn group_mut(&mut self, expert: Expert) -> &mut Group {
        &mut self.router_mut(expert.layer).groups[expert.index]
    }

    /// Tells the policy of one routing step.
    pub(crate) fn note_routing(&mut self, layer: usize, chosen: &[usize]) {
        self.cache.get_mut().route(layer, chosen);
        self.routings += 1;
        let (now, router) = (self.routings, self.router_mut(layer));
        if router.routings.is_multiple_of(ROUTINGS_UNTIL_IDLE) {
            router.marks = [router.marks[1], now];
        }
        router.routings += 1;
        self.idle_before = router.marks[0];
    }

    /// What experts need of `room` in `tier`, to load some while others are computed on.
    pub(crate) fn working_room(&self, tier: usize, room: u64) -> u64 {
        let (largest, working) = self.sizes[tier.min(1)];
        working.min((room / 4).max(2 * largest))
    }

    /// Whether a guess that is still recent names the expert.
    pub(super) fn is_guessed(&self, expert: Expert) -> bool {
        self.group(expert).guessed_at.is_some_and(|then| then >= self.idle_before)
    }

    pub(crate) fn set_guessed(&mut self, expert: Expert, is_guessed: bool) {
        let now = self.routings;
        let group = self.group_mut(expert);
        group.guessed_at = is_guessed.then_some(now);
        group.is_a_guess &= is_guessed;
    }

    fn measure(&mut self) {
        self.sizes = [0, 1].map(|tier| {
            let routers = self.routers.iter().flatten().filter(|router| router.tier <= tier);
            routers.fold((0, 0), |(largest, working), Router { largest_bytes, groups, .. }| {
                let together = groups.len().min(WORKING_EXPERTS) as u64;
                (largest.max(*largest_bytes), working.max(together * largest_bytes))
            })
        });
    }
}

impl Group {
    fn new(uses: Arc<[Use]>) -> Self {
        Self {
            uses,
            claims: 0,
            guessed_at: None,
            is_a_guess: false,
            passing_since: None,
            earned: Vec::new(),
        }
    }

    /// Since when it has been passing through `tier`, if it is.
    fn passing_in(&self, tier: usize) -> Option<u64> {
        self.passing_since.filter(|_| !self.earned.contains(&tier))
    }
}

pub(crate) fn removed_router() -> Error {
    Error::invalid("the router has gone with one of its tensors, or belongs to another runtime")
}

impl Memory {
    pub(crate) fn add_router(&mut self, experts: Vec<Arc<[Use]>>) -> Result<RouterId, Error> {
        let (tier, largest_bytes) = self.check_experts(&experts)?;
        let (layer, serial) =
            (self.experts.cache.get_mut().add_layer(experts.len()), next_serial());
        let groups = experts.iter().cloned().map(Group::new).collect();
        let routers = &mut self.experts.routers;
        routers.resize_with(routers.len().max(layer + 1), || None);
        let (guessed, routings, marks) = (Vec::new(), 0, [0; 2]);
        routers[layer] =
            Some(Router { serial, groups, tier, largest_bytes, guessed, routings, marks });
        self.experts.measure();
        for (index, uses) in experts.iter().enumerate() {
            for tensor in uses.iter().map(|used| used.tensor.index) {
                self.entries[tensor].expert = Some(Expert { layer, index });
                for tier in 0..=self.last {
                    if self.entries[tensor].replica(tier).is_some() {
                        self.note_expert_came(tensor, tier);
                    }
                }
            }
        }
        Ok(RouterId { layer, serial })
    }

    /// The tier that would lend these experts, and the bytes of the largest.
    fn check_experts(&self, experts: &[Arc<[Use]>]) -> Result<(usize, u64), Error> {
        if experts.is_empty() || experts.iter().any(|uses| uses.is_empty()) {
            return Err(Error::invalid("a router needs experts, and each of them needs a tensor"));
        }
        let (tier, mut seen, mut largest) = (self.tier_of(&experts[0]), BTreeSet::new(), 0);
        for uses in experts {
            let mut bytes = 0;
            for used in uses.iter() {
                let entry = self.lookup(used.tensor)?;
                let fault = match () {
                    () if used.access != Access::Read || used.discards => "is not only read",
                    () if entry.expert.is_some() || !seen.insert(used.tensor) => {
                        "is an expert's already"
                    }
                    () if self.tier_of(&[*used]) != tier => "is not lent where the others are",
                    () => {
                        bytes += entry.footprint;
                        continue;
                    }
                };
                return Err(Error::invalid(format!("tensor {:?} {fault}", entry.name)));
            }
            largest = bytes.max(largest);
        }
        if tier <= self.last && largest > self.tiers[tier].capacity() {
            return Err(self.tiers[tier].too_small(largest, "one expert"));
        }
        self.validate(&experts[0]).map(|()| (tier, largest))
    }

    /// Makes a router's tensors ordinary ones again.
    pub(crate) fn remove_router(&mut self, layer: usize) {
        let groups =
            self.experts.routers[layer].take().into_iter().flat_map(|router| router.groups);
        for group in groups {
            for used in group.uses.iter() {
                let entry = &mut self.entries[used.tensor.index];
                entry.expert = None;
                for replica in entry.replicas.iter().filter(|replica| replica.tier <= self.last) {
                    self.experts.bytes[replica.tier] -= entry.footprint;
                }
            }
        }
        let experts = &mut self.experts;
        experts
            .passing
            .iter_mut()
            .for_each(|tier| tier.retain(|(_, expert)| expert.layer != layer));
        experts.cache.get_mut().remove_layer(layer);
        experts.measure();
    }

    /// Makes the expert the first to be evicted from the tiers that do not have it yet, or leaves
    /// that to the policy again.
    pub(crate) fn set_passing(&mut self, expert: Expert, is_passing: bool) {
        match (self.experts.group(expert).passing_since, is_passing) {
            (None, true) => {
                let earned =
                    (0..=self.last).filter(|&tier| self.has_part_of(expert, tier)).collect();
                let group = self.experts.group_mut(expert);
                (group.passing_since, group.earned) = (Some(next_serial()), earned);
            }
            (Some(since), false) => {
                self.experts.group_mut(expert).passing_since = None;
                self.experts.passing.iter_mut().for_each(|tier| _ = tier.remove(&(since, expert)));
            }
            _ => {}
        }
    }

    /// Whether the expert is about to be lent, and needs what it has in `tier` for that.
    pub(super) fn is_expected_in(&self, expert: Expert, tier: usize) -> bool {
        let (group, lender) = (self.experts.group(expert), self.experts.router(expert.layer).tier);
        let is_on_its_way = |used: &Use| {
            let entry = &self.entries[used.tensor.index];
            entry.replica(tier).is_some() && !entry.is_valid_in(lender)
        };
        group.claims > 0
            && (tier == lender || tier > lender && group.uses.iter().any(is_on_its_way))
    }

    pub(super) fn worth(&self, expert: Expert, tier: usize) -> f32 {
        match self.experts.group(expert).passing_in(tier) {
            Some(_) => 0.0,
            None => self.experts.cache.borrow().worth(expert).abs(),
        }
    }

    pub(super) fn note_expert_came(&mut self, index: usize, tier: usize) {
        let Some(expert) = self.entries[index].expert else { return };
        self.note_stay(index, tier);
        self.experts.bytes[tier] += self.entries[index].footprint;
        self.experts.cache.get_mut().insert(tier, expert);
        if let Some(since) = self.experts.group(expert).passing_in(tier) {
            self.experts.passing[tier].insert((since, expert));
        }
    }

    pub(super) fn note_expert_left(&mut self, index: usize, tier: usize) {
        let Some(expert) = self.entries[index].expert.filter(|_| tier <= self.last) else { return };
        self.experts.bytes[tier] -= self.entries[index].footprint;
        if !self.has_part_of(expert, tier) {
            self.experts.cache.get_mut().remove(tier, expert);
            self.experts.group_mut(expert).earned.retain(|&earned| earned != tier);
            if let Some(since) = self.experts.group(expert).passing_since {
                self.experts.passing[tier].remove(&(since, expert));
            }
        }
    }

    fn has_part_of(&self, expert: Expert, tier: usize) -> bool {
        let mut uses = self.experts.group(expert).uses.iter();
        uses.any(|used| self.entries[used.tensor.index].replica(tier).is_some())
    }
}
