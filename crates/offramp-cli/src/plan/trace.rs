//! `offramp plan TRACE`.

use std::fmt;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use offramp::plan::{
    CyclicPlanner, Link, Machine, Plan, Planner, Simulation, Timeline, Trace, check, lower_bound,
    simulate, timeline,
};
use offramp::report::Report;
use offramp_util::duration;
use serde::Serialize;

use crate::files::{read_text, save};

const MAX_FILE_BYTES: u64 = 256 << 20;
/// Two times count as different if one is more than this many times the other.
const NOTICEABLE: f64 = 1.01;
/// A link is the limit when a pass takes more than this many times its compute.
const LINK_BOUND: f64 = 1.1;

/// The trace to plan, and the files to write.
pub(super) struct Request<'a> {
    pub(super) trace: &'a Path,
    pub(super) passes: usize,
    pub(super) timeline: Option<&'a Path>,
    pub(super) report: Option<&'a Path>,
    pub(super) chrome_trace: Option<&'a Path>,
}

pub(super) fn read_machine(path: &Path) -> Result<Machine> {
    Machine::from_json(&read_text(path, MAX_FILE_BYTES)?)
        .with_context(|| path.display().to_string())
}

pub(super) fn run(request: &Request, machine: &Machine, json: bool) -> Result<()> {
    let title = request.trace.display().to_string();
    let trace = Trace::from_json(&read_text(request.trace, MAX_FILE_BYTES)?)
        .with_context(|| title.clone())?;
    ensure!(!trace.steps().is_empty(), "{title}: the trace has no steps");
    let plan = CyclicPlanner::default().plan(&trace, machine)?;
    check(&plan, &trace, machine)?;
    let timeline = timeline(&plan, &trace, machine, request.passes)?;
    let summary = Summary::new(&plan, &trace, machine, &timeline)?;

    let report = Report::new(title, &trace, machine, &timeline)?;
    save(request.timeline, || timeline.to_json(&trace, machine))?;
    save(request.chrome_trace, || report.chrome_trace())?;
    save(request.report, || {
        let report = report.simulated_speed_curve("passes/s");
        summary
            .headlines()
            .into_iter()
            .fold(report, |report, (name, value)| report.fact(name, value))
            .html()
    })?;
    let text = if json { serde_json::to_string(&summary)? + "\n" } else { summary.to_string() };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

/// The JSON document, and the table that shows it. Times and traffic are of one warm pass.
#[derive(Serialize)]
struct Summary {
    tensors: usize,
    steps: usize,
    live_bytes: u64,
    persistent_bytes: u64,
    pass_seconds: f64,
    compute_seconds: f64,
    lower_bound_seconds: f64,
    limited_by: String,
    /// The link that steps wait for most, if they wait noticeably.
    waits_for: Option<String>,
    tiers: Vec<TierSummary>,
    links: Vec<LinkSummary>,
    /// The best first.
    would_help: Vec<Remedy>,
}

#[derive(Serialize)]
struct TierSummary {
    name: String,
    bytes: u64,
    peak_bytes: u64,
    /// Of the persistent tensors, what has its nearest copy here between passes.
    placed_bytes: u64,
}

#[derive(Serialize)]
struct LinkSummary {
    name: String,
    bytes: u64,
    busy_seconds: f64,
}

#[derive(Serialize)]
struct Remedy {
    change: String,
    /// A full search for the changed machine may find more.
    speedup: f64,
}

/// What doubling one tier, or the links between two, would gain. It is a quick look: the same plan
/// on faster links, and a first plan for a larger tier.
fn remedies(plan: &Plan, trace: &Trace, machine: &Machine, pass_seconds: f64) -> Vec<Remedy> {
    let (tiers, mut remedies) = (machine.tiers(), Vec::<Remedy>::new());
    let mut consider = |change, plan: &Plan, changed: &Machine| {
        let timing = simulate(plan, trace, changed).ok();
        let speedup = timing.map(|timing| pass_seconds / timing.pass_seconds);
        remedies.extend(
            speedup
                .filter(|&speedup| speedup > NOTICEABLE)
                .map(|speedup| Remedy { change, speedup }),
        );
    };
    for (index, tier) in tiers.iter().enumerate().take(tiers.len() - 1) {
        let mut larger = machine.clone();
        larger.set_tier_bytes(index, tier.bytes.saturating_mul(2));
        if let Ok(plan) = CyclicPlanner::default().max_attempts(1).plan(trace, &larger) {
            consider(format!("{} twice as large", tier.name), &plan, &larger);
        }
    }
    for inward in machine.links().iter().filter(|link| link.from > link.to) {
        let ends = |link: &Link| (link.from.max(link.to), link.from.min(link.to));
        let faster = with_doubled_rates(machine, |link| ends(link) == ends(inward));
        let (near, far) = (&tiers[inward.to].name, &tiers[inward.from].name);
        consider(format!("twice the rate between {near} and {far}"), plan, &faster);
    }
    remedies.sort_by(|a, b| b.speedup.total_cmp(&a.speedup));
    remedies
}

/// The link that the plan waits for most, which need not be the busiest.
fn limiting_link(
    plan: &Plan,
    trace: &Trace,
    machine: &Machine,
    timing: &Simulation,
) -> Option<usize> {
    let used =
        machine.links().iter().enumerate().filter(|&(index, _)| timing.link_bytes[index] > 0);
    let outcomes = used.filter_map(|(index, link)| {
        let faster = with_doubled_rates(machine, |other| other == link);
        Some((index, simulate(plan, trace, &faster).ok()?.pass_seconds))
    });
    let telling = outcomes.filter(|&(_, seconds)| NOTICEABLE * seconds < timing.pass_seconds);
    telling.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(index, _)| index).or(timing.busiest_link())
}

