//! A block that its caller leaves unfilled.

use offramp_kv::{KvCache, Namespace};
use offramp_sched::Runtime;
use offramp_transfer::HostStore;

#[test]
fn a_new_block_never_shows_an_earlier_one() {
    let runtime = Runtime::builder(HostStore::new(1 << 20).unwrap()).build();
    let cache = KvCache::builder(&runtime, 4096).capacity_blocks(2).build().unwrap();
    let namespace = Namespace::new("model", "F32", "layout", 1);
    let mut filled = 0;
    for token in 0..100 {
        let inserted = cache.open(namespace.keys(&[token])).insert(|batch| {
            assert!(batch.bytes(0) == [0; 4096]);
            match token % 2 {
                0 => batch.write(0, &[7; 4096]),
                _ => batch.bytes_mut(0).iter_mut().for_each(|byte| *byte += 7),
            }
            assert!(batch.bytes(0) == [7; 4096]);
            filled += 1;
            Ok(())
        });
        inserted.unwrap();
    }
    assert_eq!(filled, 100);
}
