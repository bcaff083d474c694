//! A lease on a resident tensor allocates nothing.

use allocation_counter::measure;
use offramp_sched::Runtime;
use offramp_transfer::HostStore;

#[test]
fn resident_leases_allocate_nothing_in_or_out_of_a_pass() {
    let runtime = Runtime::builder(HostStore::new(1 << 20).unwrap()).build();
    let tensors: [_; 8] = std::array::from_fn(|_| runtime.create("tensor", 100).unwrap());
    drop(runtime.acquire(tensors.map(|tensor| tensor.overwrite())).unwrap());
    let work = || {
        runtime.acquire([tensors[0].update()]).unwrap().bytes_mut(0).fill(1);
        let pass = runtime.pass();
        assert_eq!(pass.acquire(tensors.map(|tensor| tensor.read())).unwrap().bytes(0), [1; 100]);
    };
    // The first two passes size the buffers that passes are recorded in.
    assert!(measure(|| (0..2).for_each(|_| work())).count_total > 0);
    assert_eq!(measure(|| (0..100).for_each(|_| work())).count_total, 0);
}
