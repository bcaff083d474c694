//! The default policy. An expert is worth the chance that its layer's next step chooses it, divided
//! by the wait until that step.
//!
//! The chance is a weighted mean of several predictors, each of which shares a total of 1 among a
//! layer's experts. The weights are learned as a mixture's are, by online expectation-maximisation:
//! each chosen expert credits the predictors in proportion to what they gave it.

use std::array::from_fn;

use super::sequels::Sequels;
use super::{Expert, ExpertPolicy};

/// Each of these predictors is an expert's share of about so many latest steps.
const SPANS: [f32; 6] = [1.0, 3.0, 12.0, 48.0, 256.0, 4096.0];
/// The place of the predictor that [`Sequels`] gives, after those.
const SEQUEL: usize = SPANS.len();
/// A number for each predictor.
type Predictors = [f32; SEQUEL + 1];
/// The span that says how common an expert is.
const USUAL: usize = 4;

/// A layer's weights remember about so many chosen experts, and those of all layers together so many.
const LAYER_MEMORY: f32 = 500.0;
const SHARED_MEMORY: f32 = 1000.0;
/// In a layer's weights, the shared ones count as so many chosen experts.
const SHARED_CREDIT: f32 = 300.0;
/// The part of an even share that every predictor is credited with, so that luck earns little.
const EVEN_PART: f32 = 0.2;
/// No predictor's credit decays below this, so that it can come back when the routing changes.
const LEAST_CREDIT: f32 = 1.0;
/// Keeps decaying shares out of the denormal numbers, which are slow.
const LEAST_SHARE: f32 = 1e-12;

/// A layer's first step is taken for a prompt or a batch if it names more experts than this.
const WIDEST_TOKEN: f32 = 16.0;
/// A layer's usual width is the mean of about so many steps, and grows by at most this part in one.
const WIDTH_SPAN: f32 = 16.0;
const WIDTH_GROWTH: f32 = 0.03;

#[derive(Debug)]
pub(super) struct Likelihood {
    layers: Vec<Layer>,
    /// Time is a count of routing steps.
    now: u64,
    /// What each predictor has earned in all layers, which is where a new layer starts.
    credit: Predictors,
    /// The latest choice: each expert once, with its share of it. Kept for its allocation.
    choice: Vec<(usize, f32)>,
}

#[derive(Debug, Default)]
struct Layer {
    /// What each predictor gives each expert.
    shares: Vec<Predictors>,
    /// Each expert's chance of being chosen next. It is 0 until the expert has been chosen.
    chances: Vec<f32>,
    sequels: Sequels,
    /// What each predictor has earned in this layer.
    credit: Predictors,
    /// How much of each span the steps so far fill.
    filled: [f32; SEQUEL],
    /// How many experts have ever been chosen.
    seen: usize,
    /// How many experts a step usually chooses. A prompt hardly moves it.
    width: f32,
    /// How many steps its choices have counted as.
    steps: f32,
    /// When it was last routed, or 0.
    routed: u64,
    /// The latest three times between its steps.
    intervals: Option<[f32; 3]>,
    /// Their median, which one pause does not move.
    period: f32,
}

impl Default for Likelihood {
    fn default() -> Self {
        Self { layers: Vec::new(), now: 0, credit: [5.0; _], choice: Vec::new() }
    }
}

impl ExpertPolicy for Likelihood {
    fn reset(&mut self, layer: usize, experts: usize) {
        self.layers.resize_with(self.layers.len().max(layer + 1), Layer::default);
        self.layers[layer] = Layer {
            shares: vec![[0.0; _]; experts],
            chances: vec![0.0; experts],
            sequels: Sequels::new(experts),
            period: 1.0,
            ..Layer::default()
        };
    }

    fn route(&mut self, layer: usize, chosen: &[usize]) {
        let runs = chosen.chunk_by(|a, b| a == b);
        self.choice.clear();
        self.choice.extend(runs.map(|run| (run[0], run.len() as f32 / chosen.len() as f32)));
        self.now += 1;
        let layers = self.layers.len();
        let layer = &mut self.layers[layer];
        layer.tick(self.now, layers);
        let trust = layer.trust(&self.choice);
        layer.learn(&self.choice, trust, &mut self.credit);
        layer.count(&self.choice, trust);
        layer.predict(&self.choice, &self.credit);
    }

    fn worth(&self, expert: Expert) -> f32 {
        let layer = &self.layers[expert.layer];
        // A layer that is overdue is expected to stay away for as long again.
        let wait = (layer.period - (self.now - layer.routed) as f32).abs();
        // The next step is not the expert's only use, so one more round is added.
        layer.chances[expert.index] / (wait + layer.period)
    }
}

