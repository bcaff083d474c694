//! The course of a run.
//!
//! One runtime lasts from start to end, so that whatever it accumulates shows. A lost tier never
//! comes back, so in each round the workloads also run on a brief runtime of another shape.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use offramp_transfer::IoMode;
use serde_json::Value;

use crate::Options;
use crate::faults::Storm;
use crate::resources::{History, count_threads};
use crate::rig::{Rig, Shape};
use crate::tally::{self, Event};
use crate::tenants::{Outcome, References, Tenant, Workload};
use crate::watchdog::{fail, watch};

const TRANSFERS_IN_TEN_MINUTES: u64 = 1_000_000;
const LASTING: Shape = Shape {
    budget_bytes: 512 << 10,
    has_middle_tier: false,
    has_peer: false,
    is_lasting: true,
    io_mode: IoMode::IoUring,
};
/// Enough for every shape and storm to have come up. The warm-up also takes a fifth of the time.
const WARM_UP_ROUNDS: usize = 6;
const MIN_ROUNDS: usize = 10;
const LONGEST_SPELL: Duration = Duration::from_millis(600);
const REPORT_INTERVAL: Duration = Duration::from_secs(30);

type Tenants = Vec<(Workload, Box<dyn Tenant>)>;

struct Run<'a> {
    options: &'a Options,
    folder: &'a Path,
    references: References,
    rng: Rng,
}

/// Runs to the end, and returns the figures that are not in the tally.
pub(crate) fn run(options: &Options, seed: u64, folder: &Path) -> Result<Vec<(String, Value)>> {
    let references = watch("the reference runs", || References::new(folder, seed))?;
    let mut run = Run { options, folder, references, rng: Rng::with_seed(seed) };
    let (mut rig, mut tenants) = run.open(LASTING)?;

    let duration = Duration::from_secs(options.seconds.into());
    // Some workloads alone make no transfer that counts.
    let pace = if options.only.is_empty() { TRANSFERS_IN_TEN_MINUTES } else { 0 };
    let quota = u64::from(options.seconds) * pace / 600;
    let spell = LONGEST_SPELL.min(duration / 40);
    let (start, mut reported) = (Instant::now(), Instant::now());
    let (mut history, mut round, mut threads) = (History::default(), 0, u64::MAX);
    while round < MIN_ROUNDS || start.elapsed() < duration || Event::Transfers.count() < quota {
        let is_warming_up = round < WARM_UP_ROUNDS || start.elapsed() < duration / 5;
        let storm = Storm::PASSING[round % Storm::PASSING.len()];
        run.spell(&mut rig, &mut tenants, Some(storm), spell)?;
        run.spell(&mut rig, &mut tenants, None, spell)?;
        // Any one count may include a workload's thread that is still ending.
        threads = threads.min(count_threads()?);
        run.brief_life(round, spell / 3)?;
        history.sample(is_warming_up, threads)?;
        round += 1;
        if reported.elapsed() > REPORT_INTERVAL {
            reported = Instant::now();
            eprintln!("{:.0?}: {} transfers, {history}", start.elapsed(), Event::Transfers.count());
        }
    }
    let mut figures = history.judge()?;
    figures.push(("rounds".into(), round.into()));
    watch("the workloads to be dropped", || drop(tenants));
    rig.close()?;

    let missing = tally::counts().filter(|(_, count)| *count == 0 && options.only.is_empty());
    let missing = Vec::from_iter(missing.map(|(name, _)| name));
    ensure!(missing.is_empty(), "the run had no {}", missing.join(", "));
    Ok(figures)
}

