//! Each device's default memory pool. It counts what a real one would have to map.

use std::ffi::{c_int, c_uint};
use std::time::Duration;

use super::{Driver, Handle};
use crate::status::{INVALID_VALUE, Out, Refusal, give, require};

/// A pool's handle is this plus its device's index.
const FIRST_POOL: Handle = 0x2000;
const RELEASE_THRESHOLD: c_uint = 4;

#[derive(Default)]
pub(crate) struct Pool {
    used_bytes: u64,
    mapped_bytes: u64,
    threshold_bytes: u64,
}

impl Driver {
    /// A pool gives back what it has above its threshold whenever the host waits.
    pub(crate) fn trim_pool(&mut self, device: usize) {
        let pool = self.pools.entry(device).or_default();
        pool.mapped_bytes = pool.mapped_bytes.min(pool.threshold_bytes.max(pool.used_bytes));
    }
}

entry_points! {
    fn cuDeviceGetDefaultMemPool(driver, out: Out<Handle>, device: c_int) {
        give(out, FIRST_POOL + driver.device(device)?)
    }

    fn cuMemPoolSetAttribute(driver, pool: Handle, attribute: c_uint, value: Option<&u64>) {
        let device = driver.device(pool.wrapping_sub(FIRST_POOL) as c_int)?;
        let value = value.filter(|_| attribute == RELEASE_THRESHOLD);
        let value = value.ok_or(Refusal::Misuse(INVALID_VALUE, "only the threshold can be set here"))?;
        driver.pools.entry(device).or_default().threshold_bytes = *value;
        Ok(())
    }

    fn cuMemAllocAsync(driver, out: Out<u64>, bytes: u64, stream: Handle) {
        let device = driver.current()?;
        driver.enqueue(stream, Duration::ZERO, || Ok(()))?;
        give(out, driver.allocate(bytes)?)?;
        let pool = driver.pools.entry(device).or_default();
        pool.used_bytes += bytes;
        let mapped = pool.used_bytes.saturating_sub(pool.mapped_bytes);
        pool.mapped_bytes += mapped;
        driver.controls.count("pool_mapped_bytes", mapped);
        Ok(())
    }

    fn cuMemFreeAsync(driver, address: u64, stream: Handle) {
        let device = driver.current()?;
        let bytes = driver.allocations.get(&address).map_or(0, |held| held.bytes);
        let pool = driver.pools.entry(device).or_default();
        require((1..=pool.used_bytes).contains(&bytes), INVALID_VALUE, "that is not the pool's")?;
        pool.used_bytes -= bytes;
        // Work that is queued holds the memory for as long as it needs it.
        driver.allocations.remove(&address);
        driver.enqueue(stream, Duration::ZERO, || Ok(())).map(drop)
    }
}
