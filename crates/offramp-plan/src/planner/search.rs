//! Tries styles, and keeps the plan that simulates fastest.

use super::program::Program;
use super::style::Style;
use super::{CyclicPlanner, Routes};
use crate::{Error, Machine, Plan, Simulation, Trace, lower_bound, simulate};

/// A plan that moves more or leaves less room for jitter has to be this much faster.
const WORTHWHILE_GAIN: f64 = 0.01;
/// Packing is tried if tensors that come back within a pass would fill this share of the first tier.
const WORTH_PACKING: f64 = 0.05;

pub(super) struct Search<'a> {
    planner: &'a CyclicPlanner,
    trace: &'a Trace,
    machine: &'a Machine,
    routes: &'a Routes,
    bound_seconds: f64,
}

pub(super) struct Attempt {
    pub(super) plan: Plan,
    timing: Simulation,
}

/// The first tier's style, and that of all the others.
type Styles = [Style; 2];

impl Attempt {
    pub(super) fn seconds(&self) -> f64 {
        self.timing.pass_seconds
    }

    fn clearly_beats(&self, other: &Self) -> bool {
        self.seconds() < other.seconds() * (1.0 - WORTHWHILE_GAIN)
    }

    fn is_near(&self, seconds: f64) -> bool {
        self.seconds() <= seconds * (1.0 + WORTHWHILE_GAIN)
    }
}

impl<'a> Search<'a> {
    pub(super) fn new(
        planner: &'a CyclicPlanner,
        trace: &'a Trace,
        machine: &'a Machine,
        routes: &'a Routes,
    ) -> Result<Self, Error> {
        Ok(Self { planner, trace, machine, routes, bound_seconds: lower_bound(trace, machine)? })
    }

    pub(super) fn run(&self) -> Result<Attempt, Error> {
        let ring = self.best_ring();
        let settled = |ring: &Attempt| ring.is_near(self.bound_seconds) || !self.is_worth_packing();
        if ring.as_ref().is_ok_and(settled) {
            return ring;
        }
        match self.best_packing() {
            Some(packed) if ring.as_ref().ok().is_none_or(|ring| packed.clearly_beats(ring)) => {
                Ok(packed)
            }
            _ => ring,
        }
    }

    /// Grows the pools for as long as that pays.
    fn best_ring(&self) -> Result<Attempt, Error> {
        let (mut best, mut misses) = (self.attempt([Style::ring(1); 2])?, 0);
        for growth in (1..32).map(|doublings| 1 << doublings) {
            let Simulation { link_seconds, compute_seconds, .. } = &best.timing;
            if misses == 3
                || best.is_near(link_seconds.iter().copied().fold(*compute_seconds, f64::max))
            {
                break;
            }
            match self.attempt([Style::ring(growth); 2]) {
                Ok(attempt) if attempt.clearly_beats(&best) => (best, misses) = (attempt, 0),
                // The pools were all of their tiers already.
                Ok(attempt) if attempt.plan == best.plan => break,
                _ => misses += 1,
            }
        }
        Ok(best)
    }

    /// Turns one knob at a time, and keeps each turn that helps.
    fn best_packing(&self) -> Option<Attempt> {
        let (mut styles, mut best) = ([Style::PACKED; 2], None::<Attempt>);
        let mut tried = Vec::new();
        let settings = Style::KNOBS.into_iter().flat_map(|(knob, values)| {
            [0, 1]
                .into_iter()
                .flat_map(move |level| values.iter().map(move |&value| Some((knob, value, level))))
        });
        for setting in [None].into_iter().chain(settings.clone()).chain(settings) {
            let near_bound = best.as_ref().is_some_and(|best| best.is_near(self.bound_seconds));
            if near_bound || tried.len() == self.planner.max_attempts {
                break;
            }
            let mut next = styles;
            if let Some((knob, value, level)) = setting {
                if level > 0 && best.as_ref().is_some_and(|best| !self.spills_further(best)) {
                    continue;
                }
                *knob(&mut next[level]) = value;
            }
            if tried.contains(&next) {
                continue;
            }
            tried.push(next);
            if let Ok(attempt) = self.attempt(next)
                && best.as_ref().is_none_or(|best| attempt.seconds() < best.seconds())
            {
                (styles, best) = (next, Some(attempt));
            }
        }
        best
    }

