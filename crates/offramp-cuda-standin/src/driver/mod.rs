//! The process's one driver, and what every call does on its way in and out.

mod context;
mod control;
mod copy;
mod exit;
mod kernel;
mod memory;
mod pool;
mod stream;

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::sync::{Arc, LazyLock};

use context::Context;
use control::Controls;
use memory::{Allocation, Registration};
use parking_lot::Mutex;
use pool::Pool;
use stream::{Event, Mark, Stream};

use crate::status::{Code, NOT_INITIALIZED, Refusal, Status, require};

pub(crate) static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);

/// Any object of the driver. Handles are never used again, so a stale one is always refused.
pub(crate) type Handle = usize;

#[derive(Default)]
pub(crate) struct Driver {
    pub(crate) controls: Controls,
    pub(crate) initialised: bool,
    pub(crate) has_shut_down: bool,
    /// Each device's primary context, by its index.
    pub(crate) contexts: HashMap<usize, Context>,
    pub(crate) pools: HashMap<usize, Pool>,
    pub(crate) allocations: BTreeMap<u64, Arc<Allocation>>,
    pub(crate) registrations: BTreeMap<u64, Arc<Registration>>,
    pub(crate) streams: HashMap<Handle, Stream>,
    pub(crate) events: HashMap<Handle, Event>,
    /// The text of each loaded module.
    pub(crate) modules: HashMap<Handle, String>,
    /// What the call in progress waits for, once it has let go of the driver.
    pub(crate) awaited: Vec<Mark>,
    handles: usize,
}

impl Driver {
    pub(crate) fn new_handle(&mut self) -> Handle {
        self.handles += 1;
        0x10_0000 + self.handles
    }
}

pub(crate) fn call(name: &str, body: impl FnOnce(&mut Driver) -> Status) -> Code {
    let mut driver = DRIVER.lock();
    driver.abort_if_shut_down(name);
    driver.controls.count("calls", 1);
    let may_run = driver.initialised || ["cuInit", "cuDriverGetVersion"].contains(&name);
    let status = require(may_run, NOT_INITIALIZED, "cuInit has not succeeded")
        .and_then(|()| driver.controls.injected_failure(name))
        .and_then(|()| body(&mut driver));
    let awaited = mem::take(&mut driver.awaited);
    if let Err(Refusal::Misuse(_, rule)) = status {
        driver.controls.count("misuses", 1);
        eprintln!("stand-in driver: {name}: {rule}");
    }
    drop(driver);
    match status.and_then(|()| awaited.iter().try_for_each(Mark::wait)) {
        Ok(()) => 0,
        Err(Refusal::Plain(code) | Refusal::Misuse(code, _)) => code,
    }
}
