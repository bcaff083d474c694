//! For testing a back end, and code that uses one.

mod conformance;
mod faulty;

pub use conformance::{check_read_only_store, check_store};
pub use faulty::{Faults, FaultyEngine};
