//! A value as a Valkey server hands it back.
#![no_main]

#[allow(dead_code)]
#[path = "../../../../crates/offramp-valkey/src/value.rs"]
mod value;

use std::io::Read;

use offramp_transfer::Key;
use value::seal;

fn unseal(key: &Key, value: &[u8], target: &mut [u8]) -> bool {
    value::unseal(key, &mut value.take(value.len() as u64), target).unwrap()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The key of the golden value.
    let key = Key(std::array::from_fn(|index| index as u8));
    for len in [0, input.len().saturating_sub(8), input.len()] {
        let mut target = vec![0xA5; len];
        assert!(!unseal(&key, input, &mut target) || seal(&key, &target) == input);
    }
    let (sealed, mut target) = (seal(&key, input), vec![0; input.len()]);
    assert!(!unseal(&Key([0; 32]), &sealed, &mut target));
    assert!(unseal(&key, &sealed, &mut target) && target == input);
});
