//! A value as a Valkey server hands it back.
#![no_main]

#[allow(dead_code)]
#[path = "../../../../crates/offramp-valkey/src/value.rs"]
mod value;

use offramp_transfer::Key;
use value::{seal, unseal};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The key of the golden value.
    let key = Key(std::array::from_fn(|index| index as u8));
    for len in [0, input.len().saturating_sub(8), input.len()] {
        let mut target = vec![0xA5; len];
        match unseal(&key, input, &mut target) {
            true => assert_eq!(seal(&key, &target), input),
            false => assert_eq!(target, vec![0xA5; len]),
        }
    }
    let (sealed, mut target) = (seal(&key, input), vec![0; input.len()]);
    assert!(!unseal(&Key([0; 32]), &sealed, &mut target));
    assert!(unseal(&key, &sealed, &mut target) && target == input);
});
