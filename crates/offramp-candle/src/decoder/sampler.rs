use std::collections::HashSet;

use fastrand::Rng;
use offramp_model::Sampling;

/// Chooses the next token from logits.
#[derive(Clone, Debug)]
pub struct Sampler {
    settings: Sampling,
    rng: Rng,
    /// The tokens of the sequence, if they are penalised.
    seen: HashSet<u32>,
}

impl Sampler {
    /// Always takes the likeliest token, and the lowest id among equals.
    pub fn greedy() -> Self {
        Self::new(0.0, 0)
    }

    /// Draws from the softmax at `temperature`, the same tokens for the same seed. Zero is greedy.
    pub fn new(temperature: f32, seed: u64) -> Self {
        let mut settings = Sampling::default();
        settings.temperature = Some(temperature);
        Self::with_settings(settings, seed, &[])
    }

    /// Applies `settings` in transformers' order: the penalty, the temperature, top-k, top-p and min-p.
    ///
    /// The penalty is on the tokens of `prompt`, and on those that this sampler has chosen.
    pub fn with_settings(settings: Sampling, seed: u64, prompt: &[u32]) -> Self {
        let seen = prompt.iter().copied().filter(|_| settings.repetition_penalty.is_some());
        Self { settings, rng: Rng::with_seed(seed), seen: seen.collect() }
    }

    /// The id of the chosen token.
    pub fn sample(&mut self, logits: &[f32]) -> u32 {
        let Some(penalty) = self.settings.repetition_penalty else { return self.choose(logits) };
        let mut logits = logits.to_vec();
        for &id in &self.seen {
            if let Some(logit) = logits.get_mut(id as usize) {
                *logit = if *logit < 0.0 { *logit * penalty } else { *logit / penalty };
            }
        }
        let id = self.choose(&logits);
        self.seen.insert(id);
        id
    }

    fn choose(&mut self, logits: &[f32]) -> u32 {
        let higher = |best: (usize, f32), (id, &logit): (usize, &f32)| {
            if logit > best.1 { (id, logit) } else { best }
        };
        let (likeliest, highest) = logits.iter().enumerate().fold((0, f32::NEG_INFINITY), higher);
        let Some(temperature) = self.settings.temperature.filter(|&temperature| temperature > 0.0)
        else {
            return likeliest as u32;
        };
        let weights =
            Vec::from_iter(logits.iter().map(|logit| ((logit - highest) / temperature).exp()));
        let (least, mut total) = (self.least_weight(&weights), 0.0);
        let running_totals = weights.iter().map(|&weight| {
            total += if weight < least { 0.0 } else { f64::from(weight) };
            total
        });
        let running_totals: Vec<_> = running_totals.collect();
        let draw = self.rng.f64() * total;
        running_totals.iter().position(|&reached| reached > draw).unwrap_or(likeliest) as u32
    }

    /// The least weight that may be drawn. The likeliest token's is 1.
    fn least_weight(&self, weights: &[f32]) -> f32 {
        let Sampling { top_k, top_p, min_p, .. } = self.settings;
        let mut least = min_p.unwrap_or(0.0).min(1.0);
        if top_k.is_none() && top_p.is_none() {
            return least;
        }
        let (mut kept, heavier_first) = (weights.to_vec(), |a: &f32, b: &f32| b.total_cmp(a));
        if let Some(count) = top_k.filter(|&count| (1..kept.len()).contains(&(count as usize))) {
            let last = *kept.select_nth_unstable_by(count as usize - 1, heavier_first).1;
            kept.retain(|&weight| weight >= last);
            least = least.max(last);
        }
        if let Some(share) = top_p {
            kept.sort_unstable_by(heavier_first);
            let mut missing = f64::from(share) * kept.iter().copied().map(f64::from).sum::<f64>();
            let last = kept.into_iter().find(|&weight| {
                missing -= f64::from(weight);
                missing <= 0.0
            });
            least = least.max(last.unwrap_or(0.0));
        }
        least
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn with(change: impl Fn(&mut Sampling), prompt: &[u32]) -> Sampler {
        let mut settings = Sampling::default();
        change(&mut settings);
        Sampler::with_settings(settings, 0, prompt)
    }

    #[test]
    fn each_filter_keeps_the_tokens_that_transformers_keeps() {
        let logits = [0.1f32, 0.4, 0.05, 0.25, 0.2].map(f32::ln);
        for (filters, kept) in [
            ((None, None, None), &[0, 1, 2, 3, 4][..]),
            ((Some(2), None, None), &[1, 3]),
            ((Some(9), Some(1.0), Some(0.0)), &[0, 1, 2, 3, 4]),
            ((None, Some(0.0), None), &[1]),
            ((None, Some(0.7), None), &[1, 3, 4]),
            // The share is of what top-k left.
            ((Some(3), Some(0.7), None), &[1, 3]),
            ((None, None, Some(0.2)), &[0, 1, 3, 4]),
            ((None, Some(0.7), Some(0.55)), &[1, 3]),
        ] {
            let set = |it: &mut Sampling| {
                (it.temperature, (it.top_k, it.top_p, it.min_p)) = (Some(1.0), filters)
            };
            let mut sampler = with(set, &[]);
            let drawn = BTreeSet::from_iter((0..500).map(|_| sampler.sample(&logits)));
            assert!(drawn.iter().eq(kept), "{filters:?}: {drawn:?}");
        }
    }

    #[test]
    fn the_penalty_is_on_the_prompt_and_on_what_was_chosen_and_counts_once() {
        let mut sampler = with(|it| it.repetition_penalty = Some(2.0), &[0, 0, 99]);
        assert_eq!([(); 3].map(|()| sampler.sample(&[4.0, 3.0, 2.5, 1.9])), [1, 2, 0]);
        assert_eq!(sampler.sample(&[-1.0, -1.0, -1.0, -1.5]), 3);
    }

    #[test]
    fn greedy_takes_the_first_of_the_highest() {
        assert_eq!(Sampler::greedy().sample(&[1.0, f32::NAN, 3.0, 3.0]), 2);
    }

    #[test]
    fn draws_follow_the_softmax_at_the_temperature() {
        let (mut sampler, mut counts) = (Sampler::new(2.0, 0), [0u32; 3]);
        (0..8000).for_each(|_| {
            counts[sampler.sample(&[0.0, f32::NEG_INFINITY, 9f32.ln()]) as usize] += 1
        });
        assert!(counts[0].abs_diff(2000) < 150 && counts[1] == 0, "{counts:?}");
    }
}
