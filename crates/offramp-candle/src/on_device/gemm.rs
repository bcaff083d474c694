//! One block's product in the terms of BLAS, whose matrices are stored column by column.

use std::ffi::c_int;
use std::ops::Range;

/// `C = Aᵀ B`. Read by columns, the block's rows are `A`, the input is `B`, and `C` is a band of the
/// output. Both `A` and `B` have a leading dimension of `k`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gemm {
    pub(super) m: c_int,
    pub(super) n: c_int,
    pub(super) k: c_int,
    /// Where `C` starts in the output, in elements.
    pub(super) c_start: usize,
    pub(super) ldc: c_int,
}

impl Gemm {
    /// For `rows` of `columns` each, and an output of `width` for each of `tokens`.
    pub(super) fn new(
        rows: &Range<usize>,
        columns: usize,
        tokens: usize,
        width: usize,
    ) -> Option<Self> {
        let [m, n, k, ldc] = [rows.len(), tokens, columns, width].map(|size| size.try_into().ok());
        Some(Self { m: m?, n: n?, k: k?, c_start: rows.start, ldc: ldc? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_fill_the_output_token_by_token_under_the_definition_of_gemm() {
        let (width, columns, tokens) = (7, 3, 4);
        let (weights, input) =
            (Vec::from_iter(0..width * columns), Vec::from_iter(5..5 + tokens * columns));
        let mut output = vec![0; tokens * width];
        for rows in [0..3, 3..4, 4..7] {
            let Gemm { m, n, k, c_start, ldc } = Gemm::new(&rows, columns, tokens, width).unwrap();
            let ([m, n, k, ldc], a) =
                ([m, n, k, ldc].map(|it| it as usize), &weights[rows.start * columns..]);
            for (i, j) in (0..m).flat_map(|i| (0..n).map(move |j| (i, j))) {
                output[c_start + i + j * ldc] =
                    (0..k).map(|l| a[l + i * k] * input[l + j * k]).sum();
            }
        }
        let dot = |a: &[usize], b: &[usize]| std::iter::zip(a, b).map(|(a, b)| a * b).sum();
        let wanted = input
            .chunks(columns)
            .flat_map(|token| weights.chunks(columns).map(move |row| dot(row, token)));
        assert_eq!(output, Vec::<usize>::from_iter(wanted));
        assert!(Gemm::new(&(0..1), 1, 1 << 31, 1).is_none());
    }
}
