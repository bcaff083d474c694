//! Pictures of a timeline, simulated or measured: one self-contained HTML page, and a Chrome trace.
//!
//! ```
//! use offramp_plan::{Access, CyclicPlanner, Link, Machine, Planner, Tensor, Trace, timeline};
//! use offramp_forecast::report::{Report, speed_against_budget};
//!
//! let mut machine = Machine::default();
//! let (ram, disk) = (machine.add_tier("ram", 40_000_000), machine.add_tier("disk", 1 << 40));
//! machine.add_link(Link::new(disk, ram, 2e9, 0.0));
//! let mut trace = Trace::default();
//! for layer in 0..50 {
//!     let weight = trace.add_named_tensor(format!("layer {layer}"), Tensor::persistent(2_000_000));
//!     trace.add_step(0.001, [(weight, Access::Read)]);
//! }
//!
//! let plan = CyclicPlanner::default().plan(&trace, &machine)?;
//! let timeline = timeline(&plan, &trace, &machine, 3)?;
//! let report = Report::new("Fifty layers", &trace, &machine, &timeline)?
//!     .speed_curve("passes/s", speed_against_budget(&trace, &machine));
//! assert!(report.html().contains("layer 49") && report.chrome_trace().contains("disk to ram"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod chrome;
mod curve;
mod page;

pub use curve::speed_against_budget;
use offramp_plan::{Machine, Move, Span, Tier, Timeline, Trace};
use offramp_sched::Recording;

use crate::{Error, ErrorKind};

/// A timeline, and what to say beside it. All names and facts are shown as text, never as markup.
#[derive(Clone, Debug)]
#[must_use]
pub struct Report<'a> {
    title: String,
    trace: &'a Trace,
    machine: &'a Machine,
    timeline: &'a Timeline,
    measured: bool,
    /// Empty if the trace is one pass that the timeline repeats.
    routed_passes: &'a [Span],
    facts: Vec<(String, String)>,
    pass_names: Vec<String>,
    speed_unit: String,
    speeds: Vec<(u64, f64)>,
}

#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Activity {
    Compute,
    Waiting,
    Transfer,
}

/// The steps, the waits before them, or the moves on one link.
struct Lane {
    activity: Activity,
    name: String,
    bytes_per_second: Option<f64>,
    /// Each with the index of its step or its tensor, in the order of their starts.
    spans: Vec<(Span, usize)>,
}

impl<'a> Report<'a> {
    /// A report on `timeline`, which must be about this trace and this machine.
    pub fn new(
        title: impl Into<String>,
        trace: &'a Trace,
        machine: &'a Machine,
        timeline: &'a Timeline,
    ) -> Result<Self, Error> {
        let (tensors, tiers) = (trace.tensors().len(), machine.tiers().len());
        let linked = |copy: &Move| machine.link_between(copy.from, copy.to).is_some();
        let belongs = (timeline.steps.is_empty() || !trace.steps().is_empty())
            && machine.links().iter().all(|link| link.from.max(link.to) < tiers)
            && timeline.moves.iter().all(|copy| copy.tensor < tensors && linked(copy))
            && timeline.stays.iter().all(|stay| stay.tensor < tensors && stay.tier < tiers);
        if !belongs {
            return Err(Error::new(
                ErrorKind::InvalidRequest,
                "the timeline is of another trace or machine",
            ));
        }
        Ok(Self {
            title: title.into(),
            trace,
            machine,
            timeline,
            measured: false,
            routed_passes: &[],
            facts: Vec::new(),
            pass_names: Vec::new(),
            speed_unit: String::new(),
            speeds: Vec::new(),
        })
    }

    /// A [measured](Self::measured) report on a recording. If that [has
    /// routings](Recording::has_routings), this tells its passes apart and shows their waits.
    pub fn of_recording(title: impl Into<String>, recording: &'a Recording) -> Result<Self, Error> {
        let Recording { trace, machine, timeline, routed_passes, .. } = recording;
        Ok(Self { routed_passes, ..Self::new(title, trace, machine, timeline)?.measured() })
    }

    /// Says that the timeline was measured. Otherwise it is labelled as simulated.
    pub fn measured(self) -> Self {
        Self { measured: true, ..self }
    }

