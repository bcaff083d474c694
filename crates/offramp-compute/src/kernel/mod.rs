//! The decoder's matrix product, which widens weights as it reads them, and the loops around it.
//!
//! Each output is eight running sums along its row, added in a fixed tree, and then the row's tail.
//! No tile shape or vector width changes that, so splitting rows or tokens differently changes no
//! bit. AVX2 and AVX-512 fuse each multiplication with its addition, and give the same bits. NEON
//! and the portable code round both, and give the same bits as each other.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod elementwise;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod tiles;

pub use elementwise::{add_weighted, softmax, swiglu};
pub use tiles::Rows;
use tiles::product_in_tiles;

use crate::InstructionSet;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use crate::instructions::Kind;

/// Sets `output[row * tokens + token]` to that row times that token's `columns` inputs.
///
/// # Panics
///
/// If `output` is too short, a row has no columns, or the last row or token is incomplete.
pub fn product(rows: Rows, inputs: &[f32], output: &mut [f32]) {
    let row_bytes = rows.columns * rows.element.bytes();
    assert!(
        rows.bytes.len().is_multiple_of(row_bytes) && inputs.len().is_multiple_of(rows.columns)
    );
    product_on(InstructionSet::best(), rows, inputs, output);
}

fn product_on(set: InstructionSet, rows: Rows, inputs: &[f32], output: &mut [f32]) {
    // Each tile fills the set's registers with running sums.
    match set.0 {
        #[cfg(target_arch = "x86_64")]
        Kind::Avx2(simd) => simd.run(
            #[inline(always)]
            || product_in_tiles::<1, 3, 4>(simd, rows, inputs, output),
        ),
        #[cfg(target_arch = "x86_64")]
        Kind::Avx512(simd) => simd.run(
            #[inline(always)]
            || product_in_tiles::<2, 3, 8>(simd, rows, inputs, output),
        ),
        #[cfg(target_arch = "aarch64")]
        Kind::Neon(simd) => product_in_tiles::<1, 2, 4>(simd, rows, inputs, output),
        _ => product_in_tiles::<1, 3, 4>(portable::Portable, rows, inputs, output),
    }
}

#[cfg(test)]
mod tests {
    use std::iter::zip;

    use super::*;
    use crate::DType;

    /// One output, in the order that stored keys and values were computed in.
    fn by_definition(weights: &[f32], inputs: &[f32], is_fused: bool) -> f32 {
        let (whole, mut sums) = (inputs.len() / 8 * 8, [0.0f32; 8]);
        for (column, (weight, &input)) in zip(weights, inputs).take(whole).enumerate() {
            let sum = &mut sums[column % 8];
            *sum = if is_fused { weight.mul_add(input, *sum) } else { *sum + weight * input };
        }
        let [a, b, c, d, e, f, g, h] = sums;
        let total = ((a + e) + (c + g)) + ((b + f) + (d + h));
        zip(weights, inputs)
            .skip(whole)
            .fold(total, |total, (weight, input)| total + weight * input)
    }

    #[test]
    fn every_instruction_set_sums_in_the_one_order_whatever_the_shape() {
        let rng = &mut fastrand::Rng::with_seed(0);
        for case in 0..600 {
            let element = [DType::F32, DType::F16, DType::BF16][case % 3];
            let (count, columns, tokens) = (rng.usize(1..20), rng.usize(1..70), rng.usize(1..24));
            // The leading byte puts the rows at an odd address.
            let mut stored = vec![0];
            let mut weight = || (rng.f32() - 0.5) / (1 << rng.u8(..20)) as f32;
            (0..count * columns).for_each(|_| element.narrow(weight(), &mut stored));
            let weights = Vec::from_iter(element.widen(&stored[1..]));
            let inputs: Vec<_> = (0..tokens * columns).map(|_| rng.f32() - 0.5).collect();
            for set in InstructionSet::available() {
                let mut output = vec![f32::NAN; count * tokens];
                product_on(
                    set,
                    Rows { element, bytes: &stored[1..], columns },
                    &inputs,
                    &mut output,
                );
                let is_fused = set.name().starts_with("avx");
                for (row, results) in zip(weights.chunks(columns), output.chunks(tokens)) {
                    for (input, result) in zip(inputs.chunks(columns), results) {
                        let wanted = by_definition(row, input, is_fused);
                        assert_eq!(result.to_bits(), wanted.to_bits(), "{set:?}, case {case}");
                        let exact: f64 =
                            zip(row, input).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum();
                        assert!((f64::from(*result) - exact).abs() < 1e-5, "{set:?}, case {case}");
                    }
                }
            }
        }
    }
}
