//! Slabs and their accounting.

use offramp_mr::{ErrorKind, SlabPool, page_bytes};

const MIB: u64 = 1 << 20;

#[test]
fn slabs_are_zeroed_and_start_on_a_huge_page() {
    let pool = SlabPool::new(16 * MIB);
    for bytes in [0, 1, 4097, 3 * MIB + 5] {
        let slab = pool.map(bytes).unwrap();
        assert_eq!(slab.len() as u64, bytes.next_multiple_of(page_bytes()));
        assert_eq!(pool.mapped_bytes(), slab.len() as u64);
        assert_eq!(slab.as_ptr().addr() as u64 % (2 * MIB), 0);
        assert!(slab.iter().all(|&byte| byte == 0));
    }
}

#[test]
fn a_refusal_charges_nothing() {
    let small = SlabPool::new(MIB);
    assert_eq!(small.map(MIB + 1).unwrap_err().kind(), ErrorKind::OverCapacity);
    assert_eq!(small.map(u64::MAX).unwrap_err().kind(), ErrorKind::OverCapacity);
    let unlimited = SlabPool::new(u64::MAX);
    assert_eq!(unlimited.map(1 << 62).unwrap_err().kind(), ErrorKind::MapRefused);
    assert_eq!((small.mapped_bytes(), unlimited.mapped_bytes(), unlimited.peak_bytes()), (0, 0, 0));
}
