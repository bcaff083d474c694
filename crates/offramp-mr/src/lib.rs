#![doc = include_str!("../README.md")]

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
pub use mapping::{page_bytes, share_malloc_arenas};
pub use pool::{Builder, MRManageStrategy, Pool, Stats};
pub use region::Region;
pub use registered::Registered;
pub use registrar::{Piece, Registrar, Registration};
