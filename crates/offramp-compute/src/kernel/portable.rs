//! Plain arrays, which the compiler maps to whatever vectors the target always has.

use std::iter::zip;

use super::tiles::{LANES, Simd};
use crate::DType;

#[derive(Clone, Copy)]
pub(super) struct Portable;

impl Simd<1> for Portable {
    type Vector = [f32; LANES];

    #[inline(always)]
    fn load(self, values: &[f32; LANES]) -> Self::Vector {
        *values
    }

    #[inline(always)]
    fn widen<const BYTES: usize>(self, element: DType, [bytes]: [&[u8; BYTES]; 1]) -> Self::Vector {
        let mut vector = [0.0; LANES];
        zip(&mut vector, element.widen(bytes)).for_each(|(lane, value)| *lane = value);
        vector
    }

    #[inline(always)]
    fn multiply_add(self, a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector {
        std::array::from_fn(|lane| sum[lane] + a[lane] * b[lane])
    }

    #[inline(always)]
    fn sums(self, vectors: [Self::Vector; 4]) -> [[f32; 4]; 1] {
        [vectors.map(|[a, b, c, d, e, f, g, h]| ((a + e) + (c + g)) + ((b + f) + (d + h)))]
    }
}
