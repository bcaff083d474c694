//! Plans what moves between memory tiers during a repeating pass, and proves the plan safe.
//!
//! A [`Planner`] turns a [`Trace`] and a [`Machine`] into a [`Plan`]. A plan holds offsets and
//! dependencies and no times, so what [`check`] proves holds however slow a link turns out to be.
//! [`simulate`] says how fast it would run, [`lower_bound`] how fast any plan could, and
//! [`timeline`] what happens when. The crate is pure: no I/O, clock or threads.
//!
//! ```
//! use offramp_plan::{Access, CyclicPlanner, Link, Machine, Planner, Tensor, Trace, check, simulate};
//!
//! let mut machine = Machine::default();
//! let (ram, disk) = (machine.add_tier("ram", 250_000_000), machine.add_tier("disk", 1 << 40));
//! machine.add_link(Link::new(disk, ram, 2e9, 0.0));
//!
//! let mut trace = Trace::default();
//! for _ in 0..500 {
//!     let weight = trace.add_tensor(Tensor::persistent(2_000_000));
//!     trace.add_step(0.001, [(weight, Access::Read)]);
//! }
//!
//! let plan = CyclicPlanner::default().plan(&trace, &machine)?;
//! check(&plan, &trace, &machine)?;
//! // A quarter of the memory, and the transfers hide behind the 0.5 s of compute.
//! assert!(simulate(&plan, &trace, &machine)?.pass_seconds < 0.501);
//! # Ok::<(), offramp_plan::Error>(())
//! ```
#![forbid(unsafe_code)]

mod bound;
mod checker;
mod error;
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
pub use checker::check;
pub use error::{Error, ErrorKind};
pub use machine::{Link, Machine, Tier};
pub use plan::{Action, Dependency, Op, Place, Plan};
pub use planner::{CyclicPlanner, Planner};
pub use policy::{Lru, Policy, ReuseInterval};
pub use simulator::{Simulation, simulate};
pub use timeline::{Move, Span, Stay, Timeline, timeline};
pub use trace::{Access, Step, Tensor, Trace};
