use std::borrow::Borrow;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use offramp_plan::Access;
use smallvec::SmallVec;

/// Names one run of bytes in a [`Runtime`](crate::Runtime). Tied weights share one id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TensorId {
    pub(crate) index: usize,
    pub(crate) serial: u64,
}

/// Names a read-only store that was [attached](crate::Runtime::attach) to a runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceId {
    pub(crate) tier: usize,
    pub(crate) serial: u64,
}

/// Names one layer's experts, which were [declared](crate::Runtime::add_router) to a runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RouterId {
    pub(crate) layer: usize,
    pub(crate) serial: u64,
}

/// A tensor, and what a lease will do with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Use {
    pub(crate) tensor: TensorId,
    pub(crate) access: Access,
    pub(crate) discards: bool,
    pub(crate) in_host: bool,
    pub(crate) keeps_own_bytes: bool,
}

impl TensorId {
    /// The number that a [`Policy`](offramp_plan::Policy) knows it by. A removed tensor's is used again.
    pub fn index(self) -> usize {
        self.index
    }

    /// Shared access to the contents.
    pub fn read(self) -> Use {
        self.with(Access::Read)
    }

    /// Exclusive access to the contents.
    pub fn update(self) -> Use {
        self.with(Access::Update)
    }

    /// Exclusive access to new contents, which start as zeros.
    pub fn overwrite(self) -> Use {
        self.with(Access::Overwrite)
    }

    fn with(self, access: Access) -> Use {
        Use { tensor: self, access, discards: false, in_host: false, keeps_own_bytes: false }
    }
}

impl Use {
    /// Ends the tensor's contents with this lease, so that they are not written back.
    ///
    /// A tensor that a pass first overwrites and last discards, such as an activation, takes no
    /// room between passes.
    #[must_use]
    pub fn then_discard(self) -> Self {
        Self { discards: true, ..self }
    }

    /// Lends the tensor as bytes in host memory, also where the compute tier is a device's. A lease
    /// has only such uses or none, and on a device it is then never a step.
    #[must_use]
    pub fn in_host(self) -> Self {
        Self { in_host: true, ..self }
    }

    /// For an overwrite that fills everything: it starts with this tensor's own earlier bytes where
    /// its room still has them, which saves the zeroing. It never starts with another tensor's.
    #[must_use]
    pub fn over_own_bytes(self) -> Self {
        Self { keeps_own_bytes: !self.access.reads(), ..self }
    }

    pub(crate) fn conflicts_with(&self, other: &Self) -> bool {
        self.tensor == other.tensor && (self.access.writes() || other.access.writes())
    }
}

/// A request's uses, on the stack unless they are many.
#[inline]
pub(crate) fn gather(uses: impl IntoIterator<Item = impl Borrow<Use>>) -> SmallVec<[Use; 8]> {
    uses.into_iter().map(|used| *used.borrow()).collect()
}

/// Unique in the process, so that an id from another runtime or a removed tensor matches nothing.
pub(crate) fn next_serial() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Relaxed) + 1
}
