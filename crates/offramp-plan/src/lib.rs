#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod bound;
mod budget;
mod checker;
mod error;
mod experts;
mod json;
mod machine;
mod plan;
mod planner;
mod policy;
mod simulator;
mod synthetic;
mod timeline;
mod trace;

pub use bound::lower_bound;
pub use budget::{Budget, block_bytes};
pub use checker::check;
pub use error::{Error, ErrorKind};
pub use experts::{Expert, ExpertCache, ExpertPolicy, ExpertTrace};
pub use machine::{Link, Machine, Tier};
pub use plan::{Action, Dependency, Op, Place, Plan};
pub use planner::{CyclicPlanner, Planner};
pub use policy::{Lru, Policy, ReuseInterval};
pub use simulator::{Simulation, Span, simulate};
pub use timeline::{Move, Stay, Timeline, timeline};
pub use trace::{Access, Step, Tensor, Trace};
