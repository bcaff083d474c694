//! From a budget as it was asked for, or not, to bytes.

use bytesize::ByteSize;
use offramp_topo::host::FreeMemory;

use crate::ErrorKind::{BudgetTooSmall, InvalidRequest, Io, NoSpace};
use crate::free_memory::Free;
use crate::{Budget, Error};

/// What a default budget leaves free for everyone else: one part in
/// so many, and at least so many bytes.
pub(crate) type Margin = (u64, u64);
pub(crate) const HOST_MARGIN: Margin = (4, FreeMemory::RESERVED_BYTES);

/// A model's sizes, as far as a budget depends on them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Needs {
    pub(crate) weight_bytes: u64,
    pub(crate) smallest_bytes: u64,
    /// More than this would be of no use.
    pub(crate) resident_bytes: u64,
}

/// What may be taken of `free` bytes when no budget is given.
pub(crate) fn default_bytes(free: u64, (parts, min_left): Margin) -> u64 {
    free - (free / parts).max(min_left.min(free / 4 * 3))
}

/// What Offramp takes of this machine's memory when no size is given: three quarters of what is
/// free, or less if that would leave under 128 MiB. `None` if `/proc` does not say.
pub fn default_memory_bytes() -> Option<u64> {
    Free::in_host().map(|free| default_bytes(free.bytes, HOST_MARGIN))
}

/// The budget in bytes, and why if it was not given.
pub(crate) fn resolve(
    budget: Option<Budget>,
    needs: Option<Needs>,
    free: Option<Free>,
    margin: Margin,
) -> Result<(u64, Option<String>), Error> {
    let refusal = |kind, message: &str| Err(Error::new(kind, message));
    let asked = match (budget, needs, &free) {
        (Some(Budget::Bytes(bytes)), ..) => bytes,
        (Some(Budget::Percent(100.0..)), Some(needs), _) => needs.resident_bytes,
        (Some(share), Some(needs), _) => share.bytes_of(needs.weight_bytes),
        (Some(_), None, _) => {
            return refusal(InvalidRequest, "a budget in percent needs a model: call `for_model`");
        }
        (None, _, Some(free)) => default_bytes(free.bytes, margin),
        (None, _, None) => {
            return refusal(Io, "/proc does not say how much memory is free: set a budget");
        }
    };
    let (smallest, resident) =
        needs.map_or((0, u64::MAX), |needs| (needs.smallest_bytes, needs.resident_bytes));
    if asked < smallest {
        return refusal(
            BudgetTooSmall,
            &format!(
                "a budget of {asked} bytes is too small for this model: the smallest that works is {smallest} bytes"
            ),
        );
    }
    let bytes = asked.min(resident);
    let Some(free) = free else { return Ok((bytes, None)) };
    let is_free = free.in_words();
    if bytes > free.bytes {
        return refusal(
            NoSpace,
            &format!(
                "a budget of {} does not fit, and has to be lower: {is_free}",
                ByteSize(bytes)
            ),
        );
    }
    let outcome = if bytes == resident {
        "the whole model fits"
    } else {
        "the rest is left for activations and other programs"
    };
    Ok((bytes, budget.is_none().then(|| format!("{is_free}, and {outcome}"))))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn resolve(budget: Option<&str>, free_mib: u64) -> Result<(u64, Option<String>), Error> {
        let needs = Some(Needs {
            weight_bytes: 1000 * MIB,
            smallest_bytes: 8192,
            resident_bytes: 1001 * MIB,
        });
        let free = Free { bytes: free_mib * MIB, source: "in RAM".into() };
        super::resolve(budget.map(|text| text.parse().unwrap()), needs, Some(free), HOST_MARGIN)
    }

    #[test]
    fn a_given_budget_is_a_share_or_a_size_up_to_the_whole_model() {
        for (budget, mib) in [("25%", 250), ("100%", 1001), ("300MiB", 300), ("1TiB", 1001)] {
            assert_eq!(resolve(Some(budget), 2000).unwrap(), (mib * MIB, None));
        }
        assert!(resolve(Some("8191"), 2000).unwrap_err().to_string().ends_with("is 8192 bytes"));
        assert!(
            resolve(Some("100%"), 500)
                .unwrap_err()
                .to_string()
                .ends_with("500.0 MiB is free in RAM")
        );
    }

    #[test]
    fn the_default_leaves_room_and_says_why() {
        for (free, mib) in [(8000, 1001), (800, 600), (300, 172), (100, 25)] {
            let (bytes, reason) = resolve(None, free).unwrap();
            assert!(
                bytes == mib * MIB && reason.unwrap().contains("is free in RAM"),
                "{free} MiB free"
            );
        }
    }
}
