//! Which experts of a mixture to keep, when a router names them only a moment ahead.

mod cache;
mod likelihood;
mod policy;
mod sequels;
mod synthetic;
mod trace;

pub use cache::ExpertCache;
pub use policy::{Expert, ExpertPolicy};
pub use trace::ExpertTrace;
