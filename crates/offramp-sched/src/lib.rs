#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod acquire;
mod builder;
mod error;
mod headroom;
mod lease;
mod memory;
mod order;
mod ordering;
mod pass;
mod passes;
mod planning;
mod preload;
mod recording;
mod replanning;
mod routes;
mod routing;
mod runtime;
mod shared;
mod sources;
mod state;
mod stats;
mod tensor;

pub use acquire::Acquire;
pub use builder::Builder;
pub use error::{Error, ErrorKind};
pub use headroom::SetAside;
pub use lease::{AnyThread, Bytes, Lease, OneThread, OwnedLease};
pub use pass::{OwnedPass, Pass};
pub use routes::ExpertStats;
pub use routing::Routing;
pub use runtime::Runtime;
pub use state::recorder::Recording;
pub use stats::{CPUOffloadStats, LinkStats, Prediction, Stats, TierStats};
pub use tensor::{RouterId, SourceId, TensorId, Use};
