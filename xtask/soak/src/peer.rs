//! Stand-ins for other machines, in this process: one lends its memory, and one pools KV blocks.

use std::fs::File;
use std::{hint, mem, thread};

use clap::ValueEnum;
use offramp_transfer::{Engine, Error, ErrorKind, Job, Key, KeyedStore, Store, StoreKind};
use parking_lot::Mutex;

use crate::faults::Storm;
use crate::tally::Event;

const PEER_BYTES: usize = 8 << 20;

/// A defect for the soak test to find, which shows that it can.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Sabotage {
    /// One bit of each load is wrong
    WrongBit,
    /// No job ever ends
    Hang,
    /// Each engine leaves a thread, a descriptor and some memory behind
    Leak,
}

#[derive(Debug)]
pub(crate) struct Peer(Mutex<Vec<u8>>);

impl Peer {
    pub(crate) fn new() -> Self {
        Self(vec![0; PEER_BYTES].into())
    }
}

impl Store for Peer {
    fn name(&self) -> &str {
        "peer"
    }

    fn kind(&self) -> StoreKind {
        StoreKind::Remote
    }

    fn capacity_bytes(&self) -> u64 {
        PEER_BYTES as u64
    }
}

/// Copies between a [`Peer`] and host memory, on the thread that submits.
#[derive(Debug)]
pub(crate) struct PeerEngine(Option<Sabotage>);

impl PeerEngine {
    pub(crate) fn new(sabotage: Option<Sabotage>) -> Self {
        if sabotage == Some(Sabotage::Leak) {
            (0..4).for_each(|_| leak());
        }
        Self(sabotage)
    }

    fn copy(&self, job: &mut Job) -> Option<u64> {
        let (loads, len) = (job.source().store::<Peer>().is_some(), job.source().len_bytes());
        let far = if loads { job.source() } else { job.target() };
        let (space, start) = (far.space().clone(), far.offset() as usize);
        let peer: &Peer = (space.store() as &dyn std::any::Any).downcast_ref()?;
        let far = &mut peer.0.lock()[start..][..len as usize];
        if loads {
            let near = job.host_bytes().1?;
            near.copy_from_slice(far);
            near[near.len() / 2 + 1] ^= u8::from(self.0 == Some(Sabotage::WrongBit));
        } else {
            far.copy_from_slice(job.host_bytes().0?);
        }
        Some(len)
    }
}

impl Engine for PeerEngine {
    fn mode(&self) -> String {
        "memcpy".into()
    }

    fn submit(&self, jobs: Vec<Job>) {
        if self.0 == Some(Sabotage::Hang) {
            return mem::forget(jobs);
        }
        for mut job in jobs {
            let misplaced = || Error::new(ErrorKind::InvalidRequest, "not between peer and host");
            let copied = self.copy(&mut job).ok_or_else(misplaced);
            job.finish(copied);
        }
    }
}

/// Each key has one place, and pushes out whichever was there. So its memory never grows.
#[derive(Debug)]
pub(crate) struct Pool(Mutex<Vec<Place>>);

type Place = (Option<Key>, Vec<u8>);

impl Pool {
    pub(crate) fn new(value_bytes: usize) -> Self {
        Self(vec![(None, vec![1; value_bytes]); 256].into())
    }

    fn at<T>(&self, key: &Key, visit: impl FnOnce(&mut Place) -> T) -> Result<T, Error> {
        let mut places = self.0.lock();
        if Storm::LostPool.is_in_force() {
            Event::LostPoolCalls.add(1);
            places.iter_mut().for_each(|place| place.0 = None);
            return Err(Error::new(ErrorKind::Lost, "the pool does not answer"));
        }
        Ok(visit(&mut places[usize::from(key.0[0])]))
    }
}

impl KeyedStore for Pool {
    fn contains(&self, keys: &[Key]) -> Vec<Result<bool, Error>> {
        keys.iter().map(|key| self.at(key, |(held, _)| *held == Some(*key))).collect()
    }

    fn get(&self, entries: &mut [(Key, &mut [u8])]) -> Vec<Result<bool, Error>> {
        let get = |(key, buffer): &mut (Key, &mut [u8])| {
            self.at(key, |(held, value)| {
                // On a miss too, since the buffer may then hold anything.
                buffer.copy_from_slice(value);
                *held == Some(*key)
            })
        };
        entries.iter_mut().map(get).collect()
    }

    fn put(&self, entries: &[(Key, &[u8])]) -> Vec<Result<(), Error>> {
        let put = |(key, bytes): &(Key, &[u8])| {
            self.at(key, |(held, value)| {
                value.copy_from_slice(bytes);
                *held = Some(*key);
            })
        };
        entries.iter().map(put).collect()
    }
}

/// Leaves a thread behind, with a descriptor and some memory.
fn leak() {
    // The C library keeps smaller stacks for reuse, so one of those may add no mapping.
    let spawned = thread::Builder::new().stack_size(64 << 20).spawn(|| {
        let _kept = hint::black_box((File::open("/dev/null"), vec![1u8; PEER_BYTES]));
        loop {
            thread::park();
        }
    });
    spawned.expect("a thread starts");
}
