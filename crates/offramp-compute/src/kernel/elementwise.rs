//! The loops around the products, in plain Rust that the compiler vectorises.

use std::iter::zip;

use super::tiles::LANES;
use crate::InstructionSet;

/// Adds the rows of `values` to `output` in turn, each times its weight. So splitting them changes no bit.
pub fn add_weighted(weights: &[f32], values: &[f32], output: &mut [f32]) {
    InstructionSet::best().run(
        #[inline(always)]
        || {
            // The wider a group, the more of its additions overlap.
            let done = add_in_groups::<{ 8 * LANES }>(weights, values, output, 0);
            let done = add_in_groups::<LANES>(weights, values, output, done);
            add_in_groups::<1>(weights, values, output, done);
        },
    );
}

/// Does that for whole groups of columns from `first` on, and returns where they end.
#[inline(always)]
fn add_in_groups<const WIDTH: usize>(
    weights: &[f32],
    values: &[f32],
    output: &mut [f32],
    mut first: usize,
) -> usize {
    let columns = output.len();
    for group in output[first..].as_chunks_mut::<WIDTH>().0 {
        let mut sums = *group;
        for (weight, row) in zip(weights, values.chunks_exact(columns)) {
            zip(&mut sums, &row[first..][..WIDTH]).for_each(|(sum, value)| *sum += weight * value);
        }
        (*group, first) = (sums, first + WIDTH);
    }
    first
}

/// Replaces `scores` with the softmax of `scores` times `scale`.
pub fn softmax(scores: &mut [f32], scale: f32) {
    InstructionSet::best().run(
        #[inline(always)]
        || {
            let highest = fold(scores, f32::NEG_INFINITY, |a, b| if b > a { b } else { a });
            for score in &mut *scores {
                *score = exp((*score - highest) * scale);
            }
            let share = fold(scores, 0.0, |a, b| a + b).recip();
            for score in scores {
                *score *= share;
            }
        },
    );
}

/// Replaces each gate with its SiLU times its value.
///
/// # Panics
///
/// If the two differ in length.
pub fn swiglu(gates: &mut [f32], values: &[f32]) {
    assert_eq!(gates.len(), values.len());
    InstructionSet::best().run(
        #[inline(always)]
        || {
            for (gate, value) in zip(gates, values) {
                *gate = *gate / (1.0 + exp(-*gate)) * value;
            }
        },
    );
}

/// Folds lane by lane, since the compiler may not reorder floating point itself.
#[inline(always)]
fn fold(values: &[f32], start: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let ((chunks, tail), mut lanes) = (values.as_chunks::<LANES>(), [start; LANES]);
    for chunk in chunks {
        zip(&mut lanes, chunk).for_each(|(lane, &value)| *lane = combine(*lane, value));
    }
    lanes.iter().chain(tail).fold(start, |total, &value| combine(total, value))
}

/// `e^x` as a power of two times a Taylor series, with no call or branch.
///
/// It stops falling at `e^-60`, so that no product with it is subnormal, which is slow.
#[inline(always)]
fn exp(x: f32) -> f32 {
    /// Adding it rounds to an integer, which lands in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    /// The part of ln 2 that multiplies exactly.
    const LN_2_HEAD: f32 = 355.0 / 512.0;
    const LN_2_TAIL: f32 = (std::f64::consts::LN_2 - LN_2_HEAD as f64) as f32;
    const FACTORIALS: [f32; 8] = [5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0];

    let x = x.clamp(-60.0, 88.0);
    let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
    let rest = x - (shifted - ROUNDER) * LN_2_HEAD - (shifted - ROUNDER) * LN_2_TAIL;
    let mut series = 0.0;
    for factorial in FACTORIALS {
        series = series * rest + 1.0 / factorial;
    }
    series * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_is_as_accurate_as_float32_allows() {
        for x in (-60_000..88_000).map(|thousandths| thousandths as f32 / 1000.0) {
            assert!((f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs() < 2e-7, "{x}");
        }
        assert!(exp(f32::NAN).is_nan() && exp(f32::NEG_INFINITY) < 1e-26 && exp(1e9).is_finite());
    }

    #[test]
    fn weighted_sums_cover_whole_groups_and_tails() {
        for columns in [1, 12, 32, 80] {
            let values: Vec<_> = (0..3 * columns).map(|index| index as f32).collect();
            let mut output = vec![0.0; columns];
            add_weighted(&[1.0], &values, &mut output);
            add_weighted(&[0.0, 2.0], &values[columns..], &mut output);
            assert!(
                output
                    .iter()
                    .enumerate()
                    .all(|(column, &sum)| sum == (3 * column + 4 * columns) as f32)
            );
        }
    }
}
