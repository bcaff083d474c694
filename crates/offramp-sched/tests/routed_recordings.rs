//! Recordings of passes that route experts.

mod common;

use std::time::Duration;

use common::{Layer, PAGE, Rig, seeds};
use fastrand::Rng;
use offramp_plan::{Span, Timeline, Trace};
use offramp_sched::{ErrorKind, Recording, Runtime};

const FROM_SOURCE: usize = 1;

fn routers(rig: &mut Rig, count: usize) -> Vec<Layer> {
    let first = rig.tensors.len();
    rig.register(&vec![PAGE; 32 * count]);
    (0..count).map(|at| rig.layer(first + 32 * at..first + 32 * (at + 1), 1)).collect()
}

/// Opens a routing on each router at once, and drains each in batches of the experts at hand.
fn route_together(rig: &Rig, pass: &Runtime, routers: &[Layer], chosen: &[usize]) {
    let routings = Vec::from_iter(routers.iter().map(|it| pass.route(it.router, chosen).unwrap()));
    for (&router, mut routing) in routers.iter().zip(routings) {
        while let Some(first) = routing.next() {
            let mut batch = vec![first.unwrap()];
            while let Some(Ok(arrival)) = routing.next_within(Duration::ZERO) {
                batch.push(arrival);
            }
            batch.into_iter().for_each(|arrival| _ = rig.check_expert(router, arrival));
        }
    }
}

/// Holds a recording to physics: every step and move is inside a stay, and no stays collide.
fn check(Recording { trace, machine, timeline, routed_passes, .. }: &Recording) {
    let Timeline { steps, moves, stays } = timeline;
    let has_room = |tensor, tier, Span { start, end }| {
        let mut own = stays.iter().filter(|stay| (stay.tensor, stay.tier) == (tensor, tier));
        own.any(|stay| stay.start <= start && end <= stay.end)
    };
    assert_eq!(steps.len(), trace.steps().len());
    assert!(steps.is_sorted_by(|a, b| a.end <= b.start));
    assert!(routed_passes.is_sorted_by(|a, b| a.end <= b.start));
    for (&span, step) in steps.iter().zip(trace.steps()) {
        assert!(routed_passes.iter().any(|pass| pass.start <= span.start && span.end <= pass.end));
        for &(tensor, _) in &step.accesses {
            let mut loads = moves.iter().filter(|copy| (copy.tensor, copy.to) == (tensor, 0));
            assert!(has_room(tensor, 0, span), "{tensor} at {span:?}");
            assert!(loads.all(|copy| copy.end <= span.start || span.end <= copy.start));
        }
    }
    for copy in moves {
        let span = Span { start: copy.start, end: copy.end };
        assert!(machine.link_between(copy.from, copy.to).is_some() && span.start <= span.end);
        assert!([copy.from, copy.to].iter().all(|&tier| has_room(copy.tensor, tier, span)));
    }
    let near = Vec::from_iter(stays.iter().filter(|stay| stay.tier == 0));
    for (index, a) in near.iter().enumerate() {
        // Every tensor here is one page.
        let mut same_place = near[..index].iter().filter(|b| b.offset == a.offset);
        assert!(same_place.all(|b| b.end <= a.start || a.end <= b.start), "{a:?}");
    }
    assert_eq!(Trace::from_json(&trace.to_json()).unwrap().steps().len(), steps.len());
}

#[test]
fn passes_of_routings_alone_show_every_read_and_the_whole_cache() {
    for seed in seeds(4) {
        let (mut rig, mut rng) = (Rig::new(&[48], seed), Rng::with_seed(seed));
        let routers = routers(&mut rig, 6);
        rig.delay(200);
        let mut token = |width| {
            let pass = rig.runtime.owned_pass();
            for layer in routers.chunks(3) {
                route_together(&rig, &pass, layer, &rng.choose_multiple(0..32, width));
            }
        };
        let reads = || rig.runtime.stats().links.last().unwrap().transfers;
        (0..3).for_each(|_| token(4));
        let before = reads();
        rig.runtime.record(3);
        assert!(rig.runtime.recording().is_none());
        token(32);
        drop(rig.runtime.pass());
        token(4);
        assert_eq!(rig.runtime.recording().unwrap().routed_passes.len(), 2);
        token(4);
        let (recorded_reads, cached) = (reads() - before, rig.runtime.stats().experts.cached_bytes);
        token(4);

        let recording = rig.runtime.recording().unwrap();
        check(&recording);
        let Recording { trace, timeline, .. } = &recording;
        assert!(recording.has_routings() && recording.routed_passes.len() == 3);
        assert!(recorded_reads > 100 && timeline.moves.len() as u64 == recorded_reads);
        // It starts with what was cached before, and its last change is that it ends.
        let levels = timeline.occupancy(trace, 0);
        assert_eq!((levels[0], levels[levels.len() - 2].1), ((0.0, 48 * PAGE), cached));
    }
}

