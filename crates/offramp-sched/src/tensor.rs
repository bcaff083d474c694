use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use offramp_plan::Access;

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

/// A tensor, and what a lease will do with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Use {
    pub(crate) tensor: TensorId,
    pub(crate) access: Access,
}

impl TensorId {
    /// Shared access to the contents.
    pub fn read(self) -> Use {
        Use { tensor: self, access: Access::Read }
    }

    /// Exclusive access to the contents.
    pub fn update(self) -> Use {
        Use { tensor: self, access: Access::Update }
    }

    /// Exclusive access to bytes that hold anything, all of which the caller must write.
    pub fn overwrite(self) -> Use {
        Use { tensor: self, access: Access::Overwrite }
    }
}

impl Use {
    pub(crate) fn conflicts_with(&self, other: &Self) -> bool {
        self.tensor == other.tensor && (self.access.writes() || other.access.writes())
    }
}

/// Unique in the process, so that an id from another runtime or a removed tensor matches nothing.
pub(crate) fn next_serial() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Relaxed) + 1
}
