use super::likelihood::Likelihood;
use super::{Expert, ExpertPolicy};

/// Which experts each tier has, and which should go next. It moves no bytes and has no capacity:
/// its owner asks for a [`victim`](Self::victim) when a tier is full. All tiers share one policy.
///
/// A method panics if it is given a tier, a layer or an expert that does not exist, except that
/// such an expert is worth nothing and can be removed.
#[derive(Debug)]
pub struct ExpertCache {
    policy: Box<dyn ExpertPolicy>,
    /// The number of experts in each layer, or `None` if the layer's number is free.
    sizes: Vec<Option<usize>>,
    /// What each tier has of each layer.
    tiers: Vec<Vec<Held>>,
    /// The latest choice, sorted. Kept for its allocation.
    chosen: Vec<usize>,
}

/// The experts of one layer that one tier has.
#[derive(Debug, Default)]
struct Held {
    /// In ascending order, so that ties do not depend on the order of insertion.
    experts: Vec<usize>,
    /// The one worth least, unless the layer was routed or changed since it was found.
    least: Option<usize>,
}

impl ExpertCache {
    /// An empty cache with the default policy.
    pub fn new(tiers: usize) -> Self {
        Self::with_policy(tiers, Box::<Likelihood>::default())
    }

    /// An empty cache with another policy.
    pub fn with_policy(tiers: usize, policy: Box<dyn ExpertPolicy>) -> Self {
        let tiers = (0..tiers).map(|_| Vec::new()).collect();
        Self { policy, sizes: Vec::new(), tiers, chosen: Vec::new() }
    }

    /// Adds a layer of this many experts, and returns the lowest number that no layer has.
    pub fn add_layer(&mut self, experts: usize) -> usize {
        let layer = self.sizes.iter().position(Option::is_none).unwrap_or_else(|| {
            self.sizes.push(None);
            self.tiers.iter_mut().for_each(|tier| tier.push(Held::default()));
            self.sizes.len() - 1
        });
        self.sizes[layer] = Some(experts);
        self.tiers.iter_mut().for_each(|tier| tier[layer].experts.reserve_exact(experts));
        self.policy.reset(layer, experts);
        layer
    }

    /// Forgets the layer, and removes its experts from every tier.
    pub fn remove_layer(&mut self, layer: usize) {
        self.sizes[layer] = None;
        self.tiers.iter_mut().for_each(|tier| tier[layer] = Held::default());
        self.policy.reset(layer, 0);
    }

    /// One routing step, which chose these experts, in any order. A batch names an expert once for
    /// each token that chose it, or just once.
    pub fn route(&mut self, layer: usize, chosen: &[usize]) {
        self.chosen.clear();
        self.chosen.extend_from_slice(chosen);
        self.chosen.sort_unstable();
        let Some(&index) = self.chosen.last() else { return };
        assert!(self.exists(Expert { layer, index }), "layer {layer} has no expert {index}");
        self.policy.route(layer, &self.chosen);
        self.tiers.iter_mut().for_each(|tier| tier[layer].least = None);
    }

    /// The tier has the expert, whether or not it had it before.
    pub fn insert(&mut self, tier: usize, expert: Expert) {
        assert!(self.exists(expert), "layer {} has no expert {}", expert.layer, expert.index);
        let held = &mut self.tiers[tier][expert.layer];
        if let Err(place) = held.experts.binary_search(&expert.index) {
            held.experts.insert(place, expert.index);
            held.least = None;
        }
    }

    /// The tier does not have the expert, whether or not it had it before.
    pub fn remove(&mut self, tier: usize, expert: Expert) {
        let Some(held) = self.tiers[tier].get_mut(expert.layer) else { return };
        if let Ok(place) = held.experts.binary_search(&expert.index) {
            held.experts.remove(place);
            held.least.take_if(|least| *least == expert.index);
        }
    }

    /// Of the tier's experts that `may_go`, the one least worth keeping. It stays in the tier until
    /// it is [removed](Self::remove), and asking again with nothing changed gives the same one.
    pub fn victim(
        &mut self,
        tier: usize,
        mut may_go: impl FnMut(Expert) -> bool,
    ) -> Option<Expert> {
        let policy = &*self.policy;
        let mut best: Option<(f32, Expert)> = None;
        for (layer, held) in self.tiers[tier].iter_mut().enumerate() {
            let rate = |index| (worth(policy, Expert { layer, index }), Expert { layer, index });
            let rated = held.experts.iter().map(|&index| rate(index));
            if held.least.is_none() {
                let least = rated.clone().reduce(|a, b| if b.0 < a.0 { b } else { a });
                held.least = least.map(|(_, expert)| expert.index);
            }
            let Some(least) = held.least.map(rate) else { continue };
            if best.is_some_and(|best| best.0 <= least.0) {
                continue;
            }
            if may_go(least.1) {
                best = Some(least);
                continue;
            }
            for other in rated {
                if best.is_none_or(|best| other.0 < best.0) && may_go(other.1) {
                    best = Some(other);
                }
            }
        }
        best.map(|(_, expert)| expert)
    }

    /// How much the policy thinks the expert worth keeping: finite, and not negative.
    pub fn worth(&self, expert: Expert) -> f32 {
        if self.exists(expert) { worth(&*self.policy, expert) } else { 0.0 }
    }

    fn exists(&self, Expert { layer, index }: Expert) -> bool {
        self.sizes.get(layer).is_some_and(|size| size.is_some_and(|size| index < size))
    }
}

fn worth(policy: &dyn ExpertPolicy, expert: Expert) -> f32 {
    let worth = policy.worth(expert);
    if worth > 0.0 { worth.min(f32::MAX) } else { 0.0 }
}
