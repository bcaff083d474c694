//! A model larger than the compute tier, as another crate would stream it.

mod common;

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use common::{PAGE, Rig};
use offramp_plan::{Access, CyclicPlanner};
use offramp_sched::Runtime;
use offramp_transfer::{Engine, HostStore, Job, Store, StoreKind};

const LAYERS: usize = 64;
const LAYER_BYTES: u64 = 16 * PAGE;
const MODEL_BYTES: u64 = LAYERS as u64 * LAYER_BYTES;
const PASSES: usize = 8;
/// What copying a layer takes, and what computing with it does.
const TICK: Duration = Duration::from_millis(1);

/// Every byte of a layer is its number.
#[derive(Debug)]
struct Model;

impl Store for Model {
    fn name(&self) -> &str {
        "model"
    }

    fn kind(&self) -> StoreKind {
        StoreKind::Disk
    }

    fn capacity_bytes(&self) -> u64 {
        MODEL_BYTES
    }

    fn is_writable(&self) -> bool {
        false
    }
}

/// What happened when, in ticks. No real clock is read.
#[derive(Debug, Default)]
struct Log {
    now: u64,
    /// Each layer that was copied, and when. The link carries one at a time.
    copies: Vec<(u8, Range<u64>)>,
    steps: Vec<Range<u64>>,
}

/// Copies at once, and books the time that it would have taken.
#[derive(Debug)]
struct SimulatedLink(Arc<Mutex<Log>>);

impl Engine for SimulatedLink {
    fn mode(&self) -> String {
        "simulated".into()
    }

    fn submit(&self, jobs: Vec<Job>) {
        let book = |mut job: Job| {
            let (layer, mut log) =
                ((job.source().offset() / LAYER_BYTES) as u8, self.0.lock().unwrap());
            let start = log.copies.last().map_or(0, |(_, span)| span.end).max(log.now);
            log.copies.push((layer, start..start + 1));
            job.host_bytes().1.unwrap().fill(layer);
            job
        };
        Vec::from_iter(jobs.into_iter().map(book))
            .into_iter()
            .for_each(|job| job.finish(Ok(LAYER_BYTES)));
    }
}

fn stream(gives_the_order: bool) -> Log {
    let builder = Runtime::builder(HostStore::new(MODEL_BYTES / 4).unwrap());
    let runtime = builder.planner(CyclicPlanner::with_lookahead(2 * LAYER_BYTES)).build();
    let log = Arc::<Mutex<Log>>::default();
    let source = runtime.attach(Model, SimulatedLink(log.clone())).unwrap();
    let layers = Vec::from_iter(
        (0..MODEL_BYTES)
            .step_by(LAYER_BYTES as usize)
            .map(|start| runtime.register("layer", source, start..start + LAYER_BYTES).unwrap()),
    );
    if gives_the_order {
        let rate = LAYER_BYTES as f64 / TICK.as_secs_f64();
        runtime.expect_link(StoreKind::Disk, StoreKind::Host, rate, Duration::ZERO);
        runtime.set_trace(layers.iter().map(|layer| (TICK, [layer.read()]))).unwrap();
    }
    for _ in 0..PASSES {
        let _pass = gives_the_order.then(|| runtime.pass());
        for (number, layer) in (0..).zip(&layers) {
            let lease = runtime.acquire([layer.read()]).unwrap();
            assert!(lease.bytes(0) == [number; LAYER_BYTES as usize]);
            let mut log = log.lock().unwrap();
            let (_, arrival) = log.copies.iter().rfind(|(copied, _)| *copied == number).unwrap();
            let start = log.now.max(arrival.end);
            log.steps.push(start..start + 1);
            log.now = start + 1;
        }
    }
    assert!(runtime.stats().tiers[0].peak_bytes <= MODEL_BYTES / 4);
    std::mem::take(&mut log.lock().unwrap())
}

#[test]
fn a_model_four_times_the_tier_takes_under_60_percent_of_the_serial_time_because_copies_overlap() {
    let overlapped = |log: &Log| {
        let hidden = log.copies.iter().filter(|(_, span)| log.steps.contains(span));
        hidden.count() as f64 / log.copies.len() as f64
    };
    let (planned, on_demand) = (stream(true), stream(false));
    assert_eq!(on_demand.now as usize, on_demand.steps.len() + on_demand.copies.len());
    assert_eq!(overlapped(&on_demand), 0.0);
    assert!(planned.now * 10 < on_demand.now * 6, "{} of {}", planned.now, on_demand.now);
    assert!(overlapped(&planned) > 0.9, "{}", overlapped(&planned));
}

#[test]
fn with_two_slots_no_prefetch_touches_what_slow_compute_still_reads_from_any_tier() {
    // Two slots of four pages, and the two pages that plans leave spare.
    let (slots, sizes) = (10, [4 * PAGE; 8]);
    let [mut checkpoint, mut spill_file] = [(); 2].map(|()| Rig::new(&[slots], 0));
    let mut host_tier = Rig::new(&[slots, 100], 0);
    checkpoint.register(&sizes);
    spill_file.create(&sizes);
    host_tier.create(&sizes);
    for rig in [checkpoint, spill_file, host_tier] {
        rig.set_trace(&Vec::from_iter((0..sizes.len()).map(|index| vec![(index, Access::Read)])));
        for _ in 0..3 {
            let _pass = rig.runtime.pass();
            for (tensor, expected) in rig.tensors.iter().zip(&rig.expected) {
                let lease = rig.runtime.acquire([tensor.read()]).unwrap();
                thread::sleep(Duration::from_millis(2));
                assert!(lease.bytes(0) == expected);
            }
        }
        assert_eq!(rig.runtime.stats().planned_passes, 3);
    }
}
