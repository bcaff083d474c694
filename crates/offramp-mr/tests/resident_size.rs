//! Alone in its process, because it measures the process.

fn resident_bytes() -> u64 {
    let rollup = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let line = rollup.lines().find(|line| line.starts_with("Rss:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1024
}

#[test]
fn odd_sized_slabs_cost_what_the_pool_reports() {
    let (pool, before) = (offramp_mr::SlabPool::new(264 << 20), resident_bytes());
    let slabs: Vec<_> = (0..8).map(|_| pool.map(33 << 20).unwrap()).collect();
    assert_eq!(pool.mapped_bytes(), 264 << 20);
    assert!((resident_bytes() - before).abs_diff(264 << 20) < (264 << 20) / 50);
    drop(slabs);
    assert!(resident_bytes() < before + (4 << 20));
}
