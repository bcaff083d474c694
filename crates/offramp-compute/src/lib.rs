#![doc = include_str!("../README.md")]

mod dtype;
mod element;
mod helpers;
mod instructions;
pub mod kernel;

pub use dtype::DType;
pub use element::Element;
pub use helpers::Helpers;
pub use instructions::InstructionSet;
