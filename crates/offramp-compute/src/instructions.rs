//! The one place that asks the processor what it can do.

use std::env;
use std::sync::LazyLock;

/// Names the widest set that may be used, so that a narrower one can be measured.
const VARIABLE: &str = "OFFRAMP_INSTRUCTIONS";

/// SIMD instructions that this processor has. Each variant's value proves that, so a kernel that
/// holds one may use the set's intrinsics.
#[derive(Clone, Copy, Debug)]
pub enum InstructionSet {
    /// Whatever the compiler makes of plain Rust for the target.
    Portable,
    /// Arm's.
    Neon(Neon),
    /// x86's 256-bit vectors.
    Avx2(Avx2),
    /// x86's 512-bit vectors.
    Avx512(Avx512),
}

/// It exists only if the processor has NEON.
#[derive(Clone, Copy, Debug)]
pub struct Neon(());

/// It exists only if the processor has AVX2, FMA and F16C.
#[derive(Clone, Copy, Debug)]
pub struct Avx2(());

/// It exists only if the processor has all that [`Avx2`] proves, and AVX-512's F, BW, DQ and VL.
#[derive(Clone, Copy, Debug)]
pub struct Avx512(());

impl InstructionSet {
    /// The one that `OFFRAMP_INSTRUCTIONS` [names](Self::name) if the processor has it, and otherwise the widest.
    #[inline]
    pub fn best() -> Self {
        static BEST: LazyLock<InstructionSet> = LazyLock::new(|| {
            let wanted = env::var(VARIABLE).unwrap_or_default();
            let named = InstructionSet::available().find(|set| set.name() == wanted);
            named.or(InstructionSet::available().last()).unwrap_or(InstructionSet::Portable)
        });
        *BEST
    }

    /// All that this processor has, the narrowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let [avx2, avx512] = {
            use std::arch::is_x86_feature_detected as has;
            let avx2 = has!("avx2") && has!("fma") && has!("f16c");
            [
                avx2,
                avx2 && has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl"),
            ]
        };
        #[cfg(not(target_arch = "x86_64"))]
        let [avx2, avx512] = [false; 2];
        let candidates = [
            (Self::Portable, true),
            (Self::Neon(Neon(())), cfg!(all(target_arch = "aarch64", target_feature = "neon"))),
            (Self::Avx2(Avx2(())), avx2),
            (Self::Avx512(Avx512(())), avx512),
        ];
        candidates.into_iter().filter_map(|(set, is_present)| is_present.then_some(set))
    }

    /// `portable`, `neon`, `avx2` or `avx512`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Neon(_) => "neon",
            Self::Avx2(_) => "avx2",
            Self::Avx512(_) => "avx512",
        }
    }

    /// Runs `work`, with whatever is inlined into it compiled for this set. Mark the closure `#[inline(always)]`.
    #[inline(always)]
    pub fn run(self, work: impl FnOnce()) {
        // Inlined, all of a caller's loops would be one function that is slow to compile.
        #[inline(never)]
        fn for_the_target(work: impl FnOnce()) {
            work();
        }
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(proof) => proof.run(work),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(proof) => proof.run(work),
            _ => for_the_target(work),
        }
    }
}

#[cfg(target_arch = "x86_64")]
impl Avx2 {
    /// As [`InstructionSet::run`].
    #[inline(always)]
    pub fn run(self, work: impl FnOnce()) {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn compiled(work: impl FnOnce()) {
            work();
        }
        // SAFETY: `self` proves the features.
        unsafe { compiled(work) }
    }
}

#[cfg(target_arch = "x86_64")]
impl Avx512 {
    /// As [`InstructionSet::run`].
    #[inline(always)]
    pub fn run(self, work: impl FnOnce()) {
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
        fn compiled(work: impl FnOnce()) {
            work();
        }
        // SAFETY: `self` proves the features.
        unsafe { compiled(work) }
    }
}
