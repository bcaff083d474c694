use std::ops::AddAssign;

/// Sums over some graphs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Totals {
    /// How many graphs there were.
    pub graphs: u64,
    /// The tokens that they computed.
    pub tokens: u64,
    /// The time that they took.
    pub seconds: f64,
    /// How much of it they waited for weights.
    pub stall_seconds: f64,
    /// What was loaded into memory.
    pub read_bytes: u64,
    /// The experts that were in memory when they were chosen.
    pub expert_hits: u64,
    /// Those that were not.
    pub expert_misses: u64,
}

impl AddAssign for Totals {
    fn add_assign(&mut self, more: Self) {
        self.graphs += more.graphs;
        self.tokens += more.tokens;
        self.seconds += more.seconds;
        self.stall_seconds += more.stall_seconds;
        self.read_bytes += more.read_bytes;
        self.expert_hits += more.expert_hits;
        self.expert_misses += more.expert_misses;
    }
}
