#![doc = include_str!("../README.md")]

mod division;
mod error;
mod files;
mod library;
mod meter;
mod operand;
mod outlook;
mod residence;
mod run;
mod survey;
mod totals;
mod weights;

pub use error::{Error, ErrorKind};
pub use library::Ggml;
pub use meter::{Meter, Reading};
pub use outlook::Forecast;
pub use residence::{Demand, Purpose, Supplier};
pub use run::{Observer, upload};
pub use totals::Totals;
pub use weights::Weights;
