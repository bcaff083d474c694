//! A store that other processes share, as a backing tier.

use std::iter::zip;
use std::ops::Range;
use std::sync::Arc;

use offramp_transfer::{Error, Key, KeyedStore};

use crate::backing::{BackingTier, Chain};
use crate::warnings::Warnings;

#[derive(Debug)]
pub(crate) struct Pool {
    pub(crate) store: Box<dyn KeyedStore>,
    pub(crate) warnings: Warnings,
}

#[derive(Debug)]
struct PoolChain {
    pool: Arc<Pool>,
    keys: Arc<[Key]>,
}

impl Pool {
    /// Turns failures into misses.
    fn tolerate<T: Default>(&self, outcomes: Vec<Result<T, Error>>) -> Vec<T> {
        match outcomes.iter().find_map(|outcome| outcome.as_ref().err()) {
            Some(cause) => self.warnings.failed(format_args!(
                "{cause}; the KV cache does without that part of its pool until it answers again"
            )),
            None if outcomes.is_empty() => {}
            None => self.warnings.worked(),
        }
        outcomes.into_iter().map(Result::unwrap_or_default).collect()
    }
}

impl BackingTier for Pool {
    fn open(self: Arc<Self>, keys: &Arc<[Key]>) -> Arc<dyn Chain> {
        Arc::new(PoolChain { pool: self, keys: keys.clone() })
    }
}

impl Chain for PoolChain {
    fn holds(&self, blocks: Range<usize>) -> Vec<bool> {
        self.pool.tolerate(self.pool.store.contains(&self.keys[blocks]))
    }

    fn read(&self, start: usize, targets: Vec<&mut [u8]>) -> usize {
        let mut entries: Vec<_> = zip(self.keys[start..].iter().copied(), targets).collect();
        let found = self.pool.tolerate(self.pool.store.get(&mut entries));
        found.into_iter().take_while(|&found| found).count()
    }

    fn write(&self, blocks: &[(usize, &[u8])]) {
        let entries: Vec<_> = blocks.iter().map(|&(at, bytes)| (self.keys[at], bytes)).collect();
        self.pool.tolerate(self.pool.store.put(&entries));
    }
}
