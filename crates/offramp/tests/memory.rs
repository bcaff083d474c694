//! A limit on the whole process. It is one test, so that nothing else allocates meanwhile.

use offramp::topo::host::peak_resident_bytes;
use offramp::{ErrorKind, Runtime};

#[test]
fn a_budget_that_is_filled_leaves_the_process_within_its_limit() {
    let refusal = Runtime::builder().memory(1 << 20).build().unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::BudgetTooSmall);
    let smallest: u64 = refusal.to_string().rsplit(' ').nth(1).unwrap().parse().unwrap();

    let limit = smallest + (96 << 20);
    let runtime = Runtime::builder().memory(limit).leaving(32 << 20).build().unwrap();
    let (bytes, own) = (runtime.budget_bytes(), vec![1_u8; 32 << 20]);
    assert!((60 << 20..68 << 20).contains(&bytes), "{bytes}");
    let tensor = runtime.create("all", bytes).unwrap();
    runtime.acquire([tensor.overwrite()]).unwrap().bytes_mut(0).fill(1);
    assert!((92 << 20..=limit).contains(&peak_resident_bytes().unwrap()));
    std::hint::black_box(own);
}
