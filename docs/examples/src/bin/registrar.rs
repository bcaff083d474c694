//! A new `Registrar`: it keeps a pool's memory, and so a model's weights, out of core dumps.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{fs, io};

use offramp_mr::{Error, ErrorKind, Pool, Registrar, Registration};
use offramp_sched::Runtime;
use offramp_transfer::HostStore;
use rustix::mm::{Advice, madvise};

#[derive(Debug)]
struct NeverDump;

#[derive(Debug)]
struct Hidden {
    address: usize,
    len: usize,
}

impl Registrar for NeverDump {
    unsafe fn register(&self, memory: NonNull<[u8]>) -> Result<Box<dyn Registration>, Error> {
        let hidden = Hidden { address: memory.as_ptr().expose_provenance(), len: memory.len() };
        hidden.advise(Advice::LinuxDontDump)?;
        Ok(Box::new(hidden))
    }
}

impl Registration for Hidden {
    fn release(self: Box<Self>) -> Result<(), Error> {
        self.advise(Advice::LinuxDoDump)
    }
}

impl Hidden {
    fn advise(&self, advice: Advice) -> Result<(), Error> {
        let start = ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: the memory is mapped until it is released, and advice on dumps changes no byte.
        unsafe { madvise(start, self.len, advice) }.map_err(|cause| {
            Error::new(ErrorKind::Registration, format!("cannot advise {advice:?}: {cause}"))
        })
    }
}

/// How many mappings the kernel would leave out of a dump.
fn undumped_mappings() -> io::Result<usize> {
    let maps = fs::read_to_string("/proc/self/smaps")?;
    Ok(maps.lines().filter(|line| line.starts_with("VmFlags:") && line.contains(" dd")).count())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let before = undumped_mappings()?;
    let pool = Pool::builder().registrar(Arc::new(NeverDump)).build()?;
    let runtime = Runtime::builder(HostStore::in_pool(&pool, 4 << 20)?).build();
    assert_eq!(undumped_mappings()?, before + 1);
    println!("the budget's {} bytes stay out of core dumps", runtime.budget_bytes());

    drop(runtime);
    pool.trim();
    assert_eq!((undumped_mappings()?, pool.stats().leaked_bytes), (before, 0));
    Ok(())
}
