//! Why a plan was given up.

use std::fmt;

use crate::Error;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Reason {
    #[error("lease {0} of the pass is not the plan's next step")]
    OtherStep(usize),
    #[error("the pass ended after {0} of its {1} steps")]
    EndedEarly(usize, usize),
    #[error("the pass is too long to be learned")]
    TooLong,
    #[error("{0}")]
    Failed(Error),
    #[error("its tensors are being used in another order")]
    Replaced,
    #[error("it has not run during the last {0} passes, and others can use its room")]
    Idle(u64),
    #[error("the budget was divided again during its pass, which has not ended")]
    Outdated,
    #[error("no plan fits the room that is left: {0}")]
    NoPlan(Error),
}

#[derive(Clone, Debug)]
pub(crate) struct Departure {
    /// The name of the first tensor that its passes lease.
    pub(super) schedule: String,
    pub(super) reason: Reason,
}

impl Departure {
    pub(crate) fn report(&self) {
        tracing::info!(target: "offramp_sched", schedule = self.schedule, reason = %self.reason, "a plan was given up");
    }
}

impl fmt::Display for Departure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the plan that starts with {:?} was given up: {}", self.schedule, self.reason)
    }
}
