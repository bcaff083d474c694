use std::fmt;
use std::iter::zip;

use bytesize::ByteSize;
use offramp_transfer::StoreKind;
use offramp_util::duration;
use serde::{Deserialize, Serialize};

use crate::ExpertStats;
use crate::planning::machine_of;
use crate::runtime::Runtime;
use crate::shared::Shared;
use crate::state::State;

/// A link is the limit when waiting for it makes a pass this much longer than its compute.
const NOTICEABLE_STALL: f64 = 1.1;

/// What a [`Runtime`](crate::Runtime) has done since it was built.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The writable tiers from the compute tier outward, then the sources.
    ///
    /// A detached source stays, with no capacity. In time, several are added up as one.
    pub tiers: Vec<TierStats>,
    /// Each direction between two tiers.
    pub links: Vec<LinkStats>,
    /// The time that callers spent blocked in `acquire`, summed over threads.
    pub stall_seconds: f64,
    /// The passes that have ended.
    pub passes: u64,
    /// Those of them that followed a plan from start to end.
    pub planned_passes: u64,
    /// How often a plan was given up for the online policy.
    pub departures: u64,
    /// The reason for the latest of those. Each is also a `tracing` event.
    pub last_departure: Option<String>,
    /// Why a learned order could not be planned, if the latest could not.
    pub plan_error: Option<String>,
    /// How long the latest pass took.
    pub measured_pass_seconds: Option<f64>,
    /// How long the next should take.
    pub prediction: Option<Prediction>,
    /// What routers have asked for.
    pub experts: ExpertStats,
}

/// One tier's memory, padding included.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TierStats {
    /// Its store's name.
    pub name: String,
    /// Its store's kind.
    pub kind: StoreKind,
    /// Its size.
    pub capacity_bytes: u64,
    /// What tensors and transfers occupy. Zero for a source.
    pub used_bytes: u64,
    /// The most that they have occupied.
    pub peak_bytes: u64,
    /// Why its contents are gone, if they are.
    pub lost: Option<String>,
}

/// What has crossed from one tier to another.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LinkStats {
    /// The index in [`Stats::tiers`] of the tier that it reads.
    pub from: usize,
    /// The index of the tier that it writes.
    pub to: usize,
    /// How its engine moves bytes, with the reason for any fallback.
    pub mode: String,
    /// The transfers that succeeded.
    pub transfers: u64,
    /// Those that did not.
    pub failures: u64,
    /// The bytes of those that succeeded.
    pub bytes: u64,
    /// The time with at least one transfer in flight.
    pub busy_seconds: f64,
}

/// A pass's time, from the latest pass's compute times and the links' rates so far.
///
/// Under a plan it is the simulator's answer. Without one, compute and transfers are added up.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Prediction {
    /// The whole pass.
    pub pass_seconds: f64,
    /// The caller's own part of it.
    pub compute_seconds: f64,
    /// The index in [`Stats::links`] of the link that sets the pace. `None` if compute does.
    pub limiting_link: Option<usize>,
}

/// [`Stats`] in the shape that other offloading crates use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CPUOffloadStats {
    /// The bytes now in host memory tiers.
    pub total_cpu_memory_bytes: usize,
    /// The bytes now in GPU tiers.
    pub total_gpu_memory_bytes: usize,
    /// The transfers that have ended in host memory, from a disk too.
    pub transfers_to_cpu: usize,
    /// The transfers that have ended in a GPU.
    pub transfers_to_gpu: usize,
    /// The links' busy times, summed.
    pub transfer_time_ms: f64,
}

impl From<&Stats> for CPUOffloadStats {
    fn from(stats: &Stats) -> Self {
        let used = |kind| {
            stats
                .tiers
                .iter()
                .filter(|tier| tier.kind == kind)
                .map(|tier| tier.used_bytes as usize)
                .sum()
        };
        let arrivals = |kind| {
            stats
                .links
                .iter()
                .filter(|link| stats.tiers[link.to].kind == kind)
                .map(|link| link.transfers as usize)
                .sum()
        };
        Self {
            total_cpu_memory_bytes: used(StoreKind::Host),
            total_gpu_memory_bytes: used(StoreKind::Device),
            transfers_to_cpu: arrivals(StoreKind::Host),
            transfers_to_gpu: arrivals(StoreKind::Device),
            transfer_time_ms: stats
                .links
                .iter()
                .fold(0.0, |total, link| total + link.busy_seconds * 1e3),
        }
    }
}

