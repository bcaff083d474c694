//! The optimizer on plain slices.

mod bad_input;
mod checkpoints;
mod model;
mod reference;
mod state;
mod steps;
mod subsets;
