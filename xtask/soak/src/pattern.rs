//! Bytes that follow from a number, and that cost only a copy to make and a comparison to check.

use std::iter::zip;
use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use fastrand::Rng;

const STARTS: usize = 1 << 20;
const MAX_BYTES: usize = 64 << 10;

pub(crate) fn pattern(number: u64, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; STARTS + MAX_BYTES];
        Rng::with_seed(0).fill(&mut noise);
        noise
    });
    &NOISE[Rng::with_seed(number).usize(..STARTS)..][..len]
}

pub(crate) fn fill(bytes: &mut [u8], number: u64) {
    bytes.copy_from_slice(pattern(number, bytes.len()));
}

pub(crate) fn verify(what: &str, found: &[u8], expected: &[u8]) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    let len = expected.len();
    ensure!(found.len() == len, "wrong bytes in {what}: {} in place of {len}", found.len());
    let differs = || zip(found, expected).map(|(found, expected)| found != expected);
    let (count, first) =
        (differs().filter(|&it| it).count(), differs().take_while(|it| !it).count());
    bail!("wrong bytes in {what}: {count} of {len}, from {:#04x} at {first} on", found[first])
}
