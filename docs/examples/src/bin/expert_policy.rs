//! A new `ExpertPolicy`: keep the experts that have been chosen most often of late.

use std::error::Error;

use offramp_plan::{Expert, ExpertPolicy, ExpertTrace};

const LAYERS: usize = 8;

/// Counts that halve in about `half_life` steps of their layer.
#[derive(Debug)]
struct Fading {
    half_life: f32,
    counts: Vec<Vec<f32>>,
}

impl ExpertPolicy for Fading {
    fn reset(&mut self, layer: usize, experts: usize) {
        self.counts.resize(self.counts.len().max(layer + 1), Vec::new());
        self.counts[layer] = vec![0.0; experts];
    }

    fn route(&mut self, layer: usize, chosen: &[usize]) {
        let (counts, kept) = (&mut self.counts[layer], 0.5f32.powf(self.half_life.recip()));
        counts.iter_mut().for_each(|count| *count *= kept);
        chosen.iter().for_each(|&index| counts[index] += 1.0);
    }

    fn worth(&self, expert: Expert) -> f32 {
        self.counts[expert.layer][expert.index]
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    // A model's own routing comes from `ExpertTrace::from_json_lines`.
    let trace = ExpertTrace::synthetic(LAYERS, 64, 4, 500, 0)?;
    let (uses, capacity) = (trace.uses_by_token().iter().sum::<usize>(), 12 * LAYERS);
    let misses = |hits: Vec<usize>| uses - hits.iter().sum::<usize>();
    let fading = |half_life| Fading { half_life, counts: Vec::new() };

    let slow = misses(trace.replay_with(capacity, fading(20.0))?);
    let quick = misses(trace.replay_with(capacity, fading(0.5))?);
    let default = misses(trace.replay(capacity)?);
    assert!(slow < quick);
    println!("{slow} misses, against {quick} with a short memory and {default} by default");
    Ok(())
}
