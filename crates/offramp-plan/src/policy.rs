use std::fmt::Debug;

/// Chooses what to evict when there is no plan to follow.
///
/// Tensors are small, dense indices. Time is a count of uses. A policy runs under its owner's lock,
/// and must not panic.
pub trait Policy: Debug + Send {
    /// A new tensor has this index, so any history under it is void.
    fn reset(&mut self, tensor: usize);

    /// The tensor is used at `now`. This runs on every lease, so it should not allocate.
    fn touch(&mut self, tensor: usize, now: u64);

    /// One request uses all of `chain` at `now`, and each tensor in it is of use only after those
    /// before it, as the KV blocks of a prompt are.
    fn touch_chain(&mut self, chain: &[usize], now: u64) {
        chain.iter().for_each(|&tensor| self.touch(tensor, now));
    }

    /// How long the tensor is expected to go unused from `now`. The longest is evicted first.
    fn expected_wait(&self, tensor: usize, now: u64) -> u64;
}

/// Evicts the least recently used tensor. On a repeating pass that does not fit, it never hits.
#[derive(Debug, Default)]
pub struct Lru {
    last_use: Vec<u64>,
}

impl Policy for Lru {
    fn reset(&mut self, tensor: usize) {
        reset(&mut self.last_use, tensor);
    }

    fn touch(&mut self, tensor: usize, now: u64) {
        self.last_use[tensor] = now;
    }

    fn expected_wait(&self, tensor: usize, now: u64) -> u64 {
        now - self.last_use[tensor]
    }
}

/// Expects each tensor back after its usual interval. The default.
///
/// It keeps a steady share of a repeating pass, and keeps dense layers and popular experts ahead
/// of rare ones.
#[derive(Debug, Default)]
pub struct ReuseInterval {
    histories: Vec<History>,
}

#[derive(Clone, Copy, Debug, Default)]
struct History {
    last_use: Option<u64>,
    interval: Option<u64>,
}

impl Policy for ReuseInterval {
    fn reset(&mut self, tensor: usize) {
        reset(&mut self.histories, tensor);
    }

    fn touch(&mut self, tensor: usize, now: u64) {
        let history = &mut self.histories[tensor];
        if let Some(last_use) = history.last_use.replace(now) {
            let latest = now - last_use;
            history.interval =
                Some(history.interval.map_or(latest, |usual| (3 * usual + latest) / 4));
        }
    }

    fn expected_wait(&self, tensor: usize, now: u64) -> u64 {
        let History { last_use, interval } = self.histories[tensor];
        let age = now - last_use.unwrap_or(0);
        match interval {
            Some(interval) if age <= interval => interval - age,
            // An overdue tensor has probably gone out of use.
            Some(_) => age,
            None => now + age,
        }
    }
}

fn reset<T: Clone + Default>(entries: &mut Vec<T>, index: usize) {
    entries.resize(entries.len().max(index + 1), T::default());
    entries[index] = T::default();
}
