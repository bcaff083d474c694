//! From an order of leases to a schedule.

mod division;
mod machine;
mod outline;
mod schedule;

pub(crate) use division::Room;
pub(crate) use machine::{machine_of, with_sizes};
pub(crate) use outline::{Outline, check_steps};
pub(crate) use schedule::{Goal, Schedule};
