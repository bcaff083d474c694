//! Pinned, NUMA-local, registered memory that is safe, counted exactly and nearly free to allocate.
//!
//! A [`Pool`] maps slabs on huge pages, binds them to a NUMA node, touches them, and applies each
//! of its [`Registrar`]s, so one [`Region`] can be valid for a disk and a NIC at once. It undoes
//! that in reverse, also after a failure, and never has more mapped than its capacity. This crate
//! knows nothing of stores, engines or tensors.
//!
//! ```
//! use std::sync::Arc;
//! use offramp_mr::{Lock, Pool};
//!
//! let pool = Pool::builder().capacity_bytes(4 << 20).registrar(Arc::new(Lock)).build()?;
//! let mut region = pool.allocate_zeroed(4096)?;
//! region.as_mut_slice::<f32>()?[0] = 1.0;
//! assert!(pool.allocate(8 << 20).is_err());
//!
//! drop(region);
//! pool.trim();
//! assert_eq!(pool.stats().mapped_bytes, 0);
//! # Ok::<(), offramp_mr::Error>(())
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `jemalloc` (default) | [`MRManageStrategy::Jemalloc`] |
//! | `verbs` | The `verbs` module: registration with RDMA devices, and remote access |

#[cfg(feature = "jemalloc")]
mod arena;
mod error;
mod lock;
mod mapping;
mod pool;
mod region;
mod registered;
mod registrar;
mod slab;
#[cfg(feature = "verbs")]
pub mod verbs;

pub use error::{Error, ErrorKind, Refusal};
pub use lock::Lock;
pub use mapping::page_bytes;
pub use pool::{Builder, MRManageStrategy, Pool, Stats};
pub use region::Region;
pub use registered::Registered;
pub use registrar::{Piece, Registrar, Registration};
