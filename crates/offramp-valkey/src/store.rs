use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::iter::zip;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use offramp_transfer::{Error, ErrorKind, Key, KeyedStore, Store, StoreKind};
use parking_lot::Mutex;

use crate::Client;

/// An extent is stored in values of up to this size, which spreads it over a cluster and keeps a
/// server from stalling on it.
const VALUE_BYTES: usize = 1 << 20;
/// The longest that values outlast a process that was killed.
const MAX_EXPIRY_MILLISECONDS: u64 = 120_000;
const RENEWALS_PER_EXPIRY: u64 = 4;

/// A server's memory as a store, from [`Client::store`]. Dropping it frees that memory.
/// A thread keeps its values from expiring, so those of a killed process go within two minutes.
///
/// The server may evict, so a scheduler takes it only as a mirror tier. An extent can be read only
/// as the range that it was written as. Once a value is missing or a server is down, transfers
/// fail with [`ErrorKind::Lost`].
#[derive(Debug)]
pub struct ValkeyStore {
    client: Client,
    capacity: u64,
    contents: Arc<Mutex<Contents>>,
    /// Ends the renewals when it is dropped.
    _renewing: mpsc::Sender<()>,
}

#[derive(Debug, Default)]
struct Contents {
    /// Random, and the start of every key.
    identity: [u64; 2],
    by_offset: BTreeMap<u64, Write>,
    writes: u64,
    loss: Option<Error>,
}

/// Each write has keys of its own, so neither a late one nor a lagging replica can serve old bytes.
#[derive(Clone, Copy, Debug)]
struct Write {
    number: u64,
    len: u64,
}

impl ValkeyStore {
    pub(crate) fn new(mut client: Client, capacity: u64) -> Result<Self, crate::Error> {
        client.expiry_milliseconds = client.expiry_milliseconds.min(MAX_EXPIRY_MILLISECONDS);
        let identity = [0, 1].map(|half| RandomState::new().hash_one(half));
        let contents = Arc::new(Mutex::new(Contents { identity, ..Contents::default() }));
        let (_renewing, dropped) = mpsc::channel();
        *client.stores.0.lock() += 1;
        let store =
            Self { client: client.clone(), capacity, contents: contents.clone(), _renewing };
        let period =
            Duration::from_millis(client.expiry_milliseconds.div_ceil(RENEWALS_PER_EXPIRY));
        crate::socket::spawn(move || {
            while dropped.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                let keys = contents.lock().all_keys();
                // A transfer will report whatever is missing.
                client.contains(&keys);
            }
        })?;
        Ok(store)
    }

    /// Writes each run of bytes at its offset, in one pipeline.
    pub(crate) fn write(&self, extents: Vec<(u64, &[u8])>) -> Result<(), Error> {
        let (mut entries, mut outdated) = (Vec::new(), Vec::new());
        let mut contents = self.contents.lock();
        contents.loss.clone().map_or(Ok(()), Err)?;
        for (offset, bytes) in extents {
            contents.writes += 1;
            let write = Write { number: contents.writes, len: bytes.len() as u64 };
            while let Some(overwritten) = contents.take_overlapping(offset..offset + write.len) {
                outdated.extend(contents.keys(overwritten));
            }
            contents.by_offset.insert(offset, write);
            entries.extend(zip(contents.keys(write), bytes.chunks(VALUE_BYTES)));
        }
        drop(contents);
        self.client.remove(&outdated);
        let stored: Result<(), _> = self.client.put(&entries).into_iter().collect();
        stored.map_err(|cause| self.lose(cause.to_string()))
    }

    /// Fills each buffer from its offset, in one pipeline, and returns which had never been written.
    pub(crate) fn read(&self, extents: Vec<(u64, &mut [u8])>) -> Result<Vec<bool>, Error> {
        let (mut entries, mut unwritten) = (Vec::new(), Vec::new());
        let contents = self.contents.lock();
        contents.loss.clone().map_or(Ok(()), Err)?;
        for (offset, bytes) in extents {
            let write = contents.by_offset.get(&offset).filter(|it| it.len == bytes.len() as u64);
            unwritten.push(write.is_none());
            if let Some(&write) = write {
                entries.extend(zip(contents.keys(write), bytes.chunks_mut(VALUE_BYTES)));
            }
        }
        drop(contents);
        for outcome in self.client.get(&mut entries) {
            if !outcome.map_err(|cause| self.lose(cause.to_string()))? {
                let server = &self.client;
                return Err(self.lose(format!(
                    "the Valkey server at {server} has evicted or damaged a value"
                )));
            }
        }
        Ok(unwritten)
    }

    fn lose(&self, cause: String) -> Error {
        self.contents.lock().loss.get_or_insert(Error::new(ErrorKind::Lost, cause)).clone()
    }
}

impl Contents {
    fn keys(&self, write: Write) -> impl Iterator<Item = Key> + use<> {
        let [high, low] = self.identity;
        (0..write.len.div_ceil(VALUE_BYTES as u64)).map(move |part| {
            let words = [high, low, write.number, part].map(u64::to_be_bytes);
            Key(std::array::from_fn(|index| words.as_flattened()[index]))
        })
    }

    fn all_keys(&self) -> Vec<Key> {
        self.by_offset.values().flat_map(|&write| self.keys(write)).collect()
    }

    fn take_overlapping(&mut self, range: Range<u64>) -> Option<Write> {
        let (&offset, write) = self.by_offset.range(..range.end).next_back()?;
        (offset + write.len > range.start).then(|| self.by_offset.remove(&offset))?
    }
}

impl Store for ValkeyStore {
    fn name(&self) -> &str {
        "valkey"
    }

    fn kind(&self) -> StoreKind {
        StoreKind::Remote
    }

    fn capacity_bytes(&self) -> u64 {
        self.capacity
    }

    fn may_evict(&self) -> bool {
        true
    }
}

impl Drop for ValkeyStore {
    fn drop(&mut self) {
        let keys = self.contents.lock().all_keys();
        self.client.remove(&keys);
        let (count, freed) = &*self.client.stores;
        *count.lock() -= 1;
        freed.notify_all();
    }
}
