//! Ordering leases on a caller's stream, with as few calls to the device as that takes.

use std::any::Any;
use std::sync::Arc;

use offramp_transfer::{Error, Fence, Stream};
use parking_lot::Mutex;

use crate::tensor::next_serial;

/// The stream of one handle of a runtime.
#[derive(Debug)]
pub(crate) struct LeaseStream {
    /// Tells it from other streams.
    pub(crate) serial: u64,
    pub(crate) stream: Arc<dyn Stream>,
    /// The fence that the latest lease ended behind.
    latest: Mutex<Option<Arc<LateFence>>>,
}

/// A fence that is recorded when something first has to wait for it. It then comes after more work
/// than it had to, which is safe. Until then, every lease that ends on its stream shares it.
#[derive(Debug)]
struct LateFence {
    serial: u64,
    stream: Arc<dyn Stream>,
    /// Locked while it is recorded, so that whoever finds it empty knows that it will cover their work.
    recorded: Mutex<Option<Arc<dyn Fence>>>,
}

impl LeaseStream {
    pub(crate) fn new(stream: Arc<dyn Stream>) -> Arc<Self> {
        Arc::new(Self { serial: next_serial(), stream, latest: Mutex::default() })
    }

    /// A fence after the work that has been queued. It is recorded now if it `is_needed_soon`.
    pub(crate) fn fence(&self, is_needed_soon: bool) -> Result<Arc<dyn Fence>, Error> {
        if !self.stream.can_record_later() {
            return self.stream.record();
        }
        let mut latest = self.latest.lock();
        latest.take_if(|fence| fence.recorded.lock().is_some());
        let fence = Arc::clone(latest.get_or_insert_with(|| {
            let (serial, stream) = (self.serial, self.stream.clone());
            Arc::new(LateFence { serial, stream, recorded: Mutex::default() })
        }));
        drop(latest);
        if is_needed_soon {
            fence.record()?;
        }
        Ok(fence)
    }

    pub(crate) fn wait_for(&self, fence: &dyn Fence) -> Result<(), Error> {
        match LateFence::of(fence) {
            Some(own) if own.serial == self.serial => Ok(()),
            Some(other) => self.stream.wait_for(&*other.record()?),
            None => self.stream.wait_for(fence),
        }
    }
}

/// `fence` as its device knows it. One that cannot be recorded stays, and whoever waits for it tries again.
pub(crate) fn recorded(fence: Arc<dyn Fence>) -> Arc<dyn Fence> {
    LateFence::of(&*fence).and_then(|late| late.record().ok()).unwrap_or(fence)
}

impl LateFence {
    fn of(fence: &dyn Fence) -> Option<&Self> {
        (fence as &dyn Any).downcast_ref()
    }

    /// A refusal is not remembered, since recording later still is safe.
    fn record(&self) -> Result<Arc<dyn Fence>, Error> {
        let mut recorded = self.recorded.lock();
        let fence = recorded.clone().map_or_else(|| self.stream.record(), Ok)?;
        Ok(recorded.insert(fence).clone())
    }
}

impl Fence for LateFence {
    fn is_reached(&self) -> Result<bool, Error> {
        self.record()?.is_reached()
    }

    fn wait(&self) -> Result<(), Error> {
        self.record()?.wait()
    }
}
