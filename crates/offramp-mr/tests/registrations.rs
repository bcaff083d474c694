//! Registering and releasing over and over. It is one test, because it measures the process.

use std::collections::BTreeSet;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use offramp_mr::{Error, MRManageStrategy, Pool, Registrar, Registration, page_bytes};

#[derive(Debug, Default)]
struct Keys {
    issued: u64,
    valid: BTreeSet<u64>,
}

#[derive(Debug)]
struct Device(Arc<Mutex<Keys>>);

#[derive(Debug)]
struct Held(Arc<Mutex<Keys>>, u64);

impl Registrar for Device {
    unsafe fn register(&self, memory: NonNull<[u8]>) -> Result<Box<dyn Registration>, Error> {
        let is_whole_pages =
            (memory.addr().get() | memory.len()).is_multiple_of(page_bytes() as usize);
        assert!(is_whole_pages, "{memory:?} shares a page with other data");
        let mut keys = self.0.lock().unwrap();
        keys.issued += 1;
        let key = keys.issued;
        keys.valid.insert(key);
        Ok(Box::new(Held(self.0.clone(), key)))
    }
}

impl Registration for Held {
    fn key(&self) -> u64 {
        self.1
    }

    fn release(self: Box<Self>) -> Result<(), Error> {
        assert!(self.0.lock().unwrap().valid.remove(&self.1));
        Ok(())
    }
}

#[test]
fn a_reused_address_gets_a_fresh_key_on_whole_pages_and_the_mappings_stay_flat() {
    let mappings = || std::fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    let keys = Arc::<Mutex<Keys>>::default();
    let device: Arc<dyn Registrar> = Arc::new(Device(keys.clone()));
    let builder = Pool::builder().strategy(MRManageStrategy::Raw);
    let pool = builder.registrar(device.clone()).build().unwrap();

    let (before, mut addresses) = (mappings(), BTreeSet::new());
    for cycle in 1..=10_000 {
        let region = pool.allocate(cycle).unwrap();
        let key = region.pieces(&device, 0..cycle).unwrap()[0].key;
        assert_eq!((key, &keys.lock().unwrap().valid), (cycle as u64, &[key].into()));
        addresses.insert(region.as_ptr().addr());
    }
    assert!(addresses.len() < 10_000, "no address was used again");
    assert!(keys.lock().unwrap().valid.is_empty() && mappings() <= before + 2);
}
