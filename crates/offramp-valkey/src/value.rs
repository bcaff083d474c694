//! The stored format, version 1: under `offramp:v1:KEY`, the bytes and then their checksum.
//!
//! The checksum is XXH3-64, little-endian, seeded with the XXH3-64 of the key. So a value under the
//! wrong key is damaged too.

use std::io::{self, Read, Take};

use offramp_transfer::Key;
use twox_hash::XxHash3_64;

const CHECKSUM_BYTES: usize = 8;

pub(crate) fn name_of(key: &Key) -> String {
    format!("offramp:v1:{key}")
}

pub(crate) fn seal(key: &Key, bytes: &[u8]) -> Vec<u8> {
    [bytes, &checksum(key, bytes)].concat()
}

/// Reads `value` into `target` if it is of that length, and says whether it is intact.
pub(crate) fn unseal(
    key: &Key,
    value: &mut Take<impl Read>,
    target: &mut [u8],
) -> io::Result<bool> {
    if value.limit() != (target.len() + CHECKSUM_BYTES) as u64 {
        return Ok(false);
    }
    let mut stored = [0; CHECKSUM_BYTES];
    value.read_exact(target)?;
    value.read_exact(&mut stored)?;
    Ok(stored == checksum(key, target))
}

fn checksum(key: &Key, bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    XxHash3_64::oneshot_with_seed(XxHash3_64::oneshot(&key.0), bytes).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unseal(key: &Key, value: &[u8], target: &mut [u8]) -> bool {
        super::unseal(key, &mut value.take(value.len() as u64), target).unwrap()
    }

    #[test]
    fn the_format_is_that_of_version_1() {
        let key = Key(std::array::from_fn(|index| index as u8));
        let value: String = seal(&key, b"block").iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(format!("{}\n{value}\n", name_of(&key)), include_str!("../tests/value-v1.hex"));
    }

    #[test]
    fn any_change_to_the_value_or_the_key_is_noticed() {
        let (key, mut target) = (Key([1; 32]), [0; 300]);
        let value = seal(&key, &[7; 300]);
        for index in 0..value.len() {
            let mut damaged = value.clone();
            damaged[index] ^= 1;
            assert!(!unseal(&key, &damaged, &mut target));
            assert!(!unseal(&key, &value[..index], &mut target));
        }
        assert!(!unseal(&Key([2; 32]), &value, &mut target));
        assert!(unseal(&key, &value, &mut target) && target == [7; 300]);
    }
}
