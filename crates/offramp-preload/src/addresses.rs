//! Which addresses belong to a model's mapping.
//!
//! Every `munmap` of the program asks, from any thread, an allocator or the child of a `fork`. So
//! asking takes no lock and allocates nothing.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

pub(crate) const MAX_MAPPINGS: usize = 4096;

/// A start and an end, which is zero in a free slot. Slots from `USED` on have never been taken.
static SLOTS: [[AtomicUsize; 2]; MAX_MAPPINGS] =
    [const { [const { AtomicUsize::new(0) }; 2] }; MAX_MAPPINGS];
static USED: AtomicUsize = AtomicUsize::new(0);

fn slots() -> &'static [[AtomicUsize; 2]] {
    &SLOTS[..USED.load(SeqCst)]
}

/// Whether `address` is in a mapping. While one is added or removed, the answer may be a wrong yes.
pub(crate) fn is_mapped(address: usize) -> bool {
    slots().iter().any(|[start, end]| address < end.load(SeqCst) && start.load(SeqCst) <= address)
}

pub(crate) fn any() -> bool {
    slots().iter().any(|[_, end]| end.load(SeqCst) != 0)
}

/// Says whether there was room. Only one thread at a time may add or remove.
pub(crate) fn add(range: &Range<usize>) -> bool {
    let Some(free) = SLOTS.iter().position(|[_, end]| end.load(SeqCst) == 0) else { return false };
    SLOTS[free][0].store(range.start, SeqCst);
    SLOTS[free][1].store(range.end, SeqCst);
    USED.fetch_max(free + 1, SeqCst);
    true
}

pub(crate) fn remove(range: &Range<usize>) {
    slots().iter().for_each(|[_, end]| _ = end.compare_exchange(range.end, 0, SeqCst, SeqCst));
}

/// Takes `gone` out of `ranges`.
pub(crate) fn subtract(ranges: &mut Vec<Range<usize>>, gone: &Range<usize>) {
    let sides = ranges
        .iter()
        .flat_map(|it| [it.start..it.end.min(gone.start), it.start.max(gone.end)..it.end]);
    *ranges = sides.filter(|side| !side.is_empty()).collect();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_is_used_again_and_forgets_its_old_range() {
        assert!(add(&(100..200)) && add(&(300..400)));
        remove(&(100..200));
        assert!(add(&(500..600)) && USED.load(SeqCst) == 2);
        assert_eq!([150, 300, 399, 400, 500].map(is_mapped), [false, true, true, false, true]);
        [300..400, 500..600].iter().for_each(remove);
        assert!(!any());
    }

    #[test]
    fn what_is_left_is_exactly_what_was_never_taken() {
        let rng = &mut fastrand::Rng::with_seed(0);
        for _ in 0..500 {
            let (mut ranges, mut is_left) = (Vec::from_iter(Some(0..40)), [true; 40]);
            for _ in 0..6 {
                let start = rng.usize(..40);
                let gone = start..rng.usize(start..=40);
                subtract(&mut ranges, &gone);
                is_left[gone].fill(false);
                assert!(ranges.iter().cloned().flatten().eq((0..40).filter(|&at| is_left[at])));
            }
        }
    }
}
