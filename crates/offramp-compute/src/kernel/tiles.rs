//! The product's loops, written once for every instruction set.

use std::array::from_fn;
use std::iter::zip;

use crate::DType;

pub(super) const LANES: usize = 8;

/// Rows of weights, as they are stored.
#[derive(Clone, Copy, Debug)]
pub struct Rows<'a> {
    /// The type of the weights.
    pub element: DType,
    /// Whole rows, which need no alignment.
    pub bytes: &'a [u8],
    /// The length of a row.
    pub columns: usize,
}

/// An instruction set whose vector has eight lanes for each of `DEPTH` rows.
pub(super) trait Simd<const DEPTH: usize>: Copy {
    type Vector: Copy;

    /// The same eight values for every row.
    fn load(self, values: &[f32; LANES]) -> Self::Vector;
    /// `BYTES` is eight elements.
    fn widen<const BYTES: usize>(self, element: DType, rows: [&[u8; BYTES]; DEPTH])
    -> Self::Vector;
    fn multiply_add(self, a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector;
    /// For each row, the sum of its lanes in each vector. Four at once share their shuffles.
    fn sums(self, vectors: [Self::Vector; 4]) -> [[f32; 4]; DEPTH];
    fn prefetch(self, _address: *const u8) {}
}

/// A tile has `VECTORS` times `DEPTH` rows, and `TOKENS` tokens, which are a multiple of four.
#[inline(always)]
pub(super) fn product_in_tiles<const DEPTH: usize, const VECTORS: usize, const TOKENS: usize>(
    simd: impl Simd<DEPTH>,
    rows: Rows,
    inputs: &[f32],
    output: &mut [f32],
) {
    // Naming the element in each arm makes it a constant in that copy of the loops.
    let of = |element| Rows { element, ..rows };
    match rows.element {
        DType::F32 => strips::<32, DEPTH, VECTORS, TOKENS>(simd, of(DType::F32), inputs, output),
        DType::F16 => strips::<16, DEPTH, VECTORS, TOKENS>(simd, of(DType::F16), inputs, output),
        DType::BF16 => strips::<16, DEPTH, VECTORS, TOKENS>(simd, of(DType::BF16), inputs, output),
    }
}

#[inline(always)]
fn strips<const BYTES: usize, const DEPTH: usize, const VECTORS: usize, const TOKENS: usize>(
    simd: impl Simd<DEPTH>,
    rows: Rows,
    inputs: &[f32],
    output: &mut [f32],
) {
    let (tokens, mut token) = (inputs.len() / rows.columns, 0);
    let count = rows.bytes.len() / (rows.columns * rows.element.bytes());
    // Attention has only a few rows, which would leave most of a deep tile empty.
    let is_shallow = DEPTH > 1 && count <= 2 * DEPTH;
    while token + TOKENS <= tokens {
        match is_shallow {
            true => strip::<_, BYTES, DEPTH, 2, TOKENS>(
                simd,
                rows,
                inputs,
                [token, tokens, count],
                output,
            ),
            false => strip::<_, BYTES, DEPTH, VECTORS, TOKENS>(
                simd,
                rows,
                inputs,
                [token, tokens, count],
                output,
            ),
        }
        token += TOKENS;
    }
    // One token is bound by memory, not by the registers.
    for token in token..tokens {
        strip::<_, BYTES, DEPTH, 4, 1>(simd, rows, inputs, [token, tokens, count], output);
    }
}

/// All `count` rows, for `TOKENS` of the `tokens` from `token` on.
#[inline(always)]
fn strip<
    S: Simd<DEPTH>,
    const BYTES: usize,
    const DEPTH: usize,
    const VECTORS: usize,
    const TOKENS: usize,
>(
    simd: S,
    rows: Rows,
    inputs: &[f32],
    [token, tokens, count]: [usize; 3],
    output: &mut [f32],
) {
    let (columns, row_bytes) = (rows.columns, rows.columns * rows.element.bytes());
    let inputs: [&[f32]; TOKENS] = from_fn(|index| &inputs[(token + index) * columns..][..columns]);
    for first in (0..count).step_by(VECTORS * DEPTH) {
        let mut weights = [[&[][..]; DEPTH]; VECTORS];
        for (index, weights) in weights.as_flattened_mut().iter_mut().enumerate() {
            // A tile that hangs over the end repeats the last row.
            *weights = &rows.bytes[(first + index).min(count - 1) * row_bytes..][..row_bytes];
        }
        let totals = tile::<S, BYTES, DEPTH, VECTORS, TOKENS>(simd, rows.element, weights, inputs);
        for (index, totals) in totals.as_flattened().iter().enumerate() {
            let row = (first + index).min(count - 1);
            output[row * tokens + token..][..TOKENS].copy_from_slice(totals);
        }
        if !columns.is_multiple_of(LANES) {
            let weights = &weights.as_flattened()[..(VECTORS * DEPTH).min(count - first)];
            add_tails(
                rows.element,
                weights,
                &inputs,
                output[first * tokens + token..].chunks_mut(tokens),
            );
        }
    }
}

/// Plain indexed loops are what keeps the sums in registers.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn tile<
    S: Simd<DEPTH>,
    const BYTES: usize,
    const DEPTH: usize,
    const VECTORS: usize,
    const TOKENS: usize,
>(
    simd: S,
    element: DType,
    weights: [[&[u8]; DEPTH]; VECTORS],
    inputs: [&[f32]; TOKENS],
) -> [[[f32; TOKENS]; DEPTH]; VECTORS] {
    let (steps, zero) = (inputs[0].len() / LANES, simd.load(&[0.0; LANES]));
    let (mut weight_chunks, mut input_chunks) = ([[&[][..]; DEPTH]; VECTORS], [&[][..]; TOKENS]);
    for vector in 0..VECTORS {
        for row in 0..DEPTH {
            weight_chunks[vector][row] = &weights[vector][row].as_chunks::<BYTES>().0[..steps];
        }
    }
    for token in 0..TOKENS {
        input_chunks[token] = &inputs[token].as_chunks::<LANES>().0[..steps];
    }
    let next_tile = weights[0][0].as_ptr().wrapping_add(VECTORS * DEPTH * weights[0][0].len());
    let mut sums = [[zero; TOKENS]; VECTORS];
    for step in 0..steps {
        if TOKENS == 1 {
            // Several short rows at once defeat the hardware's prefetcher.
            for line in (0..VECTORS * DEPTH * BYTES).step_by(64) {
                simd.prefetch(next_tile.wrapping_add(step * VECTORS * DEPTH * BYTES + line));
            }
        }
        let mut widened = [zero; VECTORS];
        for vector in 0..VECTORS {
            let mut chunks = [&[0; BYTES]; DEPTH];
            for row in 0..DEPTH {
                chunks[row] = &weight_chunks[vector][row][step];
            }
            widened[vector] = simd.widen(element, chunks);
        }
        for token in 0..TOKENS {
            let input = simd.load(&input_chunks[token][step]);
            for vector in 0..VECTORS {
                sums[vector][token] =
                    simd.multiply_add(widened[vector], input, sums[vector][token]);
            }
        }
    }
    let mut totals = [[[0.0; TOKENS]; DEPTH]; VECTORS];
    if TOKENS == 1 {
        let four = simd.sums(from_fn(|vector| sums[vector % VECTORS][0]));
        for vector in 0..VECTORS {
            for row in 0..DEPTH {
                totals[vector][row][0] = four[row][vector];
            }
        }
    }
    for vector in 0..VECTORS {
        for group in 0..TOKENS / 4 {
            let four = simd.sums(sums[vector].as_chunks().0[group]);
            for row in 0..DEPTH {
                totals[vector][row].as_chunks_mut().0[group] = four[row];
            }
        }
    }
    totals
}

/// Adds the columns that do not fill a vector.
#[cold]
fn add_tails<'a>(
    element: DType,
    weights: &[&[u8]],
    inputs: &[&[f32]],
    totals: impl Iterator<Item = &'a mut [f32]>,
) {
    for (row, totals) in zip(weights, totals) {
        for (input, total) in zip(inputs, totals) {
            let done = input.len() - input.len() % LANES;
            let tail = zip(element.widen(&row[done * element.bytes()..]), &input[done..]);
            *total = tail.fold(*total, |total, (weight, input)| total + weight * input);
        }
    }
}
