//! What would help, found by asking again with one thing changed.

use bytesize::ByteSize;
use offramp_plan::Budget;
use serde::Serialize;

use super::{Forecast, Question};
use crate::{Error, ErrorKind};

/// A smaller gain is lost in the error band.
const MIN_GAIN: f64 = 1.05;
/// The budgets of a curve, in percent of the weights.
const CURVE_PERCENTS: [f64; 11] =
    [5.0, 10.0, 25.0, 40.0, 55.0, 70.0, 85.0, 92.0, 96.0, 99.0, 100.0];
const GIB: u64 = 1 << 30;

/// One change to the machine, and the speed that it would give.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Improvement {
    /// The change, in words.
    pub change: String,
    /// The speed after it.
    pub tokens_per_second: f64,
}

impl Question<'_> {
    /// Doubles each memory and rate in turn, and lists what beats `now`, best first.
    pub fn improvements(&self, now: &Forecast) -> Result<Vec<Improvement>, Error> {
        let mut tried = Vec::new();
        let mut attempt = |change: String, apply: &dyn Fn(&mut Self)| {
            let mut changed = self.clone();
            apply(&mut changed);
            tried.push((change, changed));
        };
        if now.limited_by == "compute" {
            attempt("compute that is twice as fast".into(), &Self::double_compute);
        }
        if !now.resident {
            self.try_more_memory(now, &mut attempt);
        }
        let names = self.setup.tier_names();
        for (link, far) in names[1..].iter().enumerate() {
            let what = if *far == "disk" { "drive" } else { "GPU link" };
            if now.links.iter().any(|used| used.name.starts_with(far)) {
                attempt(format!("a {what} that is twice as fast"), &|question| {
                    question.setup.links[link].inward.bytes_per_second *= 2.0;
                    if let Some(streaming) = &mut question.setup.streaming {
                        streaming.bytes_per_second *= 2.0;
                        streaming.seconds_per_move /= 2.0;
                    }
                });
            }
        }
        let mut found = Vec::<Improvement>::new();
        let (mut host_bytes, mut to_beat) = (self.setup.host_memory_bytes, now.tokens_per_second);
        for (change, changed) in tried {
            let Some(Forecast { tokens_per_second, .. }) = changed.answer_if_it_fits()? else {
                continue;
            };
            // Yet more host memory has to beat the smaller step.
            let is_larger = changed.setup.host_memory_bytes > host_bytes;
            if tokens_per_second
                >= MIN_GAIN * if is_larger { to_beat } else { now.tokens_per_second }
            {
                found.push(Improvement { change, tokens_per_second });
                if is_larger {
                    (host_bytes, to_beat) = (changed.setup.host_memory_bytes, tokens_per_second);
                }
            }
        }
        found.sort_by(|a, b| b.tokens_per_second.total_cmp(&a.tokens_per_second));
        Ok(found)
    }

    /// Tokens a second at the budget of `now`, and at others from a twentieth of the weights to all
    /// of them, as if the compute tier could be as large as that.
    pub fn speed_against_budget(&self, now: &Forecast) -> Result<Vec<(u64, f64)>, Error> {
        let mut roomy = self.clone();
        let setup = &mut roomy.setup;
        let first_tier = setup.gpu_memory_bytes.as_mut().unwrap_or(&mut setup.host_memory_bytes);
        *first_tier = first_tier.saturating_add(self.shape.weight_bytes());
        let mut curve = vec![(now.budget_bytes, now.tokens_per_second)];
        for share in CURVE_PERCENTS {
            let answer = roomy.clone().budget(Budget::Percent(share)).answer_if_it_fits()?;
            curve.extend(answer.map(|at| (at.budget_bytes, at.tokens_per_second)));
        }
        curve.sort_by_key(|&(bytes, _)| bytes);
        curve.dedup_by_key(|&mut (bytes, _)| bytes);
        Ok(curve)
    }

    fn answer_if_it_fits(&self) -> Result<Option<Forecast>, Error> {
        match self.answer() {
            Err(error) if error.kind() == ErrorKind::BudgetTooSmall => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    fn try_more_memory(
        &self,
        now: &Forecast,
        attempt: &mut impl FnMut(String, &dyn Fn(&mut Self)),
    ) {
        let gpu_bytes = self.setup.gpu_memory_bytes;
        if self.budget.is_some() {
            let bytes = (2 * now.budget_bytes).min(self.shape.weight_bytes());
            attempt(format!("a budget of {}", ByteSize(bytes)), &|question| {
                question.budget = Some(Budget::Bytes(bytes));
            });
        } else if let Some(bytes) = gpu_bytes.map(|bytes| bytes.saturating_mul(2)) {
            attempt(format!("{} of GPU memory", ByteSize(bytes)), &|question| {
                question.setup.gpu_memory_bytes = Some(bytes);
            });
        }
        let on_disk = now.tiers.last().map_or(0, |disk| disk.kept_bytes);
        if on_disk > 0 && (gpu_bytes.is_some() || self.budget.is_none()) {
            let has = self.setup.host_memory_bytes;
            // With the reserve that a larger memory has.
            let enough =
                has.saturating_add(on_disk + on_disk / 8).div_ceil(GIB).saturating_mul(GIB);
            let doubled = Some(has.saturating_mul(2)).filter(|&bytes| bytes < enough);
            for bytes in doubled.into_iter().chain([enough]) {
                attempt(format!("{} of RAM", ByteSize(bytes)), &|question| {
                    question.setup.host_memory_bytes = bytes;
                });
            }
        }
    }

    fn double_compute(&mut self) {
        let speed = &mut self.setup.speed;
        speed.bytes_per_second *= 2.0;
        speed.seconds_per_layer /= 2.0;
        speed.products = speed.products.map(|rates| rates.map(|rate| rate * 2.0));
    }
}