    fn attempt(&self, styles: Styles) -> Result<Attempt, Error> {
        let mut program = Program::new(self.trace, self.machine, self.routes);
        for &tier in self.routes.inside_out() {
            program.place_tier(tier, styles[tier.min(1)], self.planner.lookahead_bytes)?;
        }
        let plan = program.into_plan();
        Ok(Attempt { timing: simulate(&plan, self.trace, self.machine)?, plan })
    }

    /// Whether anything moves between two outer tiers, so that their style matters.
    fn spills_further(&self, attempt: &Attempt) -> bool {
        let mut links = self.machine.links.iter().zip(&attempt.timing.link_bytes);
        links.any(|(link, &bytes)| link.from > 0 && link.to > 0 && bytes > 0)
    }

    /// Without step times the simulator sees no use in overlap, and would pack the pool solid.
    fn is_worth_packing(&self) -> bool {
        // The first and the last step of each tensor, and how many use it.
        let mut lives = vec![None; self.trace.tensors.len()];
        for (index, step) in self.trace.steps.iter().enumerate() {
            for &(tensor, _) in &step.accesses {
                let (first, _, uses) = lives[tensor].unwrap_or((index, index, 0));
                lives[tensor] = Some((first, index, uses + 1));
            }
        }
        let returning = self.trace.tensors.iter().zip(lives);
        let returning = returning
            .filter(|(_, life)| life.is_some_and(|(first, last, uses)| last - first >= uses));
        let returning_bytes: u64 = returning.map(|(tensor, _)| tensor.bytes).sum();
        self.trace.steps.iter().any(|step| step.seconds > 0.0)
            && returning_bytes as f64 >= WORTH_PACKING * self.machine.tiers[0].bytes as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Access, Link, Tensor, check};

    /// A search returns only its winner, so this holds the losers to the checker too.
    #[test]
    fn every_style_gives_a_safe_plan() {
        let mut carried = 0;
        for seed in 0..4000 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let (mut machine, mut trace) = (Machine::default(), Trace::default());
            let (outer_tiers, tensors) = (rng.usize(1..5), rng.usize(1..30));
            machine.add_tier("first", rng.u64(27..90));
            for tier in 1..=outer_tiers {
                machine.add_tier("outer", if tier == outer_tiers { 400 } else { rng.u64(9..60) });
                machine.add_link(Link::new(tier, tier - 1, 1.0 + 20.0 * rng.f64(), rng.f64()));
                machine.add_link(Link::new(tier - 1, tier, 1.0 + 20.0 * rng.f64(), 0.0));
            }
            let mut filled: Vec<_> = (0..tensors).map(|_| rng.bool()).collect();
            for &persistent in &filled {
                trace.add_tensor(Tensor { bytes: rng.u64(1..10), persistent, home: None });
            }
            for _ in 0..rng.usize(1..60) {
                let count = rng.usize(..4);
                let accesses = rng.choose_multiple(0..tensors, count).into_iter().map(|tensor| {
                    let choices = [Access::Overwrite, Access::Update, Access::Read, Access::Read];
                    let allowed = if std::mem::replace(&mut filled[tensor], true) { 4 } else { 1 };
                    (tensor, choices[rng.usize(..allowed)])
                });
                let accesses: Vec<_> = accesses.collect();
                trace.add_step(rng.f64(), accesses);
            }
            let styles = [(); 2].map(|()| {
                let mut style = Style::PACKED;
                for (knob, values) in Style::KNOBS {
                    *knob(&mut style) = values[rng.usize(..values.len())];
                }
                style
            });
            let (planner, routes) = (CyclicPlanner::with_lookahead(0), Routes::choices(&machine));
            let search = Search::new(&planner, &trace, &machine, &routes[0]).unwrap();
            let checked = search
                .attempt(styles)
                .and_then(|attempt| check(&attempt.plan, &trace, &machine).map(|()| attempt));
            let attempt = checked.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            assert!(attempt.seconds() >= search.bound_seconds - 1e-9, "seed {seed}");
            carried += attempt.plan.between_passes.iter().filter(|places| places.len() > 1).count();
        }
        assert!(carried > 1000, "only {carried} tensors had two copies between passes");
    }
}
