//! The choices that steer the plan for one tier.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Style {
    pub(super) layout: Layout,
    /// The share of the pool that long waits leave free, for moves in flight.
    pub(super) reserve: f64,
    /// The share of the pool that may be kept across the end of a pass.
    pub(super) carry: f64,
    /// How many times more it is worth to keep a tensor that would have to be written back.
    pub(super) dirty_worth: f64,
    /// How much delay it is worth to avoid bytes that were written back lately, in typical transfers.
    /// A tier further out may hold that up for longer than this one can foresee.
    pub(super) written_back_cost: f64,
    /// How much delay it is worth to lie beside a tensor that stays as long, in the same unit.
    pub(super) like_lifetime_worth: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Layout {
    /// Residents fill all but a pool of this many times the least size, which is used as a ring.
    Ring { growth: u64 },
    /// Only small tensors are made resident outright, and offsets are chosen by when they are free.
    Packed,
}

/// One of a style's numbers, and the values worth trying.
pub(super) type Knob = (fn(&mut Style) -> &mut f64, &'static [f64]);

impl Style {
    /// What a search may change, with the most telling first.
    pub(super) const KNOBS: [Knob; 5] = [
        (|style| &mut style.carry, &[1.0, 0.75, 0.5, 0.25, 0.0]),
        (|style| &mut style.dirty_worth, &[64.0, 8.0, 2.0]),
        (|style| &mut style.written_back_cost, &[8.0, 1.0, 0.0]),
        (|style| &mut style.reserve, &[0.0, 0.03, 0.1, 0.25]),
        (|style| &mut style.like_lifetime_worth, &[8.0, 1.0, 0.0]),
    ];

    pub(super) const PACKED: Self = Self {
        layout: Layout::Packed,
        reserve: 0.03,
        carry: 0.5,
        dirty_worth: 8.0,
        written_back_cost: 1.0,
        like_lifetime_worth: 1.0,
    };

    pub(super) fn ring(growth: u64) -> Self {
        let layout = Layout::Ring { growth };
        Self { layout, reserve: 0.0, carry: 0.0, dirty_worth: 2.0, ..Self::PACKED }
    }
}
