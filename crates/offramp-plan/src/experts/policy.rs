use std::fmt::Debug;

/// One expert of one layer of a mixture of experts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Expert {
    /// The number that [`ExpertCache::add_layer`](crate::ExpertCache::add_layer) gave its layer.
    pub layer: usize,
    /// Its number in that layer.
    pub index: usize,
}

/// Says which experts are worth keeping.
///
/// Layers are small, dense numbers. A policy runs under its owner's lock, and must not panic.
pub trait ExpertPolicy: Debug + Send {
    /// A new layer of this many experts has this number, so any history under it is void. A layer
    /// that is removed is reset to no experts.
    fn reset(&mut self, layer: usize, experts: usize);

    /// The layer's router chose these experts, in ascending order. A batch may name an expert once
    /// for each token that chose it. This runs at every routing step, so it should not allocate.
    fn route(&mut self, layer: usize, chosen: &[usize]);

    /// How much the expert is worth keeping. The least is evicted first. A negative worth, or one
    /// that is not a number, counts as 0.
    ///
    /// Worth may change at every routing step, but the cache looks again at the order of one
    /// layer's experts only when that layer is routed.
    fn worth(&self, expert: Expert) -> f32;
}
