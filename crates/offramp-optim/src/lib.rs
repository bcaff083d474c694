//! Optimizers whose state need not fit in memory.
//!
//! An [`Optimizer`] keeps the state of [`AdamW`] or [`Sgd`] as chunks in a scheduler's
//! [`Runtime`](offramp_sched::Runtime), and streams them through its budget on every step. The
//! parameters and gradients stay the caller's. No bit of a result depends on the budget, the tiers,
//! the chunk size, the threads or the processor, and no step ever starts from half-updated state.
//!
//! ```
//! use offramp_optim::{AdamW, DType, Optimizer, Parameter};
//! use offramp_sched::Runtime;
//! use offramp_transfer::{DiskEngine, DiskStore, HostStore, IoMode};
//!
//! let spill = DiskStore::spill(std::env::temp_dir(), 1 << 30, IoMode::default())?;
//! let engine = DiskEngine::new(&spill)?;
//! let runtime = Runtime::builder(HostStore::new(1 << 20)?).tier(spill, engine).build();
//!
//! // The moments take four times the budget.
//! let mut weights = vec![1.0f32; 1 << 19];
//! let parameters = [Parameter::new("weights", [weights.len()], DType::F32)];
//! let rule = AdamW { learning_rate: 0.1, ..AdamW::default() };
//! let mut optimizer = Optimizer::builder(&runtime).build([(rule, parameters)])?;
//! for _ in 0..5 {
//!     let gradient = weights.clone();
//!     optimizer.step([&mut weights], [&gradient])?;
//! }
//! assert!(weights[0] < 0.6 && optimizer.stats().transfers_to_cpu > 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `candle` | An implementation of `candle_nn::Optimizer` |
//! | `cuda` | Parameters and gradients on a GPU |
//! | `candle-cuda` | Both, for candle's variables on a GPU. It needs `nvcc` |

mod builder;
#[cfg(feature = "candle")]
pub mod candle;
mod checkpoint;
mod chunks;
mod error;
#[cfg(feature = "cuda")]
mod gpu;
mod kernel;
mod optimizer;
mod parameter;
mod pipeline;
mod rule;
mod step;
mod values;
mod workers;

pub use builder::Builder;
pub use error::{Error, ErrorKind};
pub use half::{bf16, f16};
pub use optimizer::Optimizer;
pub use parameter::Parameter;
pub use rule::{AdamW, Rule, Sgd};
pub use step::{Step, StepOptions};
pub use values::{DType, Values, ValuesMut};
