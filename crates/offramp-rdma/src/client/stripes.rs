//! How a store is laid over several connections, and a transfer cut into requests.

use std::ops::Range;

use offramp_transfer::ALIGNMENT;

use crate::protocol::Grant;
use crate::queue::Segment;

const STRIPE_BYTES: u64 = 256 << 10;
/// So that a long transfer keeps showing progress.
const MAX_SEGMENT_BYTES: u64 = 1 << 20;

/// A registered range of local addresses, and its key.
pub(super) type LocalPiece = (Range<u64>, u32);

/// What each of `rails` connections must borrow for a store of `bytes`.
pub(super) fn share(bytes: u64, rails: usize) -> Option<u64> {
    let share = bytes.div_ceil(rails as u64).checked_next_multiple_of(if rails == 1 {
        ALIGNMENT
    } else {
        STRIPE_BYTES
    })?;
    share.checked_mul(rails as u64).filter(|&total| total > 0).map(|_| share)
}

/// The requests, each with its rail, that move the store's bytes at `offset` to or from local memory.
///
/// Each rail has its grant and its own pieces of that memory. No request crosses a stripe or a registration.
pub(super) fn cut(
    rails: &[(&Grant, Vec<LocalPiece>)],
    offset: u64,
    writes: bool,
) -> Vec<(usize, Segment)> {
    let (count, pieces) = (rails.len() as u64, &rails[0].1);
    let stripe_bytes = if count == 1 { MAX_SEGMENT_BYTES } else { STRIPE_BYTES };
    let (mut local, end) = (pieces[0].0.start, pieces[pieces.len() - 1].0.end);
    let (mut segments, mut offset) = (Vec::new(), offset);
    while local < end {
        let (stripe, within) = (offset / stripe_bytes, offset % stripe_bytes);
        let (rail, remote) = ((stripe % count) as usize, stripe / count * stripe_bytes + within);
        let (grant, pieces) = &rails[rail];
        let (piece, local_key) = &pieces[pieces.partition_point(|(piece, _)| piece.end <= local)];
        let bytes = (stripe_bytes - within)
            .min(piece.end - local)
            .min(grant.window_bytes - remote % grant.window_bytes);
        let remote_key = grant.keys[(remote / grant.window_bytes) as usize];
        let segment = Segment {
            writes,
            bytes: bytes as u32,
            local_address: local,
            local_key: *local_key,
            remote_address: grant.address + remote,
            remote_key,
        };
        segments.push((rail, segment));
        (local, offset) = (local + bytes, offset + bytes);
    }
    segments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_store_maps_onto_the_grants_once_and_crosses_no_registration() {
        let rng = &mut fastrand::Rng::with_seed(0);
        for _ in 0..300 {
            let (count, local) = (rng.usize(1..4), 1 << 40);
            let each = share(rng.u64(1..4 << 20), count).unwrap();
            let total = each * count as u64;
            let grant = |window_bytes: u64| Grant {
                address: 1 << 30,
                window_bytes,
                keys: (0..each.div_ceil(window_bytes) as u32).collect(),
            };
            let grants: Vec<_> = (0..count).map(|_| grant(rng.u64(16..400) * ALIGNMENT)).collect();
            let (limit, middle) = (rng.u64(16..400) * ALIGNMENT, rng.u64(..total));
            let mut covered = vec![Vec::new(); count];
            for part in [0..middle, middle..total].into_iter().filter(|part| !part.is_empty()) {
                let piece = |key: u64| {
                    (
                        local + (key * limit).max(part.start)
                            ..local + (key * limit + limit).min(part.end),
                        key as u32,
                    )
                };
                let pieces: Vec<_> =
                    (part.start / limit..part.end.div_ceil(limit)).map(piece).collect();
                let mut next = part.start;
                for (rail, segment) in cut(
                    &Vec::from_iter(grants.iter().map(|grant| (grant, pieces.clone()))),
                    part.start,
                    true,
                ) {
                    let (start, remote, bytes) = (
                        segment.local_address - local,
                        segment.remote_address - (1 << 30),
                        u64::from(segment.bytes),
                    );
                    assert_eq!(std::mem::replace(&mut next, start + bytes), start);
                    for (at, size, key) in [
                        (start, limit, segment.local_key),
                        (remote, grants[rail].window_bytes, segment.remote_key),
                    ] {
                        assert_eq!([at / size, (at + bytes - 1) / size], [u64::from(key); 2]);
                    }
                    covered[rail].push(remote..remote + bytes);
                }
                assert_eq!(next, part.end);
            }
            assert!(covered.iter().all(|ranges| {
                ranges.iter().try_fold(0, |end, range| (range.start == end).then_some(range.end))
                    == Some(each)
            }));
        }
        assert_eq!((share(0, 1), share(u64::MAX, 1), share(u64::MAX, 2)), (None, None, None));
    }
}
