//! Eight lanes are two of Arm's vectors.

use std::arch::aarch64::*;
use std::iter::zip;

use bytemuck::cast;

use super::tiles::{LANES, Simd};
use crate::DType;
use crate::instructions::Neon;

impl Simd<1> for Neon {
    type Vector = [float32x4_t; 2];

    #[inline(always)]
    fn load(self, values: &[f32; LANES]) -> Self::Vector {
        cast(*values)
    }

    #[inline(always)]
    fn widen<const BYTES: usize>(self, element: DType, [bytes]: [&[u8; BYTES]; 1]) -> Self::Vector {
        // SAFETY: `self` proves the feature.
        unsafe {
            match element {
                DType::F32 => cast(*bytes),
                DType::F16 => {
                    let [low, high]: [uint16x4_t; 2] = cast(*bytes);
                    [
                        vcvt_f32_f16(vreinterpret_f16_u16(low)),
                        vcvt_f32_f16(vreinterpret_f16_u16(high)),
                    ]
                }
                DType::BF16 => {
                    let all: uint16x8_t = cast(*bytes);
                    cast([vshll_n_u16::<16>(vget_low_u16(all)), vshll_high_n_u16::<16>(all)])
                }
            }
        }
    }

    /// Not fused, since keys and values that were stored on Arm were rounded twice.
    #[inline(always)]
    fn multiply_add(self, a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector {
        // SAFETY: `self` proves the feature.
        unsafe {
            [vaddq_f32(sum[0], vmulq_f32(a[0], b[0])), vaddq_f32(sum[1], vmulq_f32(a[1], b[1]))]
        }
    }

    #[inline(always)]
    fn sums(self, vectors: [Self::Vector; 4]) -> [[f32; 4]; 1] {
        let mut totals = [0.0; 4];
        for (total, [low, high]) in zip(&mut totals, vectors) {
            // SAFETY: `self` proves the feature.
            *total = unsafe {
                // Lanes four apart are added first, then those two apart, then neighbours.
                let four = vaddq_f32(low, high);
                vaddv_f32(vadd_f32(vget_low_f32(four), vget_high_f32(four)))
            };
        }
        [totals]
    }
}
