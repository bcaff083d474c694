//! Devices, their primary contexts, and each thread's stack of them.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ffi::{c_char, c_int, c_uint};
use std::sync::{Arc, OnceLock};
use std::thread::ThreadId;

use super::{Driver, Handle};
use crate::status::{
    Code, INVALID_CONTEXT, INVALID_DEVICE, INVALID_VALUE, NO_DEVICE, Out,
    PEER_ACCESS_ALREADY_ENABLED, PEER_ACCESS_UNSUPPORTED, Refusal, Status, give, give_text,
    refuse_if, require,
};

/// A context's handle is this plus its device's index.
const FIRST_CONTEXT: Handle = 0x1000;

thread_local!(static STACK: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) });

/// A context's sticky error, once it has one.
#[derive(Clone, Default)]
pub(crate) struct Fault(Arc<OnceLock<Code>>);

impl Fault {
    pub(crate) fn raise(&self, code: Code) {
        self.0.get_or_init(|| code);
    }

    pub(crate) fn check(&self) -> Status {
        self.0.get().map_or(Ok(()), |&code| Err(Refusal::Plain(code)))
    }
}

#[derive(Default)]
pub(crate) struct Context {
    references: usize,
    peers: HashSet<usize>,
    pub(crate) fault: Fault,
    /// Each thread's default stream, and under `None` the legacy one.
    pub(crate) default_streams: HashMap<Option<ThreadId>, Handle>,
}

impl Driver {
    /// The device of this thread's context, which must be healthy.
    pub(crate) fn current(&self) -> Status<usize> {
        let device = self.device_of(current_handle())?;
        self.contexts[&device].fault.check().map(|()| device)
    }

    /// Refuses a call on a stream of another context than the thread's. A real driver may or may not.
    pub(crate) fn refuse_unless_current(&self, stream: Handle) -> Status {
        let device = self.streams.get(&stream).map(|stream| stream.device);
        let is_elsewhere = device.is_some_and(|device| FIRST_CONTEXT + device != current_handle());
        refuse_if(is_elsewhere, INVALID_CONTEXT)
    }

    pub(crate) fn device_of(&self, context: Handle) -> Status<usize> {
        let device = context.wrapping_sub(FIRST_CONTEXT);
        require(self.contexts.contains_key(&device), INVALID_CONTEXT, "no live context")?;
        Ok(device)
    }

    pub(crate) fn device(&self, index: c_int) -> Status<usize> {
        let exists = u64::try_from(index).is_ok_and(|index| index < self.controls.get("devices"));
        refuse_if(!exists, INVALID_DEVICE).map(|()| index as usize)
    }

    /// As the real driver, it takes everything that the context owned.
    fn destroy_context(&mut self, device: usize) {
        self.await_streams_of(device);
        self.contexts.remove(&device);
        self.pools.remove(&device);
        self.streams.retain(|_, stream| stream.device != device);
        self.events.retain(|_, event| event.device != device);
        self.allocations.retain(|_, held| held.device != device);
        self.registrations.retain(|_, held| held.device != device);
    }
}

fn current_handle() -> Handle {
    STACK.with_borrow(|stack| stack.last().copied().unwrap_or(0))
}

entry_points! {
    fn cuInit(driver, flags: c_uint) {
        require(flags == 0, INVALID_VALUE, "the flags must be 0")?;
        refuse_if(driver.controls.get("devices") == 0, NO_DEVICE)?;
        driver.initialised = true;
        crate::driver::exit::watch();
        Ok(())
    }

    fn cuDriverGetVersion(driver, out: Out<c_int>) {
        give(out, driver.controls.get("version") as c_int)
    }

    fn cuDeviceGetCount(driver, out: Out<c_int>) {
        give(out, driver.controls.get("devices") as c_int)
    }

    fn cuDeviceGet(driver, out: Out<c_int>, index: c_int) {
        driver.device(index).and_then(|_| give(out, index))
    }

    fn cuDeviceGetName(driver, buffer: *mut c_char, room: c_int, device: c_int) {
        driver.device(device)?;
        // SAFETY: the caller gives the buffer's size.
        unsafe { give_text(buffer, room, "Stand-in GPU") }
    }

    fn cuDeviceGetPCIBusId(driver, buffer: *mut c_char, room: c_int, device: c_int) {
        let address = format!("0000:{:02X}:00.0", 0x1A + driver.device(device)?);
        // SAFETY: the caller gives the buffer's size.
        unsafe { give_text(buffer, room, &address) }
    }

    fn cuDeviceGetAttribute(driver, out: Out<c_int>, attribute: c_int, device: c_int) {
        driver.device(device)?;
        let value = match attribute {
            // Unified addressing, host registration, memory pools, and compute capability 9.0.
            41 | 99 | 115 => 1,
            75 => 9,
            91 => driver.controls.get("host_pointers"),
            124 => driver.controls.get("dma_buf"),
            1..=150 => 0,
            _ => return Err(Refusal::Misuse(INVALID_VALUE, "there is no such attribute")),
        };
        give(out, value as c_int)
    }

    fn cuDeviceCanAccessPeer(driver, out: Out<c_int>, device: c_int, peer: c_int) {
        let differ = driver.device(device)? != driver.device(peer)?;
        give(out, (differ && driver.controls.get("peer_access") == 1).into())
    }

    fn cuDevicePrimaryCtxRetain(driver, out: Out<Handle>, device: c_int) {
        let device = driver.device(device)?;
        driver.contexts.entry(device).or_default().references += 1;
        give(out, FIRST_CONTEXT + device)
    }

    fn cuDevicePrimaryCtxRelease_v2(driver, device: c_int) {
        let context = driver.contexts.get_mut(&(device as usize));
        let context = context.ok_or(Refusal::Misuse(INVALID_CONTEXT, "it was not retained"))?;
        context.references -= 1;
        if context.references == 0 {
            driver.destroy_context(device as usize);
        }
        Ok(())
    }

    fn cuCtxGetCurrent(_, out: Out<Handle>) {
        give(out, current_handle())
    }

    fn cuCtxSetCurrent(driver, context: Handle) {
        if context != 0 {
            driver.device_of(context)?;
        }
        STACK.with_borrow_mut(|stack| {
            stack.pop();
            stack.extend((context != 0).then_some(context));
        });
        Ok(())
    }

    fn cuCtxPushCurrent_v2(driver, context: Handle) {
        driver.device_of(context).map(|_| STACK.with_borrow_mut(|stack| stack.push(context)))
    }

    fn cuCtxPopCurrent_v2(_, out: Out<Handle>) {
        let popped = STACK.with_borrow_mut(Vec::pop);
        let popped = popped.ok_or(Refusal::Misuse(INVALID_CONTEXT, "no context is current"))?;
        if out.is_some() { give(out, popped) } else { Ok(()) }
    }

    fn cuCtxSynchronize(driver) {
        let device = driver.current()?;
        driver.trim_pool(device);
        driver.await_streams_of(device);
        Ok(())
    }

    fn cuCtxEnablePeerAccess(driver, peer: Handle, flags: c_uint) {
        let (device, peer) = (driver.current()?, driver.device_of(peer)?);
        require(flags == 0, INVALID_VALUE, "the flags must be 0")?;
        require(device != peer, INVALID_CONTEXT, "a context is not its own peer")?;
        refuse_if(driver.controls.get("peer_access") == 0, PEER_ACCESS_UNSUPPORTED)?;
        let is_new = driver.contexts.entry(device).or_default().peers.insert(peer);
        refuse_if(!is_new, PEER_ACCESS_ALREADY_ENABLED)
    }
}
