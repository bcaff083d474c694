//! The manual's examples, as doctests. They are here because a published crate cannot include a
//! file outside itself.

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
mod readme {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/experts.md")]
mod experts {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/forecasts.md")]
mod forecasts {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/gpu.md")]
mod gpu {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/kv-cache.md")]
mod kv_cache {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/library.md")]
mod library {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/machine.md")]
mod machine {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/optimizer.md")]
mod optimizer {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/planning.md")]
mod planning {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/remote.md")]
mod remote {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/scheduler.md")]
mod scheduler {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/valkey.md")]
mod valkey {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/reference/memory.md")]
mod memory {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/reference/transfers.md")]
mod transfers {}