    /// Adds a figure to the top of the page.
    pub fn fact(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.facts.push((name.into(), value.into()));
        self
    }

    /// Names the timeline's passes on the page, such as `Prompt` and `Token 2`. The default is `Pass 1` and so on.
    pub fn pass_names(self, names: impl IntoIterator<Item = String>) -> Self {
        Self { pass_names: names.into_iter().collect(), ..self }
    }

    /// Adds a chart of predicted speed, in `unit`, against the first tier's size in bytes.
    pub fn speed_curve(self, unit: impl Into<String>, mut speeds: Vec<(u64, f64)>) -> Self {
        speeds.retain(|(_, speed)| speed.is_finite());
        speeds.sort_by_key(|&(bytes, _)| bytes);
        Self { speed_unit: unit.into(), speeds, ..self }
    }

    /// Adds that chart from [simulations](speed_against_budget) of its own trace. Passes that had
    /// routings cannot be planned again, and get none.
    pub fn simulated_speed_curve(self, unit: impl Into<String>) -> Self {
        if !self.routed_passes.is_empty() {
            return self;
        }
        let speeds = speed_against_budget(self.trace, self.machine);
        self.speed_curve(unit, speeds)
    }

    /// One page that loads nothing else: the timeline, memory per tier, and speed against budget.
    pub fn html(&self) -> String {
        page::write(self)
    }

    /// The timeline in the Trace Event format, which Perfetto and `chrome://tracing` open.
    pub fn chrome_trace(&self) -> String {
        chrome::write(self)
    }

    /// The tiers whose use is shown. Routed passes list too little of a source for that to mean anything.
    fn tiers(&self) -> impl Iterator<Item = (usize, &Tier)> {
        self.machine.tiers().iter().enumerate().filter(|&(index, _)| {
            self.routed_passes.is_empty()
                || index == 0
                || self.machine.links().iter().any(|link| link.to == index)
        })
    }

    /// The gaps between the steps of each routed pass, with the step that follows.
    fn waits(&self) -> Vec<(Span, usize)> {
        let is_in_a_pass = |gap: &Span| {
            let pass = self.routed_passes.partition_point(|pass| pass.end <= gap.start);
            self.routed_passes.get(pass).is_some_and(|pass| pass.start <= gap.start)
        };
        let gaps = self
            .timeline
            .steps
            .windows(2)
            .map(|pair| Span { start: pair[0].end, end: pair[1].start });
        gaps.zip(1..).filter(|(gap, _)| gap.start < gap.end && is_in_a_pass(gap)).collect()
    }

    /// The steps, any waits of routed passes, then each link that carries something.
    fn lanes(&self) -> Vec<Lane> {
        let steps = self.timeline.steps.iter().copied().zip((0..self.trace.steps().len()).cycle());
        let lane = |activity, name: &str, spans| Lane {
            activity,
            name: name.into(),
            bytes_per_second: None,
            spans,
        };
        let mut lanes = vec![lane(Activity::Compute, "compute", steps.collect())];
        if !self.routed_passes.is_empty() {
            lanes.push(lane(Activity::Waiting, "waiting", self.waits()));
        }
        for (index, link) in self.machine.links().iter().enumerate() {
            let moves = self.timeline.moves.iter();
            let moves = moves.filter(|copy| (copy.from, copy.to) == (link.from, link.to));
            let mut spans: Vec<_> = moves
                .map(|&Move { tensor, start, end, .. }| (Span { start, end }, tensor))
                .collect();
            spans.sort_by(|a, b| a.0.start.total_cmp(&b.0.start));
            if !spans.is_empty() {
                lanes.push(Lane {
                    activity: Activity::Transfer,
                    name: self.machine.link_name(index),
                    bytes_per_second: Some(link.bytes_per_second),
                    spans,
                });
            }
        }
        lanes
    }
}

/// The name of a tier or a link as people say it: `disk to host` is `disk to RAM`.
pub fn plain_name(name: &str) -> String {
    let words = name.split(' ').map(|word| match word {
        "host" => "RAM",
        "gpu" => "GPU",
        other => other,
    });
    Vec::from_iter(words).join(" ")
}

/// Whole nanoseconds, so that spans that touch still do when written out.
fn nanoseconds(seconds: f64) -> u64 {
    (seconds * 1e9).round() as u64
}
