#![doc = include_str!("../README.md")]

mod builder;
#[cfg(feature = "candle")]
pub mod candle;
mod checkpoint;
mod chunks;
mod error;
#[cfg(feature = "cuda")]
mod gpu;
mod history;
mod kernel;
mod optimizer;
mod parameter;
mod pipeline;
mod rule;
mod state;
mod step;
mod subset;
mod values;

pub use builder::Builder;
pub use error::{Error, ErrorKind};
pub use half::{bf16, f16};
pub use offramp_compute::DType;
pub use optimizer::Optimizer;
pub use parameter::Parameter;
pub use rule::{AdamW, Rule, Sgd};
pub use step::{Step, StepOptions};
pub use values::{Values, ValuesMut};