impl Layer {
    /// Notes the time of a step. Until its second, a layer is taken to have its turn among `layers`.
    fn tick(&mut self, now: u64, layers: usize) {
        self.period = layers as f32;
        if self.routed > 0 {
            let latest = (now - self.routed) as f32;
            let [_, a, b] = self.intervals.unwrap_or([latest; 3]);
            self.intervals = Some([a, b, latest]);
            self.period = latest.clamp(a.min(b), a.max(b));
        }
        self.routed = now;
    }

    /// How much of a step this choice counts as. One that is wider than usual and leaves out few
    /// experts is a prompt's, and says next to nothing about the tokens after it.
    fn trust(&mut self, choice: &[(usize, f32)]) -> f32 {
        let width = choice.len() as f32;
        if self.seen == 0 {
            self.width = width.min(WIDEST_TOKEN);
        }
        self.seen += choice.iter().filter(|&&(index, _)| self.chances[index] == 0.0).count();
        let covered = width / self.seen as f32;
        let most = self.width * WIDTH_GROWTH * (1.0 - covered);
        self.width += ((width - self.width) / WIDTH_SPAN).min(most);
        let trust = (1.0 - covered * (1.0 - self.width / width)).powi(4).clamp(1e-6, 1.0);
        self.steps += trust;
        trust
    }

    /// The credits to the power of 9/8, which tells predictors that are nearly as good apart sooner.
    fn weights(&self, shared: &Predictors) -> Predictors {
        let shared = normalized(*shared);
        let credit: Predictors = from_fn(|at| self.credit[at] + SHARED_CREDIT * shared[at]);
        normalized(credit.map(|credit| credit * credit.sqrt().sqrt().sqrt()))
    }

    /// Credits the predictors that saw this choice coming.
    fn learn(&mut self, choice: &[(usize, f32)], trust: f32, shared: &mut Predictors) {
        let (weights, even) = (self.weights(shared), EVEN_PART / self.seen as f32);
        for &(index, _) in choice.iter().filter(|&&(index, _)| self.chances[index] > 0.0) {
            let earned = normalized(from_fn(|at| weights[at] * (self.shares[index][at] + even)));
            for (credit, memory) in [(&mut self.credit, LAYER_MEMORY), (shared, SHARED_MEMORY)] {
                let kept = 1.0 - trust / memory;
                *credit = from_fn(|at| (credit[at] * kept + trust * earned[at]).max(LEAST_CREDIT));
            }
        }
    }

    /// Takes the choice into every predictor.
    fn count(&mut self, choice: &[(usize, f32)], trust: f32) {
        let mut rates: Predictors = [0.0; _];
        for ((rate, filled), span) in rates.iter_mut().zip(&mut self.filled).zip(SPANS) {
            *filled += trust / span * (1.0 - *filled);
            *rate = (trust / span / *filled).min(1.0);
        }
        for shares in &mut self.shares {
            *shares = from_fn(|at| shares[at] * (1.0 - rates[at]) + LEAST_SHARE);
        }
        for &(index, share) in choice {
            self.shares[index] = from_fn(|at| self.shares[index][at] + rates[at] * share);
        }
        if trust >= 0.25 {
            let usual = |index: usize| self.shares[index][USUAL];
            let (votes, total) = self.sequels.follow(choice, usual);
            // With no like step to go by, it falls back on what is usual.
            let scale = (total + Sequels::FAINT_VOTE).recip();
            for (shares, vote) in self.shares.iter_mut().zip(votes) {
                shares[SEQUEL] = (vote + Sequels::FAINT_VOTE * shares[USUAL]) * scale;
            }
        }
    }

    fn predict(&mut self, choice: &[(usize, f32)], shared: &Predictors) {
        let weights = self.weights(shared).map(|weight| weight * self.width);
        // A layer that has seen only prompts yields to those that have decoded.
        let certainty = self.steps / (self.steps + 0.25);
        choice.iter().for_each(|&(index, _)| self.chances[index] = 1.0);
        for (chance, shares) in self.chances.iter_mut().zip(&self.shares) {
            let mean: f32 = shares.iter().zip(weights).map(|(share, weight)| share * weight).sum();
            *chance = if *chance > 0.0 { mean.min(1.0) * certainty } else { 0.0 };
        }
    }
}

fn normalized(values: Predictors) -> Predictors {
    let scale = values.iter().sum::<f32>().recip();
    values.map(|value| value * scale)
}
