use std::str::FromStr;

use crate::{Error, ErrorKind};

/// Where a runtime computes. It parses from `auto`, `cpu`, `cuda` or `cuda:1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// `cuda:0` if this build has candle's CUDA kernels and it works, and otherwise the CPU.
    Auto,
    /// The CPU, in host memory.
    Cpu,
    /// The GPU with this index in CUDA's order, with host memory behind it.
    Cuda(usize),
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let device = match text.trim().to_lowercase().as_str() {
            "auto" => Some(Self::Auto),
            "cpu" => Some(Self::Cpu),
            "cuda" => Some(Self::Cuda(0)),
            other => {
                other.strip_prefix("cuda:").and_then(|index| index.parse().ok()).map(Self::Cuda)
            }
        };
        device.ok_or_else(|| {
            Error::new(ErrorKind::InvalidRequest, "expected auto, cpu, cuda or cuda:N")
        })
    }
}