impl Stats {
    pub(crate) fn of(shared: &Shared) -> Self {
        let (mut stats, planned) = shared.read(|state| {
            let (memory, track) = (&state.memory, state.passes.latest_track());
            let planned = track.and_then(|track| {
                let schedule = &track.executor.as_ref()?.schedule;
                // A measured rate has the latency in it already.
                let machine = machine_of(memory, &schedule.outline.tiers, false);
                let repeats = schedule.outline.order.repeats(&track.last);
                repeats.then(|| (schedule.clone(), track.last.seconds.clone(), machine))
            });
            (Self::without_a_simulation(state), planned)
        });
        if let Some((schedule, step_seconds, machine)) = planned
            && let Some(simulation) = schedule.simulate(&step_seconds, machine.clone())
        {
            let seconds = stats.links.iter().map(|link| {
                let number =
                    |tier| schedule.outline.tiers.iter().position(|&listed| listed == tier);
                let link = machine.link_between(number(link.from)?, number(link.to)?)?;
                Some(simulation.link_seconds[link])
            });
            let seconds = Vec::from_iter(seconds.map(Option::unwrap_or_default));
            stats.prediction =
                Some(Prediction::new(simulation.pass_seconds, step_seconds.iter().sum(), &seconds));
        }
        stats
    }

    fn without_a_simulation(state: &State) -> Self {
        let (memory, passes) = (&state.memory, &state.passes);
        let tiers = memory.tiers.iter().map(|tier| TierStats {
            name: tier.name().into(),
            kind: tier.space.store().kind(),
            capacity_bytes: tier.capacity(),
            used_bytes: tier.space.used_bytes(),
            peak_bytes: tier.space.peak_bytes(),
            lost: tier.lost.clone(),
        });
        let links = memory.links().map(|(from, to, traffic)| LinkStats {
            from,
            to,
            mode: memory.tiers[from.max(to)]
                .edge
                .as_ref()
                .map(|edge| edge.engine.mode())
                .unwrap_or_default(),
            transfers: traffic.transfers,
            failures: traffic.failures,
            bytes: traffic.bytes,
            busy_seconds: traffic.busy.as_secs_f64(),
        });
        let latest = &passes.latest;
        let link_seconds = Vec::from_iter(zip(memory.links(), &latest.link_bytes).map(
            |((.., traffic), &bytes)| {
                traffic.bytes_per_second().map_or(0.0, |rate| bytes as f64 / rate)
            },
        ));
        let pass_seconds = latest.compute_seconds + link_seconds.iter().sum::<f64>();
        Self {
            tiers: tiers.collect(),
            links: links.collect(),
            stall_seconds: state.stall.as_secs_f64(),
            passes: passes.count,
            planned_passes: passes.planned_count,
            departures: passes.departures,
            last_departure: passes.last_departure.as_ref().map(ToString::to_string),
            plan_error: passes.plan_error.as_ref().map(ToString::to_string),
            measured_pass_seconds: (passes.count > 0).then_some(latest.duration.as_secs_f64()),
            prediction: (passes.count > 0)
                .then(|| Prediction::new(pass_seconds, latest.compute_seconds, &link_seconds)),
            experts: ExpertStats { cached_bytes: memory.experts.bytes[0], ..state.routes.stats },
        }
    }
}

impl Prediction {
    fn new(pass_seconds: f64, compute_seconds: f64, link_seconds: &[f64]) -> Self {
        let busiest =
            (0..link_seconds.len()).max_by(|&a, &b| link_seconds[a].total_cmp(&link_seconds[b]));
        Self {
            pass_seconds,
            compute_seconds,
            limiting_link: busiest.filter(|_| pass_seconds > compute_seconds * NOTICEABLE_STALL),
        }
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for tier in self.tiers.iter().filter(|tier| tier.peak_bytes > 0) {
            writeln!(
                f,
                "{}: {} in use, {} at most",
                tier.name,
                ByteSize(tier.used_bytes),
                ByteSize(tier.peak_bytes)
            )?;
        }
        for link in self.links.iter().filter(|link| link.transfers > 0) {
            let (from, to) = (&self.tiers[link.from].name, &self.tiers[link.to].name);
            writeln!(
                f,
                "{from} to {to}: {} in {} ({})",
                ByteSize(link.bytes),
                duration(link.busy_seconds),
                link.mode
            )?;
        }
        if let Some((measured, prediction)) =
            self.measured_pass_seconds.zip(self.prediction.as_ref())
        {
            writeln!(
                f,
                "pass: {} predicted, {} measured",
                duration(prediction.pass_seconds),
                duration(measured)
            )?;
        }
        let ExpertStats { hits, misses, cached_bytes, .. } = self.experts;
        if hits + misses > 0 {
            writeln!(
                f,
                "experts: {hits} hits, {misses} misses, {} cached",
                ByteSize(cached_bytes)
            )?;
        }
        write!(
            f,
            "{} of {} passes on a plan, {} stalled",
            self.planned_passes,
            self.passes,
            duration(self.stall_seconds)
        )
    }
}

impl Runtime {
    /// What has happened so far, and a prediction for the next pass, which takes a simulation.
    pub fn stats(&self) -> Stats {
        Stats::of(&self.shared)
    }
}
