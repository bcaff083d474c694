use std::arch::x86_64::*;

use super::{LANES, Simd};
use crate::element::Element;

/// Invariant: a value exists only if the processor has AVX2, FMA and F16C.
#[derive(Clone, Copy)]
pub(super) struct Avx2(());

impl Avx2 {
    pub(super) fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        present.then_some(Self(()))
    }

    /// Runs `work`, with whatever is inlined into it compiled for these features.
    pub(super) fn run(self, work: impl FnOnce()) {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn compiled(work: impl FnOnce()) {
            work();
        }
        // SAFETY: `self` proves the features.
        unsafe { compiled(work) }
    }
}

impl Simd for Avx2 {
    type Vector = __m256;

    #[inline(always)]
    fn load(self, values: &[f32; LANES]) -> __m256 {
        // SAFETY: `self` proves the features, and the load is unaligned and covers exactly `values`.
        unsafe { _mm256_loadu_ps(values.as_ptr()) }
    }

    #[inline(always)]
    fn widen<const BYTES: usize>(self, element: Element, bytes: &[u8; BYTES]) -> __m256 {
        assert_eq!(BYTES, LANES * element.bytes());
        let start = bytes.as_ptr();
        // SAFETY: `self` proves the features. Each load is unaligned and of eight elements, which
        // the assertion shows to be exactly `bytes`.
        unsafe {
            match element {
                Element::F32 => _mm256_loadu_ps(start.cast()),
                Element::F16 => _mm256_cvtph_ps(_mm_loadu_si128(start.cast())),
                Element::Bf16 => _mm256_castsi256_ps(_mm256_slli_epi32::<16>(
                    _mm256_cvtepu16_epi32(_mm_loadu_si128(start.cast())),
                )),
            }
        }
    }

    #[inline(always)]
    fn multiply_add(self, a: __m256, b: __m256, sum: __m256) -> __m256 {
        // SAFETY: `self` proves the features.
        unsafe { _mm256_fmadd_ps(a, b, sum) }
    }

    #[inline(always)]
    fn sum(self, vector: __m256) -> f32 {
        // SAFETY: `self` proves the features.
        unsafe {
            let four =
                _mm_add_ps(_mm256_castps256_ps128(vector), _mm256_extractf128_ps::<1>(vector));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: a prefetch reads nothing and cannot fault, whatever the address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}