impl Run<'_> {
    fn open(&mut self, shape: Shape) -> Result<(Rig, Tenants)> {
        let rig = Rig::new(shape, self.folder, self.options.sabotage, &mut self.rng)?;
        let (only, mut tenants) = (&self.options.only, Tenants::new());
        for workload in Workload::ALL.into_iter().filter(|it| only.is_empty() || only.contains(it))
        {
            let opened = watch(workload.name(), || workload.open(&rig, &self.references));
            let opened = opened.with_context(|| format!("{} on {shape:?}", workload.name()))?;
            tenants.extend(opened.into_iter().map(|tenant| (workload, tenant)));
        }
        Ok((rig, tenants))
    }

    fn brief_life(&mut self, round: usize, spell: Duration) -> Result<()> {
        let shape = Shape {
            budget_bytes: self.rng.u64(56..200) << 12,
            has_middle_tier: round % 4 >= 2,
            has_peer: round.is_multiple_of(2),
            is_lasting: false,
            io_mode: [IoMode::IoUring, IoMode::Threads, IoMode::Buffered][round % 3],
        };
        let (mut rig, mut tenants) = self.open(shape)?;
        let storms = if shape.has_peer { &Storm::PASSING[..2] } else { &Storm::PASSING[..] };
        let storm = storms[self.rng.usize(..storms.len())];
        self.spell(&mut rig, &mut tenants, Some(storm), spell)?;
        self.spell(&mut rig, &mut tenants, None, spell)?;
        if shape.has_peer {
            self.spell(&mut rig, &mut tenants, Some(Storm::LostPeer), spell)?;
            // What is written has nowhere to go now, but the weights are still in their checkpoint.
            let only_weights = || tenants.retain(|(workload, _)| *workload == Workload::Weights);
            watch("the workloads to be dropped", only_weights);
            self.spell(&mut rig, &mut tenants, None, spell / 2)?;
        }
        watch("the workloads to be dropped", || drop(tenants));
        rig.close()
    }

    /// Runs each tenant on a thread of its own for `length`, and on until the storm has struck or,
    /// without one, until each has made progress.
    fn spell(
        &mut self,
        rig: &mut Rig,
        tenants: &mut Tenants,
        storm: Option<Storm>,
        length: Duration,
    ) -> Result<()> {
        let (is_over, earlier_failures) = (AtomicBool::new(false), rig.failed_transfers());
        // A transfer from the last storm may end only now.
        let is_excused = |refusals| {
            storm.is_some() || refusals == 0 && rig.failed_transfers() > earlier_failures
        };
        let serve = |tenant: &mut dyn Tenant, max_rest: u64, mut rng: Rng| {
            let (mut owes_progress, mut refusals) = (storm.is_none(), 0);
            while !is_over.load(Relaxed) || owes_progress {
                match tenant.work(&mut rng)? {
                    Outcome::Done => owes_progress = false,
                    Outcome::Refused(_) if is_excused(refusals) => refusals += 1,
                    Outcome::Refused(cause) => {
                        bail!("a call failed with no fault in force: {cause}")
                    }
                }
                thread::sleep(Duration::from_micros(rng.u64(..=max_rest)));
            }
            Event::RefusedCalls.add(refusals);
            tenant.settle();
            Ok(())
        };
        let place = format!("{:?}, with the storm {storm:?}", rig.shape);
        // Plans get further when the other workloads are slow.
        let leaders = [
            Some(Workload::Weights),
            Some(Workload::Optimizer),
            Some(Workload::Leases),
            Some(Workload::Experts),
            None,
            None,
        ];
        let leader = leaders[self.rng.usize(..leaders.len())];
        thread::scope(|scope| {
            for (workload, tenant) in tenants {
                let max_rest = match leader {
                    Some(leader) if leader == *workload => 0,
                    Some(_) => 20_000,
                    None => [0, 1000, 10_000][self.rng.usize(..3)],
                };
                let (name, rng, serve, place) = (workload.name(), self.rng.fork(), &serve, &place);
                scope.spawn(move || {
                    let served = watch(name, || serve(&mut **tenant, max_rest, rng));
                    served.with_context(|| format!("{name} on {place}")).unwrap_or_else(fail);
                });
            }
            let blown = watch("a fault to fire", || self.blow(rig, storm, length));
            is_over.store(true, Relaxed);
            blown
        })?;
        rig.audit()
    }

    /// Has the storm come and go at random.
    fn blow(&mut self, rig: &Rig, storm: Option<Storm>, length: Duration) -> Result<()> {
        let (start, signs) = (Instant::now(), storm.map(|storm| storm.sign().count()));
        let has_struck = || match storm {
            // With workloads left out, it may have nothing to strike.
            _ if !self.options.only.is_empty() => true,
            Some(Storm::LostPeer) => rig.has_lost_a_tier(),
            _ => storm.is_none_or(|storm| Some(storm.sign().count()) > signs),
        };
        while start.elapsed() < length || !has_struck() {
            for (weather, max_millis) in [(None, 10), (storm, 40)] {
                rig.set_weather(weather, &mut self.rng)?;
                thread::sleep(Duration::from_millis(self.rng.u64(1..max_millis)));
            }
        }
        Event::LostPeers.add((storm == Some(Storm::LostPeer) && rig.has_lost_a_tier()).into());
        rig.set_weather(None, &mut self.rng)
    }
}
