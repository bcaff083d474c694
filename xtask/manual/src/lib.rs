//! The manual's examples, as doctests. They are here because a published crate cannot include a
//! file outside itself.

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
mod readme {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/catalog.md")]
mod catalog {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/experts.md")]
mod experts {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/gpu.md")]
mod gpu {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/kv-cache.md")]
mod kv_cache {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
mod library {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/memory.md")]
mod memory {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/optimizer.md")]
mod optimizer {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/planning.md")]
mod planning {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/remote.md")]
mod remote {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/scheduler.md")]
mod scheduler {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/topology.md")]
mod topology {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/transfers.md")]
mod transfers {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/valkey.md")]
mod valkey {}
