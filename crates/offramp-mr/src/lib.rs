//! Memory regions for transfers: slabs of huge pages, counted exactly.
//!
//! A [`SlabPool`] never has more bytes mapped than its capacity, and counts what the kernel
//! maps, not what was asked for. This crate knows nothing of stores, engines or tensors.
//!
//! ```
//! let pool = offramp_mr::SlabPool::new(8 << 20);
//! let mut slab = pool.map(6 << 20)?;
//! slab[0] = 1;
//! assert!(pool.map(4 << 20).is_err());
//! drop(slab);
//! assert_eq!((pool.mapped_bytes(), pool.peak_bytes()), (0, 6 << 20));
//! # Ok::<(), offramp_mr::Error>(())
//! ```

mod error;
mod mapping;
mod pool;

pub use error::{Error, ErrorKind};
pub use mapping::page_bytes;
pub use pool::{Slab, SlabPool};
