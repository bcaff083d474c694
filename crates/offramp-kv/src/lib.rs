#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod backing;
mod batch;
mod builder;
mod cache;
mod digest;
mod error;
mod folder;
mod index;
mod namespace;
mod policy;
mod pool;
mod replay;
mod request;
mod sequence;
mod slots;
mod warnings;
mod workers;

pub use batch::Batch;
pub use builder::Builder;
pub use cache::{KvCache, Stats};
pub use digest::FileDigest;
pub use error::{CallbackError, Error, ErrorKind};
pub use namespace::Namespace;
pub use offramp_plan::{Lru, Policy};
pub use offramp_transfer::{Key, KeyedStore};
pub use policy::HitDensity;
pub use replay::Trace;
pub use sequence::Sequence;
