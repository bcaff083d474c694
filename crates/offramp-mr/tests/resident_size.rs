//! Alone in its process, because it measures the process.

use offramp_mr::Pool;

fn resident_bytes() -> u64 {
    let rollup = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let line = rollup.lines().find(|line| line.starts_with("Rss:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1024
}

fn mappings() -> usize {
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().count()
}

#[test]
fn regions_cost_what_the_pool_reports_and_all_of_it_comes_back() {
    let pool = Pool::builder().capacity_bytes(264 << 20).build().unwrap();
    let before = resident_bytes();
    let large: Vec<_> = (0..8).map(|_| pool.allocate(33 << 20).unwrap()).collect();
    assert_eq!(pool.stats().mapped_bytes, 264 << 20);
    assert!((resident_bytes() - before).abs_diff(264 << 20) < (264 << 20) / 50);
    drop(large);

    let small = || Vec::from_iter((0..2000).map(|_| pool.allocate(64 << 10).unwrap()));
    drop(small());
    assert!(pool.trim() >= 125 << 20 && resident_bytes() < before + (8 << 20));
    let (regions, mappings_before) = (small(), mappings());
    (0..10_000).for_each(|_| drop(pool.allocate(0).unwrap()));
    assert!(mappings() <= mappings_before + 2);
    drop(pool);
    drop(regions);
    assert!(resident_bytes() < before + (8 << 20));
}
