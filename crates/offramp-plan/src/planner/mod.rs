//! The planner writes a serial program one tier at a time, from the first outward. The moves that
//! one tier needs are the next tier's uses. Dependencies then follow from the offsets, and let
//! each move start as soon as its bytes are free.
//!
//! In each tier, `residents` picks the tensors that never move, `gaps` decides when the others
//! leave, and `sweep` gives them offsets, with `placement` choosing in an `arena`. Each is steered
//! by a `style`, and `search` keeps the style whose plan simulates fastest.

mod arena;
mod dependencies;
mod gaps;
mod placement;
mod problem;
mod program;
mod range_max;
mod residents;
mod routes;
mod search;
mod style;
mod sweep;

use std::fmt::Debug;

pub(crate) use routes::Routes;
use search::Search;

use crate::{Access, Error, Machine, Plan, Span, Trace};

/// Turns a trace into a plan. Whoever runs the plan [checks](crate::check) it first.
///
/// The scheduler asks two things more of a plan: its offsets are multiples of 4096, and it moves
/// nothing into a tier that is read-only, as the home of a checkpoint's tensors is.
pub trait Planner: Debug + Send {
    /// A plan for one pass of `trace` on `machine`.
    fn plan(&self, trace: &Trace, machine: &Machine) -> Result<Plan, Error>;
}

/// Plans a repeating pass, and returns the fastest of several plans by the simulator.
///
/// For weights, it keeps as much resident as fits beside a pool and streams the rest, spread evenly
/// over the pass. For tensors that come back within a pass, such as activations, it sends away
/// those that wait longest, and sends them furthest. The same input always gives the same plan.
#[derive(Clone, Debug)]
pub struct CyclicPlanner {
    lookahead_bytes: u64,
    max_attempts: usize,
}

impl CyclicPlanner {
    /// A planner that leaves room in each tier for at least `bytes` of moves that run ahead.
    ///
    /// The simulator knows no jitter, and this is what absorbs it. The default is 4 MiB.
    pub fn with_lookahead(bytes: u64) -> Self {
        Self { lookahead_bytes: bytes, max_attempts: 32 }
    }

    /// Tries at most this many ways to place the tensors that come back within a pass.
    ///
    /// Planning time is about in proportion. The default is 32, and it stops sooner near the
    /// [lower bound](crate::lower_bound).
    pub fn max_attempts(self, max_attempts: usize) -> Self {
        Self { max_attempts, ..self }
    }
}

impl Default for CyclicPlanner {
    fn default() -> Self {
        Self::with_lookahead(4 << 20)
    }
}

impl Planner for CyclicPlanner {
    fn plan(&self, trace: &Trace, machine: &Machine) -> Result<Plan, Error> {
        trace.validate(machine)?;
        let outcomes = Routes::choices(machine).into_iter().map(|routes| {
            routes.require_reach(trace, machine)?;
            Search::new(self, trace, machine, &routes)?.run()
        });
        let best = outcomes.reduce(|best, next| match (&best, &next) {
            (Ok(old), Ok(new)) if new.seconds() < old.seconds() => next,
            (Err(_), Ok(_)) => next,
            _ => best,
        });
        best.expect("there is always one choice of routes").map(|attempt| attempt.plan)
    }
}

/// One step or move, as one tier sees it.
struct Event {
    uses: Vec<Use>,
    /// How far through the pass it is, from zero to one.
    time: f64,
    /// When it would run if this tier never made it wait.
    span: Span,
}

#[derive(Clone, Copy)]
struct Use {
    tensor: usize,
    access: Access,
    /// Whether the tier may then forget the contents: they are dead, or a nearer tier answers for them.
    last: bool,
}
