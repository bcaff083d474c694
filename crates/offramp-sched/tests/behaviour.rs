//! What moves, what is refused, and what is reported.

mod common;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::{io, thread};

use common::{FOLDER, PAGE, Rig, Step, host};
use offramp_plan::Access::{self, Overwrite, Read, Update};
use offramp_plan::{CyclicPlanner, Machine, Plan, Planner, Trace};
use offramp_sched::{CPUOffloadStats, ErrorKind, Runtime};
use offramp_transfer::testing::FaultyEngine;
use offramp_transfer::{DiskEngine, DiskStore, HostEngine, IoMode};

const FROM_SPILL: usize = 0;
const TO_SPILL: usize = 1;
const FROM_SOURCE: usize = 2;

fn each_once(count: usize, access: Access) -> Vec<Step> {
    (0..count).map(|index| vec![(index, access)]).collect()
}

/// Forty one-page tensors in a file, and room for `pages` of them.
fn stored(pages: u64) -> Rig {
    let mut rig = Rig::new(&[pages], 0);
    rig.register(&[PAGE; 40]);
    rig
}

fn transfers(rig: &Rig, link: usize) -> u64 {
    rig.runtime.stats().links[link].transfers
}

#[test]
fn a_plan_keeps_max_of_the_budget_resident_and_writes_nothing_clean() {
    let (mut rig, steps) = (stored(27), each_once(40, Read));
    rig.delay(100);
    rig.set_trace(&steps);
    rig.runtime.preload();
    (0..10).for_each(|_| rig.pass(&steps));
    // Two pages are spare and five are the pool, so 20 are resident and 20 stream.
    assert!((220..=225).contains(&transfers(&rig, FROM_SOURCE)), "{}", rig.runtime.stats());
    assert_eq!((transfers(&rig, TO_SPILL), rig.runtime.stats().planned_passes), (0, 10));
}

#[test]
fn the_next_pass_is_prefetched_before_it_begins() {
    let (mut rig, steps) = (stored(4), each_once(40, Read));
    rig.set_trace(&steps);
    rig.pass(&steps);
    while rig.runtime.try_acquire([rig.tensors[0].read()]).unwrap().is_none() {
        thread::yield_now();
    }
    rig.adjust(|faults| faults.stalled = true);
    let _pass = rig.runtime.pass();
    assert_eq!(rig.runtime.acquire([rig.tensors[0].read()]).unwrap().bytes(0), rig.expected[0]);
}

#[test]
fn overwritten_data_is_never_loaded() {
    let mut rig = stored(10);
    for _ in 0..3 {
        rig.pass(&each_once(40, Overwrite));
    }
    assert_eq!(
        (transfers(&rig, FROM_SOURCE), transfers(&rig, FROM_SPILL)),
        (0, 0),
        "{}",
        rig.runtime.stats()
    );
    rig.check_everything();
}

#[test]
fn a_tied_tensor_is_counted_once_and_an_update_shows_at_its_other_use() {
    let mut rig = stored(10);
    let steps = [each_once(40, Read), vec![vec![(0, Update)]]].concat();
    (0..4).for_each(|_| rig.pass(&steps));
    assert_eq!(rig.runtime.stats().planned_passes, 3);

    let (only_room_for_one, tied) = (stored(1), 7);
    let lease =
        only_room_for_one.runtime.acquire([only_room_for_one.tensors[tied].read(); 2]).unwrap();
    assert_eq!(lease.bytes(0).as_ptr(), lease.bytes(1).as_ptr());
}

#[test]
fn routing_falls_back_to_a_policy_that_keeps_the_dense_tensors() {
    let (mut rig, mut rng) = (stored(16), fastrand::Rng::with_seed(0));
    for _ in 0..50 {
        let layer = |dense| [vec![(dense, Read)], vec![(rng.usize(8..40), Read)]];
        rig.pass(&(0..8).flat_map(layer).collect::<Vec<_>>());
    }
    let stats = rig.runtime.stats();
    assert_eq!((stats.departures, stats.planned_passes), (1, 0));
    assert!(transfers(&rig, FROM_SOURCE) < 50 * 8, "{stats}");
}

