#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod builder;
mod error;
mod follower;
mod headroom;
mod lease;
mod memory;
mod order;
mod passes;
mod recording;
mod runtime;
mod schedule;
mod shared;
mod state;
mod stats;
mod tensor;

pub use builder::Builder;
pub use error::{Error, ErrorKind};
pub use lease::{Acquire, Bytes, Lease};
pub use recording::Recording;
pub use runtime::{Pass, Runtime, SetAside};
pub use stats::{CPUOffloadStats, LinkStats, Prediction, Stats, TierStats};
pub use tensor::{SourceId, TensorId, Use};
