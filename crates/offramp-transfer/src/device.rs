//! What a scheduler and a back end need to know of a device, without knowing each other.

use std::any::Any;
use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use crate::{Error, Store};

/// A tensor that a scheduler lends on a device starts at a multiple of this, as kernels expect.
pub const DEVICE_ALIGNMENT: u64 = 256;

/// A point in a device's work, such as a CUDA event.
///
/// # Protocol
///
/// A [`Stream`] records a fence after the work that it has queued. The fence is reached when that
/// work has ended, and then stays reached. Whatever must come after the work waits for the fence:
/// another stream with [`Stream::wait_for`], a job with [`Job::after`](crate::Job::after), and a
/// thread with [`wait`](Self::wait). An error means that nobody knows what became of the work.
pub trait Fence: Any + Debug + Send + Sync {
    /// Whether all the work before it has ended.
    fn is_reached(&self) -> Result<bool, Error>;

    /// Blocks this thread until it is reached.
    fn wait(&self) -> Result<(), Error>;
}

/// A queue of a device's work, such as a CUDA stream. No method waits for that work.
pub trait Stream: Debug + Send + Sync {
    /// A fence after everything that has been queued so far.
    fn record(&self) -> Result<Arc<dyn Fence>, Error>;

    /// Holds everything that is queued from now on until `fence` is reached.
    fn wait_for(&self, fence: &dyn Fence) -> Result<(), Error>;

    /// Queues work that fills a range of offsets in `store` with zeros.
    fn zero(&self, store: &dyn Store, range: Range<u64>) -> Result<(), Error>;

    /// Whether it is one queue for every thread, and lives as long as this value. A scheduler then
    /// records a fence for a resident tensor only once something has to wait for it.
    fn can_record_later(&self) -> bool {
        false
    }
}
