//! Each half of a vector belongs to a row of its own, so a row is summed just as with AVX2.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::tiles::{LANES, Simd};
use crate::DType;
use crate::instructions::Avx512;

impl Simd<2> for Avx512 {
    type Vector = __m512;

    #[inline(always)]
    fn load(self, values: &[f32; LANES]) -> __m512 {
        // SAFETY: `self` proves the features.
        unsafe { _mm512_broadcast_f32x8(cast(*values)) }
    }

    #[inline(always)]
    fn widen<const BYTES: usize>(self, element: DType, [low, high]: [&[u8; BYTES]; 2]) -> __m512 {
        // SAFETY: `self` proves the features.
        unsafe {
            if element == DType::F32 {
                return _mm512_insertf32x8::<1>(_mm512_castps256_ps512(cast(*low)), cast(*high));
            }
            let both = _mm256_set_m128i(cast(*high), cast(*low));
            match element {
                DType::F16 => _mm512_cvtph_ps(both),
                _ => cast(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(both))),
            }
        }
    }

    #[inline(always)]
    fn multiply_add(self, a: __m512, b: __m512, sum: __m512) -> __m512 {
        // SAFETY: `self` proves the features.
        unsafe { _mm512_fmadd_ps(a, b, sum) }
    }

    #[inline(always)]
    fn sums(self, [a, b, c, d]: [__m512; 4]) -> [[f32; 4]; 2] {
        // SAFETY: `self` proves the features.
        unsafe {
            // Lanes four apart are added first, then those two apart, then neighbours.
            let ac = _mm512_add_ps(
                _mm512_shuffle_f32x4::<0x88>(a, c),
                _mm512_shuffle_f32x4::<0xdd>(a, c),
            );
            let bd = _mm512_add_ps(
                _mm512_shuffle_f32x4::<0x88>(b, d),
                _mm512_shuffle_f32x4::<0xdd>(b, d),
            );
            let pairs =
                _mm512_add_ps(_mm512_shuffle_ps::<0x44>(ac, bd), _mm512_shuffle_ps::<0xee>(ac, bd));
            cast(_mm256_hadd_ps(_mm512_castps512_ps256(pairs), _mm512_extractf32x8_ps::<1>(pairs)))
        }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: a prefetch reads nothing and cannot fault, whatever the address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}
