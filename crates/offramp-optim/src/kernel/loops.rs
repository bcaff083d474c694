//! The loops over memory. Each is inlined into a caller that has chosen the instruction set.

use std::iter::zip;

use offramp_compute::Element;

use super::BLOCK;
use super::formula::Update;

/// The values that are loaded, updated and stored together: one cache line of float32.
const LANES: usize = 16;
/// How many values ahead to load. The processor's own prefetcher stops at the end of each page.
const AHEAD: usize = 256;

struct Arrays<'a, G, P> {
    gradient: &'a [G],
    values: &'a mut [P],
    first: &'a mut [f32],
    second: &'a mut [f32],
    master: &'a mut [f32],
}

/// `state` is the moments and then any master copy, each as long as `values`.
#[inline(always)]
pub(super) fn update<U: Update, G: Element, P: Element>(
    formula: U,
    scale: f32,
    gradient: &[G],
    values: &mut [P],
    state: &mut [f32],
) {
    let len = values.len();
    let (first, state) = state.split_at_mut(if U::MOMENTS > 0 { len } else { 0 });
    let (second, state) = state.split_at_mut(if U::MOMENTS > 1 { len } else { 0 });
    let master = &mut state[..if P::IS_NARROW { len } else { 0 }];
    let mut arrays = Arrays { gradient: &gradient[..len], values, first, second, master };
    for line in 0..len / LANES {
        arrays.prefetch::<U>(line * LANES + AHEAD);
        arrays.update::<U, LANES>(formula, scale, line * LANES);
    }
    for at in len / LANES * LANES..len {
        arrays.update::<U, 1>(formula, scale, at);
    }
}

impl<G: Element, P: Element> Arrays<'_, G, P> {
    #[inline(always)]
    fn prefetch<U: Update>(&self, at: usize) {
        prefetch(self.gradient, at);
        prefetch(self.values, at);
        let state = [
            (&self.first, U::MOMENTS > 0),
            (&self.second, U::MOMENTS > 1),
            (&self.master, P::IS_NARROW),
        ];
        for (array, is_used) in state {
            if is_used {
                prefetch(array, at);
            }
        }
    }

    #[inline(always)]
    fn update<U: Update, const N: usize>(&mut self, formula: U, scale: f32, at: usize) {
        let gradient: [f32; N] = load(self.gradient, at);
        let mut weight: [f32; N] =
            if P::IS_NARROW { load(self.master, at) } else { load(self.values, at) };
        if P::IS_NARROW {
            let (values, mut is_unwritten) = (&self.values[at..][..N], true);
            for lane in 0..N {
                is_unwritten &= values[lane].surely_rounds(weight[lane]);
            }
            if !is_unwritten {
                take_writes(values, &mut weight);
            }
        }
        let mut first = if U::MOMENTS > 0 { load(self.first, at) } else { [0.0; N] };
        let mut second = if U::MOMENTS > 1 { load(self.second, at) } else { [0.0; N] };
        for lane in 0..N {
            let (first, second) = (&mut first[lane], &mut second[lane]);
            weight[lane] = formula.apply(weight[lane], gradient[lane] * scale, first, second);
        }
        if U::MOMENTS > 0 {
            store(self.first, at, first);
        }
        if U::MOMENTS > 1 {
            store(self.second, at, second);
        }
        if P::IS_NARROW {
            store(self.master, at, weight);
        }
        store(self.values, at, weight);
    }
}

/// `at` may be past the end.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn prefetch<E>(array: &[E], at: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(array.as_ptr().wrapping_add(at).cast());
    }
}

#[inline(always)]
fn load<E: Element, const N: usize>(array: &[E], at: usize) -> [f32; N] {
    let (mut lanes, array) = ([0.0; N], &array[at..][..N]);
    for lane in 0..N {
        lanes[lane] = array[lane].widen();
    }
    lanes
}

#[inline(always)]
fn store<E: Element, const N: usize>(array: &mut [E], at: usize, lanes: [f32; N]) {
    let array = &mut array[at..][..N];
    for lane in 0..N {
        array[lane] = E::narrow(lanes[lane]);
    }
}

#[inline(always)]
pub(super) fn widen<E: Element>(values: &[E], wide: &mut [f32]) {
    for (wide, value) in zip(wide, values) {
        *wide = value.widen();
    }
}

/// Brings `master` up to date with whatever the caller has written to `values`.
#[inline(always)]
pub(super) fn take_writes<E: Element>(values: &[E], master: &mut [f32]) {
    for (master, value) in zip(master, values) {
        *master = value.refined_by(*master);
    }
}

#[inline(always)]
pub(super) fn add<E: Element>(values: &[E], sums: &mut [f32]) {
    for (sum, value) in zip(sums, values) {
        *sum += value.widen();
    }
}

/// In float64, where no finite float32 overflows, so a sum is finite if and only if its values are.
#[inline(always)]
pub(super) fn sum_squares<E: Element>(values: &[E], sums: &mut [f64]) {
    for (sum, block) in zip(sums, values.chunks(BLOCK)) {
        let (mut lanes, (lines, rest)) = ([0.0; LANES], block.as_chunks::<LANES>());
        for line in lines {
            add_squares(line, &mut lanes);
        }
        add_squares(rest, &mut lanes);
        *sum = lanes.iter().sum();
    }
}

#[inline(always)]
fn add_squares<E: Element>(values: &[E], lanes: &mut [f64; LANES]) {
    for (lane, value) in zip(lanes, values) {
        let value = f64::from(value.widen());
        *lane += value * value;
    }
}