#[test]
fn a_changed_order_is_learned_again() {
    let (mut rig, mut steps) = (stored(10), each_once(40, Read));
    (0..3).for_each(|_| rig.pass(&steps));
    steps.reverse();
    (0..5).for_each(|_| rig.pass(&steps));
    let stats = rig.runtime.stats();
    assert_eq!((stats.departures, stats.planned_passes), (1, 2 + 3));
}

#[test]
fn nested_leases_and_small_asides_stay_on_the_plan() {
    let rig = stored(12);
    for aside in 30..36 {
        let pass = rig.runtime.pass();
        assert_eq!(
            pass.acquire_aside([rig.tensors[aside].read()]).unwrap().bytes(0),
            rig.expected[aside]
        );
        for index in (0..30).step_by(2) {
            let outer = pass.acquire([rig.tensors[index].read()]).unwrap();
            assert_eq!(
                pass.acquire([rig.tensors[index + 1].read()]).unwrap().bytes(0),
                rig.expected[index + 1]
            );
            assert_eq!(outer.bytes(0), rig.expected[index]);
        }
    }
    assert_eq!(rig.runtime.stats().planned_passes, 5);
}

#[test]
fn written_tensors_without_a_spill_tier_share_the_budget_with_a_plan() {
    let mut rig = Rig::on(Runtime::builder(host(14)).build(), 0);
    rig.register(&[PAGE; 40]);
    rig.create(&[PAGE; 3]);
    let steps: Vec<_> =
        (0..40).map(|index| vec![(index, Read), (40 + index % 2, Update)]).collect();
    (0..4).for_each(|_| rig.pass(&steps));
    assert_eq!(rig.runtime.stats().planned_passes, 3);
    rig.check_everything();
    assert_eq!(
        rig.runtime.create("more", 12 * PAGE).unwrap_err().kind(),
        ErrorKind::BudgetTooSmall
    );
    let error = (0..40).find_map(|index| rig.step(&[(index, Update)]).err()).unwrap();
    assert_eq!(error.kind(), ErrorKind::NoSpace);
}

#[test]
fn a_full_disk_fails_the_spill_and_leaves_the_tensor_readable() {
    let full = Arc::new(AtomicBool::new(true));
    let is_full = full.clone();
    let spill = DiskStore::spill(FOLDER, 1 << 20, IoMode::default()).unwrap();
    let spill = spill.intercepting(move |bytes| {
        if is_full.load(SeqCst) { Err(io::ErrorKind::StorageFull.into()) } else { Ok(bytes) }
    });
    let engine = DiskEngine::new(&spill).unwrap();
    let runtime = Runtime::builder(host(1)).tier(spill, engine).build();
    let (first, second) =
        (runtime.create("first", 4095).unwrap(), runtime.create("second", 1).unwrap());
    runtime.acquire([first.overwrite()]).unwrap().bytes_mut(0).fill(1);

    let error = runtime.acquire([second.overwrite()]).unwrap_err();
    assert!(
        error.kind() == ErrorKind::NoSpace && error.to_string().contains("\"first\""),
        "{error}"
    );
    assert_eq!(runtime.acquire([first.read()]).unwrap().bytes(0), [1; 4095]);
    full.store(false, SeqCst);
    runtime.acquire([second.overwrite()]).unwrap().bytes_mut(0).fill(2);
    assert_eq!(runtime.acquire([first.read()]).unwrap().bytes(0), [1; 4095]);
}

