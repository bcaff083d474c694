//! Making room ahead of need.

use offramp_transfer::aligned_window;

use crate::Runtime;

impl Runtime {
    /// Starts demoting tensors in the background, so that `count` new ones of `bytes_each` will find
    /// room without waiting. It leaves a plan's room alone, and reserves nothing.
    #[doc(hidden)]
    pub fn make_room(&self, bytes_each: u64, count: usize) {
        let footprint = aligned_window(0..bytes_each.max(1)).end;
        // Any more would empty the tier for leases that may never come.
        let count = count.min((self.budget_bytes() / footprint / 4) as usize);
        self.shared.change(|state| state.memory.clear_ahead(footprint, count));
    }
}
