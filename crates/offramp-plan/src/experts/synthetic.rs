use super::ExpertTrace;
use super::trace::{MAX_EXPERTS, MAX_LAYERS, Recorder};
use crate::Error;
use crate::error::require;

/// The parts of the variance of an expert's score that never change, and that drift. The rest is new
/// for each token. These and the persistence are fitted to real routers: see docs/benchmarks.md.
const SKEW: f32 = 0.4;
const DRIFT: f32 = 0.2;
/// The part of the drift that one token hands to the next.
const PERSISTENCE: f32 = 0.95;

impl ExpertTrace {
    /// A made-up routing, in which each token chooses `chosen` of each layer's `experts`.
    ///
    /// As with real routers, some experts are always popular, and others for a while. `seed` varies
    /// which. The limits on layers and experts are those of [a file](Self::from_json_lines).
    pub fn synthetic(
        layers: usize,
        experts: usize,
        chosen: usize,
        tokens: usize,
        seed: u64,
    ) -> Result<Self, Error> {
        require!(
            (1..=MAX_LAYERS).contains(&layers)
                && (1..=experts).contains(&chosen)
                && experts <= MAX_EXPERTS,
            InvalidData,
            "cannot choose {chosen} of {experts} experts in {layers} layers: the limits are {MAX_EXPERTS} experts and {MAX_LAYERS} layers, and at least 1 of each"
        );
        let mut state = seed;
        let mut normal = |variance: f32| {
            // Knuth's 64-bit linear congruential generator. Four of its bytes add up to nearly a bell.
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            let sum: u32 = state.to_be_bytes()[..4].iter().map(|&byte| u32::from(byte)).sum();
            (sum as f32 - 510.0) / 147.8 * variance.sqrt()
        };
        let mut leanings =
            Vec::from_iter((0..layers * experts).map(|_| (normal(SKEW), normal(DRIFT))));
        let (mut recorder, mut scores) = (Recorder::new(layers), Vec::new());
        for _ in 0..tokens {
            for layer in leanings.chunks_mut(experts) {
                scores.clear();
                scores.extend(layer.iter_mut().zip(0..).map(|((skew, drift), id)| {
                    *drift = PERSISTENCE * *drift + normal(DRIFT * (1.0 - PERSISTENCE.powi(2)));
                    (*skew + *drift + normal(1.0 - SKEW - DRIFT), id)
                }));
                scores.select_nth_unstable_by(chosen - 1, |a, b| b.0.total_cmp(&a.0));
                recorder.add(scores[..chosen].iter().map(|&(_, id)| id))?;
            }
        }
        Ok(recorder.finish())
    }
}
