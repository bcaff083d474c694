use offramp_mr::Registration;
use offramp_transfer::Space;

/// A device's memory as one NIC knows it.
pub(super) struct DeviceRegion {
    /// `None` only while it is dropped.
    pub(super) registration: Option<Box<dyn Registration>>,
    /// Keeps the memory from being freed, and its address from being reused, while it is registered.
    pub(super) space: Space,
}

impl DeviceRegion {
    pub(super) fn key(&self) -> u32 {
        self.registration.as_ref().map_or(0, |registration| registration.key() as u32)
    }
}

impl Drop for DeviceRegion {
    fn drop(&mut self) {
        if self.registration.take().is_some_and(|registration| registration.release().is_err()) {
            std::mem::forget(self.space.clone());
        }
    }
}
