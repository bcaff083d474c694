//! Several plans in one runtime, contention, and planning beside leases.

mod common;

use std::fmt::{Debug, Write};
use std::ops::Range;
use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use common::{PAGE, Rig, eventually, host, reads};
use offramp_plan::{CyclicPlanner, Machine, Plan, Planner, Trace};
use offramp_sched::Runtime;
use tracing::field::Field;
use tracing::{Event, Metadata, span};

fn pass(rig: &Rig, tensors: Range<usize>) {
    let pass = rig.runtime.pass();
    tensors.for_each(|index| rig.read(&pass, index));
}

fn counts(rig: &Rig) -> (u64, u64) {
    let stats = rig.runtime.stats();
    (stats.planned_passes, stats.departures)
}

fn loads(rig: &Rig, source: usize) -> u64 {
    rig.runtime.stats().links[2 + source].transfers
}

#[test]
fn two_models_each_keep_a_plan_and_the_small_one_stays_resident() {
    let mut rig = Rig::new(&[40], 0);
    rig.register(&[PAGE; 60]);
    rig.register(&[PAGE; 10]);
    rig.set_trace(&reads(0..60));
    rig.set_trace(&reads(60..70));
    for _ in 0..5 {
        pass(&rig, 0..60);
        (0..3).for_each(|_| pass(&rig, 60..70));
    }
    thread::scope(|scope| {
        for tensors in [0..60, 60..70] {
            scope.spawn(|| {
                (0..5).zip(std::iter::repeat(tensors)).for_each(|(_, tensors)| pass(&rig, tensors))
            });
        }
    });
    assert_eq!((counts(&rig), loads(&rig, 1)), ((30, 0), 10));
}

#[test]
fn a_second_model_is_learned_and_one_that_stops_gives_up_its_room() {
    let mut rig = Rig::new(&[50], 0);
    rig.register(&[PAGE; 44]);
    rig.register(&[PAGE; 44]);
    for _ in 0..6 {
        pass(&rig, 0..44);
        pass(&rig, 44..88);
    }
    assert_eq!(counts(&rig), (5 + 4, 0));
    (0..40).for_each(|_| pass(&rig, 0..44));
    let before = loads(&rig, 0);
    pass(&rig, 0..44);
    assert_eq!(loads(&rig, 0), before);
    assert!(rig.runtime.stats().last_departure.unwrap().contains("has not run"));
}

#[test]
fn a_second_pass_over_the_same_tensors_reads_ahead_beside_the_plan() {
    let mut rig = Rig::new(&[40], 0);
    rig.register(&[PAGE; 100]);
    rig.set_trace(&reads(0..100));
    for round in 0..4 {
        let (first, second) = (rig.runtime.owned_pass(), rig.runtime.owned_pass());
        (0..90).for_each(|index| rig.read(&first, index));
        for index in 0..100 {
            rig.read(&second, index);
            let next = [rig.tensors[(index + 1).min(99)].read()];
            if round > 1 {
                eventually(|| rig.runtime.try_acquire(next).unwrap().is_some());
            }
        }
        (90..100).for_each(|index| rig.read(&first, index));
    }
    assert_eq!(counts(&rig), (4, 0));
}

#[test]
fn leases_that_need_a_plans_room_or_tensors_borrow_them() {
    let mut rig = Rig::new(&[20], 0);
    rig.register(&[PAGE; 60]);
    rig.set_trace(&reads(0..40));
    let uses =
        |tensors: Range<usize>| Vec::from_iter(rig.tensors[tensors].iter().map(|id| id.read()));
    for _ in 0..3 {
        let pass = rig.runtime.pass();
        (0..10).for_each(|index| rig.read(&pass, index));
        drop(pass.acquire_aside(uses(40..60)).unwrap());
        let held = pass.acquire_aside(uses(0..18)).unwrap();
        (10..40).for_each(|index| rig.read(&pass, index));
        assert!((0..18).all(|index| held.bytes(index) == rig.expected[index]));
    }
    // A step that waits for another thread's write.
    let written = rig.runtime.acquire([rig.tensors[5].update()]).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| pass(&rig, 0..40));
        thread::sleep(std::time::Duration::from_millis(20));
        drop(written);
    });
    assert_eq!(counts(&rig), (4, 0));
    // It has its read-ahead and its residents back.
    (0..2).for_each(|_| pass(&rig, 0..40));
    let before = loads(&rig, 0);
    (0..4).for_each(|_| pass(&rig, 0..40));
    assert!(loads(&rig, 0) - before <= 4 * 28 + 5, "{}", loads(&rig, 0) - before);
}

