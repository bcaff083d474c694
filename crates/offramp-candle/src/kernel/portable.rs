//! Plain arrays, which the compiler maps to whatever vectors the target always has.

use std::iter::zip;

use super::{LANES, Simd};
use crate::element::Element;

#[derive(Clone, Copy)]
pub(super) struct Portable;

impl Simd for Portable {
    type Vector = [f32; LANES];

    #[inline(always)]
    fn load(self, values: &[f32; LANES]) -> Self::Vector {
        *values
    }

    #[inline(always)]
    fn widen<const BYTES: usize>(self, element: Element, bytes: &[u8; BYTES]) -> Self::Vector {
        let mut vector = [0.0; LANES];
        zip(&mut vector, element.widen(bytes)).for_each(|(lane, value)| *lane = value);
        vector
    }

    #[inline(always)]
    fn multiply_add(self, a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector {
        std::array::from_fn(|lane| sum[lane] + a[lane] * b[lane])
    }

    #[inline(always)]
    fn sum(self, [a, b, c, d, e, f, g, h]: Self::Vector) -> f32 {
        ((a + e) + (c + g)) + ((b + f) + (d + h))
    }
}
