//! A new `Store` and `Engine`: memory that is compressed with LZ4, a page at a time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use offramp_sched::Runtime;
use offramp_transfer::testing::check_store;
use offramp_transfer::{ALIGNMENT, Engine, Error, ErrorKind, HostStore, Job, Store, StoreKind};

const PAGE: usize = ALIGNMENT as usize;

/// Clones share their pages.
#[derive(Clone, Debug, Default)]
struct Compressed {
    pages_by_offset: Arc<Mutex<HashMap<u64, Vec<u8>>>>,
}

impl Store for Compressed {
    fn name(&self) -> &str {
        "compressed"
    }

    fn kind(&self) -> StoreKind {
        StoreKind::Host
    }

    fn capacity_bytes(&self) -> u64 {
        1 << 30
    }
}

impl Compressed {
    fn write(&self, start: u64, bytes: &[u8]) {
        let pages = (start..).step_by(PAGE).zip(bytes.chunks(PAGE).map(lz4_flex::compress));
        self.pages_by_offset.lock().unwrap().extend(pages);
    }

    fn read(&self, start: u64, bytes: &mut [u8]) -> Result<(), Error> {
        let pages = self.pages_by_offset.lock().unwrap();
        for (offset, target) in (start..).step_by(PAGE).zip(bytes.chunks_mut(PAGE)) {
            // A page that was never written may hold anything.
            let Some(page) = pages.get(&offset) else { continue };
            if lz4_flex::decompress_into(page, target).ok() != Some(PAGE) {
                let message = format!("the compressed page at {offset} is damaged");
                return Err(Error::new(ErrorKind::Io, message));
            }
        }
        Ok(())
    }

    fn stored_bytes(&self) -> usize {
        self.pages_by_offset.lock().unwrap().values().map(Vec::len).sum()
    }
}

#[derive(Debug)]
struct Compressor {
    jobs: mpsc::Sender<Vec<Job>>,
}

impl Compressor {
    fn new() -> Self {
        let (jobs, queue) = mpsc::channel::<Vec<Job>>();
        // The thread outlives the engine until its queue is empty, so every job is finished.
        thread::spawn(move || {
            for mut job in queue.into_iter().flatten() {
                let copied_bytes = copy(&mut job);
                job.finish(copied_bytes);
            }
        });
        Self { jobs }
    }
}

impl Engine for Compressor {
    fn mode(&self) -> String {
        "LZ4 on one thread".into()
    }

    fn submit(&self, jobs: Vec<Job>) {
        // If the thread is gone, the jobs drop here and report themselves abandoned.
        let _ = self.jobs.send(jobs);
    }
}

fn copy(job: &mut Job) -> Result<u64, Error> {
    let [from, to] = [job.source(), job.target()]
        .map(|extent| Some((extent.store::<Compressed>()?.clone(), extent.offset())));
    match (from, to, job.host_bytes()) {
        (_, Some((store, offset)), (Some(source), _)) => store.write(offset, source),
        (Some((store, offset)), _, (_, Some(target))) => store.read(offset, target)?,
        _ => {
            let message = "the compressor copies only between host and compressed memory";
            return Err(Error::new(ErrorKind::InvalidRequest, message));
        }
    }
    Ok(job.target().len_bytes())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    check_store(Compressed::default(), Compressor::new());

    // 8 MiB of tensors in a budget of 1 MiB.
    let store = Compressed::default();
    let runtime =
        Runtime::builder(HostStore::new(1 << 20)?).tier(store.clone(), Compressor::new()).build();
    let mut tensors = Vec::new();
    for value in 0..64 {
        let tensor = runtime.create(format!("tensor {value}"), 128 << 10)?;
        runtime.acquire([tensor.overwrite()])?.bytes_mut(0).fill(value);
        tensors.push((tensor, value));
    }
    for _ in 0..3 {
        let pass = runtime.pass();
        for (tensor, value) in &tensors {
            assert!(pass.acquire([tensor.read()])?.bytes(0).iter().all(|byte| byte == value));
        }
    }

    assert_eq!(runtime.stats().planned_passes, 2);
    assert!((1..1 << 20).contains(&store.stored_bytes()));
    println!("8 MiB of tensors took {} KiB beyond the budget", store.stored_bytes() >> 10);
    Ok(())
}
