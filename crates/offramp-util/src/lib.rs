#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod errors;
mod figures;
mod files;
mod text;

pub use figures::{duration, median, rate, three_digits};
pub use files::{path_of, read_text};
pub use text::printable;
