//! A serving trace, through to its replay.
#![no_main]

use offramp_kv::{HitDensity, Lru, Trace};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(trace) = Trace::read(input) else { return };
    let total = |hits: Vec<usize>| hits.into_iter().sum::<usize>();
    for capacity in [0, 1, 3, 8, trace.distinct_blocks()] {
        let most = total(trace.optimum(capacity));
        let ours = total(trace.replay(capacity, HitDensity::default()));
        let lru = total(trace.replay(capacity, Lru::default()));
        assert!(ours <= most && lru <= most);
        if capacity == trace.distinct_blocks() {
            assert_eq!([ours, lru, most], [trace.requested_blocks() - capacity; 3]);
        }
    }
});
