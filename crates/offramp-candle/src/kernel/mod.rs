//! The widening matrix product, written once over eight lanes.
//!
//! Each output is eight running sums along its row, added in a fixed tree, and then the row's tail.
//! No tile shape changes that, which is why splitting rows or tokens differently changes no bit.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod elementwise;
mod portable;

use std::iter::zip;

pub(crate) use elementwise::{add_weighted, softmax, swiglu};

use crate::element::Element;

const LANES: usize = 8;

/// Rows of weights, as they are stored.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    pub(crate) element: Element,
    pub(crate) bytes: &'a [u8],
    pub(crate) columns: usize,
}

/// Sets `output[row * tokens + token]` to that row times that token's `columns` inputs.
pub(crate) fn product(rows: Rows, inputs: &[f32], output: &mut [f32]) {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = avx2::Avx2::detect() {
        return simd.run(
            #[inline(always)]
            || product_with(simd, rows, inputs, output),
        );
    }
    product_with(portable::Portable, rows, inputs, output);
}

/// Runs `work`, which must be inlined, compiled for the widest vectors that the processor has.
#[inline(always)]
fn vectorised(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = avx2::Avx2::detect() {
        return simd.run(work);
    }
    work();
}

trait Simd: Copy {
    type Vector: Copy;

    fn load(self, values: &[f32; LANES]) -> Self::Vector;
    /// `BYTES` is eight elements.
    fn widen<const BYTES: usize>(self, element: Element, bytes: &[u8; BYTES]) -> Self::Vector;
    fn multiply_add(self, a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector;
    fn sum(self, vector: Self::Vector) -> f32;
    fn prefetch(self, _address: *const u8) {}
}

#[inline(always)]
fn product_with(simd: impl Simd, rows: Rows, inputs: &[f32], output: &mut [f32]) {
    // Naming the element in each arm makes it a constant in that copy of the loops.
    match rows.element {
        Element::F32 => tiles::<32>(simd, Rows { element: Element::F32, ..rows }, inputs, output),
        Element::F16 => tiles::<16>(simd, Rows { element: Element::F16, ..rows }, inputs, output),
        Element::Bf16 => tiles::<16>(simd, Rows { element: Element::Bf16, ..rows }, inputs, output),
    }
}

/// Three rows by four tokens fills sixteen registers. One token is bound by memory instead.
#[inline(always)]
fn tiles<const BYTES: usize>(simd: impl Simd, rows: Rows, inputs: &[f32], output: &mut [f32]) {
    let tokens = inputs.len() / rows.columns;
    for token in (0..tokens - tokens % 4).step_by(4) {
        strip::<BYTES, 3, 4>(simd, rows, inputs, token, output);
    }
    for token in tokens - tokens % 4..tokens {
        strip::<BYTES, 4, 1>(simd, rows, inputs, token, output);
    }
}

#[inline(always)]
fn strip<const BYTES: usize, const ROWS: usize, const TOKENS: usize>(
    simd: impl Simd,
    rows: Rows,
    inputs: &[f32],
    token: usize,
    output: &mut [f32],
) {
    let (columns, row_bytes) = (rows.columns, rows.columns * rows.element.bytes());
    let (count, tokens) = (rows.bytes.len() / row_bytes, inputs.len() / columns);
    let inputs: [&[f32]; TOKENS] =
        std::array::from_fn(|index| &inputs[(token + index) * columns..][..columns]);
    for first in (0..count).step_by(ROWS) {
        // A tile that hangs over the end repeats the last row.
        let indices: [usize; ROWS] = std::array::from_fn(|index| (first + index).min(count - 1));
        let weights = indices.map(|row| &rows.bytes[row * row_bytes..][..row_bytes]);
        let sums = tile::<_, BYTES, ROWS, TOKENS>(simd, rows.element, weights, inputs);
        for (row, sums) in zip(indices, sums) {
            output[row * tokens + token..][..TOKENS].copy_from_slice(&sums);
        }
    }
}

/// Plain indexed loops are what keeps the sums in registers.
#[inline(always)]
fn tile<S: Simd, const BYTES: usize, const ROWS: usize, const TOKENS: usize>(
    simd: S,
    element: Element,
    weights: [&[u8]; ROWS],
    inputs: [&[f32]; TOKENS],
) -> [[f32; TOKENS]; ROWS] {
    let (steps, zero) = (inputs[0].len() / LANES, simd.load(&[0.0; LANES]));
    let (mut weight_chunks, mut input_chunks) = ([&[][..]; ROWS], [&[][..]; TOKENS]);
    for row in 0..ROWS {
        weight_chunks[row] = &weights[row].as_chunks::<BYTES>().0[..steps];
    }
    for token in 0..TOKENS {
        input_chunks[token] = &inputs[token].as_chunks::<LANES>().0[..steps];
    }
    let next_tile = weights[0].as_ptr().wrapping_add(ROWS * weights[0].len());
    let mut sums = [[zero; TOKENS]; ROWS];
    for step in 0..steps {
        if TOKENS == 1 {
            // Several short rows at once defeat the hardware's prefetcher.
            for line in (0..ROWS * BYTES).step_by(64) {
                simd.prefetch(next_tile.wrapping_add(step * ROWS * BYTES + line));
            }
        }
        let mut widened = [zero; ROWS];
        for row in 0..ROWS {
            widened[row] = simd.widen(element, &weight_chunks[row][step]);
        }
        for token in 0..TOKENS {
            let input = simd.load(&input_chunks[token][step]);
            for row in 0..ROWS {
                sums[row][token] = simd.multiply_add(widened[row], input, sums[row][token]);
            }
        }
    }
    let mut totals = [[0.0; TOKENS]; ROWS];
    for row in 0..ROWS {
        for token in 0..TOKENS {
            totals[row][token] = simd.sum(sums[row][token]);
        }
    }
    if steps * LANES < inputs[0].len() {
        add_tails(element, &weights, &inputs, totals.as_flattened_mut());
    }
    totals
}

/// Adds the columns that do not fill a vector.
#[cold]
fn add_tails(element: Element, weights: &[&[u8]], inputs: &[&[f32]], totals: &mut [f32]) {
    for (row, totals) in zip(weights, totals.chunks_mut(inputs.len())) {
        for (input, total) in zip(inputs, totals) {
            let done = input.len() - input.len() % LANES;
            let tail = zip(element.widen(&row[done * element.bytes()..]), &input[done..]);
            *total = tail.fold(*total, |total, (weight, input)| total + weight * input);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Product = fn(Rows, &[f32], &mut [f32]);

    #[test]
    fn every_path_is_accurate_and_no_split_changes_a_bit() {
        let portable: Product =
            |rows, inputs, output| product_with(portable::Portable, rows, inputs, output);
        let rng = &mut fastrand::Rng::with_seed(0);
        for case in 0..600 {
            let (element, run) = (
                [Element::F32, Element::F16, Element::Bf16][case % 3],
                [product, portable][case % 2],
            );
            let (count, columns, tokens) = (rng.usize(1..12), rng.usize(1..70), rng.usize(1..11));
            // The leading byte puts the rows at an odd address.
            let mut stored = vec![0];
            (0..count * columns).for_each(|_| element.narrow(rng.f32() - 0.5, &mut stored));
            let inputs: Vec<_> = (0..tokens * columns).map(|_| rng.f32() - 0.5).collect();
            let mut output = vec![f32::NAN; count * tokens];
            run(Rows { element, bytes: &stored[1..], columns }, &inputs, &mut output);

            for (bytes, results) in
                zip(stored[1..].chunks(columns * element.bytes()), output.chunks(tokens))
            {
                for (input, &result) in zip(inputs.chunks(columns), results) {
                    let exact: f64 = zip(element.widen(bytes), input)
                        .map(|(a, &b)| f64::from(a) * f64::from(b))
                        .sum();
                    let mut alone = [f32::NAN];
                    run(Rows { element, bytes, columns }, input, &mut alone);
                    assert!(
                        (f64::from(result) - exact).abs() < 1e-5
                            && alone[0].to_bits() == result.to_bits()
                    );
                }
            }
        }
    }
}