#[test]
fn requests_that_cannot_succeed_are_refused() {
    let (rig, other) = (stored(2), stored(2));
    let (runtime, [a, b, c, ..]) = (&rig.runtime, &rig.tensors[..]) else { unreachable!() };
    let refusal = |uses: &[_]| runtime.acquire(uses).unwrap_err();

    let error = refusal(&[a.read(), b.read(), c.read()]);
    assert!(
        error.kind() == ErrorKind::BudgetTooSmall && error.to_string().ends_with("12288"),
        "{error}"
    );
    assert_eq!(transfers(&rig, FROM_SOURCE), 0, "all or nothing");
    assert_eq!(runtime.create("huge", u64::MAX).unwrap_err().kind(), ErrorKind::BudgetTooSmall);
    assert_eq!(refusal(&[a.read(), a.update()]).kind(), ErrorKind::InvalidRequest);
    assert_eq!(refusal(&[other.tensors[0].read()]).kind(), ErrorKind::InvalidRequest);
    assert_eq!(refusal(&[runtime.create("new", 1).unwrap().read()]).kind(), ErrorKind::NoContents);

    let held = runtime.acquire([a.read(), b.read()]).unwrap();
    assert_eq!(refusal(&[c.read()]).kind(), ErrorKind::Deadlock);
    assert_eq!(refusal(&[a.update()]).kind(), ErrorKind::Deadlock);
    assert_eq!(runtime.remove(*a).unwrap_err().kind(), ErrorKind::InvalidRequest);
    drop(held);
    runtime.remove(*a).unwrap();
    assert_eq!(refusal(&[a.read()]).kind(), ErrorKind::InvalidRequest);
}

#[test]
fn a_panicking_writer_leaves_no_half_written_tensor() {
    let rig = stored(2);
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let _lease = rig.runtime.acquire([rig.tensors[0].update(), rig.tensors[1].read()]).unwrap();
        panic!("in the middle of an update");
    }));
    assert!(outcome.is_err());
    assert_eq!(
        rig.runtime.acquire([rig.tensors[0].read()]).unwrap_err().kind(),
        ErrorKind::NoContents
    );
    assert_eq!(rig.runtime.acquire([rig.tensors[1].read()]).unwrap().bytes(0), rig.expected[1]);
}

#[test]
fn a_withdrawn_future_and_a_removed_tensor_return_their_room() {
    let rig = stored(2);
    rig.adjust(|faults| faults.stalled = true);
    drop(rig.runtime.acquire_async([rig.tensors[0].read(), rig.tensors[1].update()]));
    rig.runtime.remove(rig.tensors[0]).unwrap();
    let waiting = rig.runtime.acquire_async([rig.tensors[2].read(), rig.tensors[3].read()]);
    rig.adjust(|faults| faults.stalled = false);
    assert_eq!(pollster::block_on(waiting).unwrap().bytes(1), rig.expected[3]);
}

#[test]
fn an_unsafe_plan_never_runs() {
    #[derive(Debug)]
    struct Reckless;
    impl Planner for Reckless {
        fn plan(&self, trace: &Trace, machine: &Machine) -> Result<Plan, offramp_plan::Error> {
            let mut plan = CyclicPlanner::default().plan(trace, machine)?;
            plan.ops.iter_mut().for_each(|op| op.after.clear());
            Ok(plan)
        }
    }
    let mut rig = Rig::on(Runtime::builder(host(10)).planner(Reckless).build(), 0);
    rig.register(&[PAGE; 40]);
    (0..3).for_each(|_| rig.pass(&each_once(40, Read)));
    let stats = rig.runtime.stats();
    assert!(stats.planned_passes == 0 && stats.plan_error.unwrap().contains("does not wait"));
}

