//! What both documents share.

use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};

use crate::error::require;
use crate::{Error, ErrorKind};

/// A larger document is refused.
pub const MAX_DOCUMENT_BYTES: usize = 16 << 20;
/// Up to here a float holds every integer.
pub(crate) const MAX_EXACT: f64 = ((1u64 << 53) - 1) as f64;

pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    require!(text.len() <= MAX_DOCUMENT_BYTES, "the catalog is larger than the limit of 16 MiB");
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|cause| Error::new(ErrorKind::InvalidData, cause))
}

pub(crate) fn write(document: &impl Serialize) -> String {
    serde_json::to_string_pretty(document).expect("every map has strings for keys") + "\n"
}

/// Writes a whole number without a fraction, as JavaScript does.
pub(crate) fn number<S: Serializer>(&value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    if value.fract() == 0.0 && value.abs() <= MAX_EXACT {
        serializer.serialize_i64(value as i64)
    } else {
        serializer.serialize_f64(value)
    }
}
