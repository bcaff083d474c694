use std::str::FromStr;

use bytesize::ByteSize;

use crate::{Error, ErrorKind};

/// How much memory the compute tier may take. It parses from `6GiB`, `500 MB`, `8192` or `25%`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Budget {
    /// A size, padding included.
    Bytes(u64),
    /// A share of a model's weights as stored. From 100 up it means fully resident, padding added.
    Percent(f64),
}

impl Budget {
    /// Its size for a model whose weights take `weight_bytes`.
    pub fn bytes_of(self, weight_bytes: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(share) => (weight_bytes as f64 * share / 100.0) as u64,
        }
    }
}

/// The largest block to split weights of `stored_bytes` into, for a CPU: large enough for a disk to
/// run at its best, and small enough that several are in flight.
pub fn block_bytes(stored_bytes: u64, budget_bytes: u64) -> u64 {
    // The same for every budget that could be fully resident, even with a tied copy left out.
    let scale = budget_bytes.min(stored_bytes / 2);
    (scale / 8).min((scale / 512).clamp(2 << 20, 16 << 20))
}

impl FromStr for Budget {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let budget = match text.trim().strip_suffix('%') {
            Some(share) => share
                .trim()
                .parse()
                .ok()
                .filter(|share| (0.0..f64::INFINITY).contains(share))
                .map(Self::Percent),
            None => text.trim().parse().ok().map(|ByteSize(bytes)| Self::Bytes(bytes)),
        };
        budget.ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidRequest,
                format!("{text:?} is not a budget such as 6GiB, 500MB or 25%"),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Budget::{self, Bytes, Percent};

    #[test]
    fn reads_sizes_and_shares_as_people_type_them() {
        for (text, budget) in [
            ("6GiB", Bytes(6 << 30)),
            (" 1.5 mb\r", Bytes(1_500_000)),
            ("8192", Bytes(8192)),
            ("12.5 %", Percent(12.5)),
        ] {
            assert_eq!(text.parse::<Budget>().unwrap(), budget);
        }
        for text in ["", "%", "-5%", "nan%", "inf%", "lots", "-1", "1,5GB"] {
            assert!(text.parse::<Budget>().is_err(), "{text:?}");
        }
    }
}
