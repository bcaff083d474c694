#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

pub mod calibration;
pub mod doctor;
mod error;
mod forecast;
pub mod report;

pub use error::{Error, ErrorKind};
pub use forecast::{
    Description, ExpertUse, Forecast, Improvement, LinkUse, Priced, Question, Setup, Shape, TierUse,
};