fn with_doubled_rates(machine: &Machine, is_chosen: impl Fn(&Link) -> bool) -> Machine {
    let mut faster = Machine::default();
    machine.tiers().iter().for_each(|tier| _ = faster.add_tier(&tier.name, tier.bytes));
    for mut link in machine.links().iter().copied() {
        link.bytes_per_second *= if is_chosen(&link) { 2.0 } else { 1.0 };
        faster.add_link(link);
    }
    faster
}

impl Summary {
    fn new(plan: &Plan, trace: &Trace, machine: &Machine, timeline: &Timeline) -> Result<Self> {
        let (timing, bound) = (simulate(plan, trace, machine)?, lower_bound(trace, machine)?);
        let mut placed = vec![0; machine.tiers().len()];
        for (tensor, places) in trace.tensors().iter().zip(&plan.between_passes) {
            places.first().into_iter().for_each(|place| placed[place.tier] += tensor.bytes);
        }
        let tiers = machine.tiers().iter().zip(timeline.peak_bytes(trace, machine)).zip(placed);
        let tiers = tiers.map(|((tier, peak_bytes), placed_bytes)| TierSummary {
            name: tier.name.clone(),
            bytes: tier.bytes,
            peak_bytes,
            placed_bytes,
        });
        let links = (0..machine.links().len()).map(|link| LinkSummary {
            name: machine.link_name(link),
            bytes: timing.link_bytes[link],
            busy_seconds: timing.link_seconds[link],
        });
        let stalls = timing.pass_seconds > NOTICEABLE * timing.compute_seconds;
        let limit = stalls.then(|| limiting_link(plan, trace, machine, &timing)).flatten();
        let waits_for = limit.map(|link| machine.link_name(link));
        let is_link_bound = timing.pass_seconds > LINK_BOUND * timing.compute_seconds;
        let persistent = trace.tensors().iter().filter(|tensor| tensor.persistent);
        Ok(Self {
            tensors: trace.tensors().len(),
            steps: trace.steps().len(),
            live_bytes: trace.peak_bytes(),
            persistent_bytes: persistent.map(|tensor| tensor.bytes).sum(),
            pass_seconds: timing.pass_seconds,
            compute_seconds: timing.compute_seconds,
            lower_bound_seconds: bound,
            limited_by: waits_for.clone().filter(|_| is_link_bound).unwrap_or("compute".into()),
            waits_for,
            tiers: tiers.collect(),
            links: links.collect(),
            would_help: if stalls {
                remedies(plan, trace, machine, timing.pass_seconds)
            } else {
                Vec::new()
            },
        })
    }

    fn headlines(&self) -> Vec<(&'static str, String)> {
        let share =
            if self.pass_seconds > 0.0 { self.compute_seconds / self.pass_seconds } else { 1.0 };
        let limit = match self.waits_for.as_ref().filter(|&link| *link != self.limited_by) {
            Some(link) => {
                format!("compute, with {:.0}% waiting, most for {link}", 100.0 * (1.0 - share))
            }
            None => self.limited_by.clone(),
        };
        vec![
            ("per pass", duration(self.pass_seconds)),
            ("speed", format!("{:.1}% of that with unlimited memory", 100.0 * share)),
            ("lower bound", duration(self.lower_bound_seconds)),
            ("limited by", limit),
        ]
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Tier names come from a file, and must not drive the terminal.
        let mut row =
            |name: &str, value: String| writeln!(f, "{name:<13}{}", offramp_util::printable(value));
        let (steps, tensors, live) = (self.steps, self.tensors, ByteSize(self.live_bytes));
        row("trace", format!("{steps} steps on {tensors} tensors, up to {live} alive at once"))?;
        self.headlines().into_iter().try_for_each(|(name, value)| row(name, value))?;
        for (index, tier) in self.tiers.iter().enumerate() {
            let holds = match index + 1 == self.tiers.len() {
                true => {
                    format!("home to the {} of persistent tensors", ByteSize(self.persistent_bytes))
                }
                false => format!("keeps {} between passes", ByteSize(tier.placed_bytes)),
            };
            let (peak, bytes) = (ByteSize(tier.peak_bytes), ByteSize(tier.bytes));
            row("memory", format!("{}: peak {peak} of {bytes}; {holds}", tier.name))?;
        }
        for link in self.links.iter().filter(|link| link.bytes > 0) {
            let (bytes, busy) = (ByteSize(link.bytes), duration(link.busy_seconds));
            row("moved", format!("{}: {bytes} a pass, in {busy}", link.name))?;
        }
        for Remedy { change, speedup } in &self.would_help {
            row("would help", format!("{change}: {speedup:.2} times as fast"))?;
        }
        Ok(())
    }
}