/// Plans only between two meetings with the test.
#[derive(Debug)]
struct Slow(Arc<Barrier>);

impl Planner for Slow {
    fn plan(&self, trace: &Trace, machine: &Machine) -> Result<Plan, offramp_plan::Error> {
        (0..2).for_each(|_| _ = self.0.wait());
        CyclicPlanner::with_lookahead(4 * PAGE).plan(trace, machine)
    }
}

fn with_a_slow_planner(tensors: usize) -> (Rig, Arc<Barrier>) {
    let meeting = Arc::new(Barrier::new(2));
    let mut rig = Rig::on(Runtime::builder(host(20)).planner(Slow(meeting.clone())).build(), 0);
    rig.register(&vec![PAGE; tensors]);
    (rig, meeting)
}

#[test]
fn leases_passes_and_removals_are_served_while_a_trace_is_planned() {
    let (rig, meeting) = with_a_slow_planner(40);
    thread::scope(|scope| {
        scope.spawn(|| rig.set_trace(&reads(0..40)));
        meeting.wait();
        (0..2).for_each(|_| pass(&rig, 0..40));
        rig.runtime.remove(rig.tensors[39]).unwrap();
        meeting.wait();
    });
    rig.runtime.preload();
    assert_eq!(rig.runtime.spare_bytes(), 20 * PAGE, "a plan with a removed tensor is dropped");
}

#[test]
fn a_long_order_is_planned_while_its_own_passes_go_on() {
    let (rig, meeting) = with_a_slow_planner(1100);
    (0..2).for_each(|_| pass(&rig, 0..1100));
    meeting.wait();
    pass(&rig, 0..1100);
    assert_eq!(counts(&rig), (0, 0));
    meeting.wait();
    eventually(|| {
        pass(&rig, 0..1100);
        counts(&rig) == (1, 0)
    });
}

#[derive(Clone, Default)]
struct Events(Arc<Mutex<String>>);

impl tracing::Subscriber for Events {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn event(&self, event: &Event) {
        let mut text = self.0.lock().unwrap();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            write!(text, "{field}={value:?} ").unwrap()
        });
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn each_departure_is_an_event_with_its_reason() {
    let (mut rig, events) = (Rig::new(&[10], 0), Events::default());
    tracing::subscriber::set_global_default(events.clone()).unwrap();
    rig.register(&[PAGE; 37]);
    rig.set_trace(&reads(0..37));
    pass(&rig, 0..5);
    rig.set_trace(&reads(0..37));
    rig.pass(&[reads(0..2), reads(9..10)].concat());
    let text = events.0.lock().unwrap().clone();
    for reason in
        ["ended after 5 of its 37 steps", "lease 3 of the pass is not the plan's next step"]
    {
        assert!(text.contains(reason) && text.contains(r#"schedule="stored""#), "{text}");
    }
    assert_eq!(counts(&rig), (0, 2));
}

#[test]
fn a_pass_that_stays_open_does_not_keep_another_model_from_its_plan() {
    let mut rig = Rig::new(&[40], 0);
    rig.register(&[PAGE; 120]);
    rig.set_trace(&reads(0..60));
    let open = rig.runtime.owned_pass();
    rig.read(&open, 0);
    rig.set_trace(&reads(60..120));
    (0..20).for_each(|_| pass(&rig, 60..120));
    (1..60).for_each(|index| rig.read(&open, index));
    assert_eq!(counts(&rig), (3, 1));
}
