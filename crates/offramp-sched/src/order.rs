use crate::Use;

/// The steps of one pass, flat so that recording one does not allocate after the first pass.
#[derive(Clone, Debug, Default)]
pub(crate) struct Order {
    uses: Vec<Use>,
    ends: Vec<usize>,
    pub(crate) seconds: Vec<f64>,
}

impl Order {
    /// Adds a step that leases `uses` while it holds `held`. They are sorted, so that the order
    /// within a lease does not matter.
    #[inline]
    pub(crate) fn push(&mut self, held: &[Use], uses: &[Use], seconds: f64) {
        let start = self.uses.len();
        if let ([], &[only]) = (held, uses) {
            self.uses.push(only);
        } else {
            for &used in held.iter().chain(uses) {
                if !self.uses[start..].contains(&used) {
                    self.uses.push(used);
                }
            }
            self.uses[start..].sort_unstable();
        }
        self.ends.push(self.uses.len());
        self.seconds.push(seconds);
    }

    /// Takes the last step back.
    pub(crate) fn pop(&mut self) {
        self.ends.pop();
        self.seconds.pop();
        self.uses.truncate(self.ends.last().copied().unwrap_or(0));
    }

    pub(crate) fn clear(&mut self) {
        self.uses.clear();
        self.ends.clear();
        self.seconds.clear();
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub(crate) fn step(&self, index: usize) -> Option<&[Use]> {
        let start = index.checked_sub(1).map_or(Some(&0), |before| self.ends.get(before))?;
        Some(&self.uses[*start..*self.ends.get(index)?])
    }

    pub(crate) fn steps(&self) -> impl Iterator<Item = &[Use]> {
        (0..self.len()).filter_map(|index| self.step(index))
    }

    pub(crate) fn uses(&self) -> &[Use] {
        &self.uses
    }

    /// Whether both have the same steps, however long they took.
    pub(crate) fn repeats(&self, other: &Self) -> bool {
        self.ends == other.ends && self.uses == other.uses
    }
}
