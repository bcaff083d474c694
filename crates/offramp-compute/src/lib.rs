#![doc = include_str!("../README.md")]

mod dtype;
mod element;
mod helpers;
mod instructions;

pub use dtype::DType;
pub use element::Element;
pub use helpers::Helpers;
pub use instructions::{Avx2, Avx512, InstructionSet, Neon};
