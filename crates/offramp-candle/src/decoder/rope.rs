//! Rotary position embeddings, in float32 like transformers, so that long contexts round alike.

use std::f32::consts::TAU;
use std::iter::zip;
use std::ops::Range;

use offramp_model::{Hyperparameters, Ramp, Rope};

/// As stored keys have it.
pub(super) fn name(Rope { theta, factor, ramp, .. }: Rope) -> String {
    let ramp = ramp.map(|Ramp { context, slowed_below_turns, kept_above_turns }| {
        format!("/{context:e}/{slowed_below_turns:e}/{kept_above_turns:e}")
    });
    format!("{theta:e}/{factor:e}{}", ramp.unwrap_or_default())
}

/// The sine and cosine for each of a head's pairs, position by position.
pub(super) fn turns(model: &Hyperparameters, positions: Range<usize>) -> Vec<(f32, f32)> {
    let frequencies: Vec<_> =
        (0..model.head_size / 2).map(|pair| frequency(model.rope, pair, model.head_size)).collect();
    positions
        .flat_map(|position| {
            frequencies.iter().map(move |frequency| (position as f32 * frequency).sin_cos())
        })
        .collect()
}

fn frequency(Rope { theta, factor, ramp, .. }: Rope, pair: usize, head_size: usize) -> f32 {
    let plain = 1.0 / theta.powf((2 * pair) as f32 / head_size as f32);
    let kept = ramp.map_or(0.0, |Ramp { context, slowed_below_turns, kept_above_turns }| {
        ((context * plain / TAU - slowed_below_turns) / (kept_above_turns - slowed_below_turns))
            .clamp(0.0, 1.0)
    });
    (1.0 - kept) * plain / factor + kept * plain
}

/// Turns every head of every token. A pair is an element of a head's first half and its twin in the second.
pub(super) fn rotate(heads: &mut [f32], head_size: usize, turns: &[(f32, f32)]) {
    let token_size = heads.len() / (turns.len() / (head_size / 2));
    for (token, turns) in zip(heads.chunks_mut(token_size), turns.chunks(head_size / 2)) {
        for head in token.chunks_mut(head_size) {
            let (first, second) = head.split_at_mut(head_size / 2);
            for ((a, b), (sin, cos)) in zip(zip(first, second), turns) {
                (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
            }
        }
    }
}