#[test]
fn hits_are_computed_on_together_and_the_wait_for_a_miss_is_no_step() {
    let mut rig = Rig::new(&[16], 0);
    let layer = routers(&mut rig, 1)[0];
    rig.route(layer, &[1, 2]);
    rig.runtime.record(1);
    rig.engines[FROM_SOURCE].adjust(|faults| faults.stalled = true);
    let pass = rig.runtime.pass();
    let mut routing = pass.route(layer.router, [1, 2, 3]).unwrap();
    drop([routing.next().unwrap().unwrap(), routing.next().unwrap().unwrap()]);
    let stalled = rig.runtime.stats().stall_seconds;
    let late = routing.next_within(Duration::from_millis(5)).unwrap();
    assert_eq!(late.unwrap_err().kind(), ErrorKind::TimedOut);
    rig.engines[FROM_SOURCE].adjust(|faults| faults.stalled = false);
    assert_eq!(rig.check_expert(layer, routing.next().unwrap().unwrap()), 3);
    drop((routing, pass));

    let recording = rig.runtime.recording().unwrap();
    check(&recording);
    let Recording { trace, timeline, .. } = &recording;
    let names = (0..trace.steps().len()).map(|step| trace.step_name(step));
    let on_experts = Vec::from_iter(names.filter(|name| name != "other work"));
    assert_eq!(on_experts, ["stored and 1 more", "stored"]);
    let gaps: f64 = timeline.steps.windows(2).map(|pair| pair[1].start - pair[0].end).sum();
    let stalled = rig.runtime.stats().stall_seconds - stalled;
    assert!(stalled > 0.0 && (gaps - stalled).abs() < 1e-6, "{gaps} and {stalled}");
}

#[test]
fn steps_routings_and_rows_that_are_gone_share_one_timeline() {
    for seed in seeds(4) {
        let (mut rig, mut rng) = (Rig::new(&[32], seed), Rng::with_seed(seed));
        let source = rig.register(&[PAGE; 40]);
        let routers = routers(&mut rig, 2);
        rig.delay(100);
        rig.runtime.record(6);
        for token in 0..6 {
            let pass = rig.runtime.pass();
            let row = pass.register(format!("row {token}"), source, 0..64).unwrap();
            drop(pass.acquire_aside([row.read()]).unwrap());
            pass.remove(row).unwrap();
            for (layer, router) in routers.chunks(1).enumerate() {
                (20 * layer..20 * (layer + 1)).for_each(|index| rig.read(&pass, index));
                // The first pass and the last have steps alone.
                if (1..5).contains(&token) {
                    route_together(&rig, &pass, router, &rng.choose_multiple(0..32, 3));
                }
            }
        }
        let recording = rig.runtime.recording().unwrap();
        check(&recording);
        let Recording { trace, timeline, routed_passes, .. } = &recording;
        assert_eq!(routed_passes.len(), 6);
        for (token, pass) in routed_passes.iter().enumerate() {
            let steps = timeline.steps.iter().zip(trace.steps());
            let own = steps.filter(|(span, _)| (pass.start..pass.end).contains(&span.start));
            let mut used = Vec::from_iter(own.flat_map(|(_, step)| &step.accesses));
            assert_eq!(trace.tensor_name(used[0].0), format!("row {token}"));
            assert!(timeline.moves.iter().any(|copy| copy.tensor == used[0].0));
            used.sort_unstable();
            used.dedup();
            assert_eq!(used.len(), if (1..5).contains(&token) { 47 } else { 41 });
        }
    }
}

#[test]
fn a_pass_is_left_out_if_it_began_earlier_or_overlaps_a_recorded_one() {
    let mut rig = Rig::new(&[16], 0);
    let router = routers(&mut rig, 1);
    let route = |pass: &Runtime, chosen: &[usize]| route_together(&rig, pass, &router, chosen);
    let earlier = rig.runtime.owned_pass();
    rig.runtime.record(2);
    route(&earlier, &[0]);
    drop(earlier);
    assert!(rig.runtime.recording().is_none());
    let (long, short) = (rig.runtime.owned_pass(), rig.runtime.owned_pass());
    route(&long, &[1]);
    route(&short, &[2]);
    drop((short, long));
    route(&rig.runtime.owned_pass(), &[3]);

    let recording = rig.runtime.recording().unwrap();
    check(&recording);
    let leases = recording.trace.steps().iter().map(|step| step.accesses.len()).sum::<usize>();
    // The link carried the others' reads all the same.
    assert_eq!((recording.routed_passes.len(), leases, recording.timeline.moves.len()), (2, 2, 4));
}

#[test]
fn routings_outside_any_pass_leave_a_recording_that_repeats() {
    let mut rig = Rig::new(&[16], 0);
    rig.register(&[PAGE; 4]);
    let layer = routers(&mut rig, 1)[0];
    rig.runtime.record(2);
    for token in 0..2 {
        rig.route(layer, &[token]);
        rig.pass(&common::reads(0..4));
    }
    let recording = rig.runtime.recording().unwrap();
    let Recording { trace, timeline, .. } = &recording;
    assert!(!recording.has_routings());
    assert_eq!((trace.tensors().len(), trace.steps().len(), timeline.steps.len()), (4, 4, 8));
}
