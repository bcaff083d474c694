use fastrand::Rng;

/// Chooses the next token from logits.
#[derive(Clone, Debug)]
pub struct Sampler {
    temperature: f32,
    rng: Rng,
}

impl Sampler {
    /// Always takes the likeliest token, and the lowest id among equals.
    pub fn greedy() -> Self {
        Self::new(0.0, 0)
    }

    /// Draws from the softmax at `temperature`, the same tokens for the same seed. Zero is greedy.
    pub fn new(temperature: f32, seed: u64) -> Self {
        Self { temperature, rng: Rng::with_seed(seed) }
    }

    /// The id of the chosen token.
    pub fn sample(&mut self, logits: &[f32]) -> u32 {
        let higher = |best: (usize, f32), (id, &logit): (usize, &f32)| {
            if logit > best.1 { (id, logit) } else { best }
        };
        let (likeliest, highest) = logits.iter().enumerate().fold((0, f32::NEG_INFINITY), higher);
        if self.temperature <= 0.0 {
            return likeliest as u32;
        }
        let mut total = 0.0;
        let running_totals = logits.iter().map(|logit| {
            total += f64::from(((logit - highest) / self.temperature).exp());
            total
        });
        let running_totals: Vec<_> = running_totals.collect();
        let draw = self.rng.f64() * total;
        running_totals.iter().position(|&reached| reached > draw).unwrap_or(likeliest) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::Sampler;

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
