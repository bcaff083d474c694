use std::arch::x86_64::*;

use bytemuck::cast;

use super::tiles::{LANES, Simd};
use crate::DType;
use crate::instructions::Avx2;

impl Simd<1> for Avx2 {
    type Vector = __m256;

    #[inline(always)]
    fn load(self, values: &[f32; LANES]) -> __m256 {
        cast(*values)
    }

    #[inline(always)]
    fn widen<const BYTES: usize>(self, element: DType, [bytes]: [&[u8; BYTES]; 1]) -> __m256 {
        // SAFETY: `self` proves the features.
        unsafe {
            match element {
                DType::F32 => cast(*bytes),
                DType::F16 => _mm256_cvtph_ps(cast(*bytes)),
                DType::BF16 => cast(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(cast(*bytes)))),
            }
        }
    }

    #[inline(always)]
    fn multiply_add(self, a: __m256, b: __m256, sum: __m256) -> __m256 {
        // SAFETY: `self` proves the features.
        unsafe { _mm256_fmadd_ps(a, b, sum) }
    }

    #[inline(always)]
    fn sums(self, [a, b, c, d]: [__m256; 4]) -> [[f32; 4]; 1] {
        // SAFETY: `self` proves the features.
        unsafe {
            // Lanes four apart are added first, then those two apart, then neighbours.
            let ac =
                _mm256_add_ps(_mm256_permute2f128_ps::<0x21>(a, c), _mm256_blend_ps::<0xf0>(a, c));
            let bd =
                _mm256_add_ps(_mm256_permute2f128_ps::<0x21>(b, d), _mm256_blend_ps::<0xf0>(b, d));
            let pairs =
                _mm256_add_ps(_mm256_shuffle_ps::<0x44>(ac, bd), _mm256_shuffle_ps::<0xee>(ac, bd));
            [cast(_mm_hadd_ps(_mm256_castps256_ps128(pairs), _mm256_extractf128_ps::<1>(pairs)))]
        }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: a prefetch reads nothing and cannot fault, whatever the address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}