#[test]
fn the_compatible_statistics_are_a_view_of_the_full_ones() {
    let mut rig = stored(40);
    rig.runtime.preload();
    rig.pass(&each_once(40, Read));
    let stats = rig.runtime.stats();
    let view = CPUOffloadStats::from(&stats);
    assert!(view.transfer_time_ms > 0.0 && stats.stall_seconds == 0.0);
    assert_eq!(stats.prediction.unwrap().limiting_link, None);
    let expected = serde_json::json!({
        "total_cpu_memory_bytes": 40 * PAGE, "total_gpu_memory_bytes": 0,
        "transfers_to_cpu": 40, "transfers_to_gpu": 0, "transfer_time_ms": view.transfer_time_ms,
    });
    assert_eq!(serde_json::to_value(view).unwrap(), expected);
}

#[test]
fn a_future_that_is_not_polled_holds_and_changes_nothing() {
    let mut rig = stored(1);
    let (runtime, expected) = (rig.runtime.clone(), rig.expected.clone());
    drop(runtime.acquire_async([rig.tensors[0].overwrite()]));
    let next = runtime.acquire_async([rig.tensors[1].read()]);
    rig.check_everything();
    assert_eq!(pollster::block_on(next).unwrap().bytes(0), expected[1]);
}

#[test]
fn later_leases_do_not_pass_one_that_is_waiting_for_room() {
    let rig = stored(2);
    let held = rig.runtime.acquire([rig.tensors[0].read()]).unwrap();
    let large = rig.runtime.acquire_async([rig.tensors[1].read(), rig.tensors[2].read()]);
    let passes = || rig.runtime.try_acquire([rig.tensors[0].read()]).unwrap().is_some();
    assert!(!thread::scope(|scope| scope.spawn(passes).join().unwrap()));
    assert!(passes(), "a holder may, since it is what the other waits for");
    drop(held);
    assert_eq!(pollster::block_on(large).unwrap().bytes(1), rig.expected[2]);
}

#[test]
fn a_mirror_serves_clean_data_and_its_loss_costs_only_the_dirty() {
    let engine = FaultyEngine::new(HostEngine::new().unwrap(), 0).unwrap();
    let mut rig =
        Rig::on(Runtime::builder(host(10)).mirror_tier(host(41), engine.clone()).build(), 0);
    rig.register(&[PAGE; 40]);
    rig.create(&[PAGE]);
    let steps = each_once(40, Read);
    rig.check_everything();
    (0..2).for_each(|_| rig.pass(&steps));
    rig.step(&[(40, Update)]).unwrap();
    (0..10).for_each(|index| {
        rig.step(&Vec::from_iter((0..10).map(|offset| (index + offset, Read)))).unwrap()
    });
    (0..4).for_each(|_| rig.pass(&steps));
    let from_source = transfers(&rig, FROM_SOURCE);
    (0..3).for_each(|_| rig.pass(&steps));
    assert_eq!(transfers(&rig, FROM_SOURCE), from_source);

    engine.adjust(|faults| faults.lost = true);
    let planned = rig.runtime.stats().planned_passes;
    (0..4).for_each(|_| rig.pass(&steps));
    let stats = rig.runtime.stats();
    assert!(stats.tiers[1].lost.is_some() && stats.planned_passes >= planned + 2, "{stats}");
    let error = rig.step(&[(40, Read)]).unwrap_err();
    assert_eq!(error.to_string(), "tensor \"created\" has no contents: the store is lost");
}

#[test]
fn discarded_activations_are_never_written_back() {
    let rig = Rig::new(&[8], 0);
    let tensors = Vec::from_iter((0..12).map(|_| rig.runtime.create("a", 2 * PAGE).unwrap()));
    for value in 0..4 {
        let pass = rig.runtime.pass();
        for tensor in &tensors {
            pass.acquire([tensor.overwrite()]).unwrap().bytes_mut(0).fill(value);
            assert_eq!(pass.acquire([tensor.read().then_discard()]).unwrap().bytes(0)[7], value);
        }
    }
    let stats = rig.runtime.stats();
    assert!(stats.links.iter().all(|link| link.bytes == 0) && stats.planned_passes == 3, "{stats}");
    assert_eq!(rig.runtime.acquire([tensors[0].read()]).unwrap_err().kind(), ErrorKind::NoContents);
}

