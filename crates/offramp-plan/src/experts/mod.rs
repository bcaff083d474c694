//! Which experts of a mixture to keep, when a router names them only a moment ahead.

mod cache;
mod policy;

pub use cache::ExpertCache;
pub use policy::{Expert, ExpertPolicy};
