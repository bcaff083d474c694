//! The one place that asks the processor what it can do.

use std::env;
use std::sync::LazyLock;

/// Names the set to use, so that one narrower than the widest can be measured.
const VARIABLE: &str = "OFFRAMP_INSTRUCTIONS";

/// SIMD instructions that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct InstructionSet(pub(crate) Kind);

/// Each variant's value proves that the processor has the set, so a kernel that holds one may use its intrinsics.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Portable,
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
}

/// Invariant: the processor has NEON.
#[cfg(target_arch = "aarch64")]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Neon(());

/// Invariant: the processor has AVX2, FMA and F16C.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx2(());

/// Invariant: the processor has all that [`Avx2`] proves, and AVX-512's F, BW, DQ and VL.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx512(());

impl InstructionSet {
    /// Whatever the compiler makes of plain Rust for the target.
    pub const PORTABLE: Self = Self(Kind::Portable);

    /// The one that `OFFRAMP_INSTRUCTIONS` [names](Self::name) if the processor has it, and otherwise the widest.
    #[inline]
    pub fn best() -> Self {
        static BEST: LazyLock<InstructionSet> = LazyLock::new(|| {
            let wanted = env::var(VARIABLE).unwrap_or_default();
            let named = InstructionSet::available().find(|set| set.name() == wanted);
            named.or(InstructionSet::available().last()).unwrap_or(InstructionSet::PORTABLE)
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
        let candidates = [
            (Kind::Portable, true),
            #[cfg(target_arch = "aarch64")]
            (Kind::Neon(Neon(())), cfg!(target_feature = "neon")),
            #[cfg(target_arch = "x86_64")]
            (Kind::Avx2(Avx2(())), avx2),
            #[cfg(target_arch = "x86_64")]
            (Kind::Avx512(Avx512(())), avx512),
        ];
        candidates.into_iter().filter_map(|(kind, is_present)| is_present.then_some(Self(kind)))
    }

    /// `portable`, `neon`, `avx2` or `avx512`.
    pub fn name(self) -> &'static str {
        match self.0 {
            Kind::Portable => "portable",
            #[cfg(target_arch = "aarch64")]
            Kind::Neon(_) => "neon",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512(_) => "avx512",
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
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2(proof) => proof.run(work),
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512(proof) => proof.run(work),
            _ => for_the_target(work),
        }
    }
}

#[cfg(target_arch = "x86_64")]
impl Avx2 {
    #[inline(always)]
    pub(crate) fn run(self, work: impl FnOnce()) {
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
    #[inline(always)]
    pub(crate) fn run(self, work: impl FnOnce()) {
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
        fn compiled(work: impl FnOnce()) {
            work();
        }
        // SAFETY: `self` proves the features.
        unsafe { compiled(work) }
    }
}