#[test]
fn room_that_is_set_aside_serves_other_leases_without_a_departure() {
    let mut rig = Rig::new(&[32], 0);
    rig.create(&[2 * PAGE; 40]);
    let steps = Vec::from_iter((0..32).map(|index| vec![(index, Read)]));
    rig.set_trace(&steps);
    assert_eq!(rig.runtime.set_aside(32 * PAGE).unwrap_err().kind(), ErrorKind::BudgetTooSmall);
    let aside = rig.runtime.set_aside(16 * PAGE).unwrap();
    for _ in 0..3 {
        rig.pass(&steps);
        rig.step(&Vec::from_iter((32..40).map(|index| (index, Read)))).unwrap();
    }
    assert_eq!((rig.runtime.stats().planned_passes, rig.runtime.stats().departures), (3, 0));
    drop(aside);
    rig.pass(&steps);
    assert!(rig.runtime.spare_bytes() < 8 * PAGE);
}

#[test]
fn a_recording_has_every_step_inside_a_stay_and_can_be_planned_again() {
    use offramp_plan::Planner;
    let mut rig = Rig::new(&[12], 0);
    rig.register(&[2 * PAGE; 16]);
    let steps = Vec::from_iter((0..16).map(|index| vec![(index, Read)]));
    rig.runtime.record(4);
    assert!(rig.runtime.recording().is_none());
    rig.pass(&steps[..3]);
    (0..5).for_each(|_| rig.pass(&steps));
    let offramp_sched::Recording { trace, machine, timeline, .. } =
        rig.runtime.recording().unwrap();
    assert!(timeline.steps.len() == 3 * 16 && timeline.moves.len() >= 3 * 10);
    for (span, step) in timeline.steps.iter().zip(trace.steps().iter().cycle()) {
        let mut stays = timeline
            .stays
            .iter()
            .filter(|stay| (stay.tensor, stay.tier) == (step.accesses[0].0, 0));
        assert!(stays.any(|stay| (stay.start..=stay.end).contains(&span.start)));
    }
    assert!(timeline.peak_bytes(&trace, &machine)[0] <= 12 * PAGE);
    let saved = offramp_plan::Trace::from_json(&trace.to_json()).unwrap();
    let machine = offramp_plan::Machine::from_json(&machine.to_json()).unwrap();
    let plan = offramp_plan::CyclicPlanner::default().plan(&saved, &machine).unwrap();
    offramp_plan::check(&plan, &saved, &machine).unwrap();
}

#[test]
fn a_panic_on_a_transfers_thread_fails_those_who_wait_and_every_later_lease() {
    /// The second of its two hops is submitted by the thread that ends the first.
    #[derive(Debug)]
    struct Panicking;

    impl offramp_transfer::Engine for Panicking {
        fn mode(&self) -> String {
            "panics".into()
        }

        fn submit(&self, jobs: Vec<offramp_transfer::Job>) {
            // Dropping them would end them.
            std::mem::forget(jobs);
            panic!("out of order");
        }
    }

    let runtime = Runtime::builder(common::host(1)).tier(common::host(1), Panicking).build();
    let file = tempfile::NamedTempFile::new_in(common::FOLDER).unwrap();
    std::fs::write(&file, [1; 100]).unwrap();
    let store = offramp_transfer::DiskStore::read_only(&[file.path()], Default::default()).unwrap();
    let engine = offramp_transfer::DiskEngine::new(&store).unwrap();
    let tensor = runtime.register("t", runtime.attach(store, engine).unwrap(), 0..100).unwrap();
    for _ in 0..2 {
        let error = runtime.acquire([tensor.read()]).unwrap_err();
        assert!(error.kind() == ErrorKind::Panicked && error.to_string().ends_with("out of order"));
    }
    runtime.preload();
}
