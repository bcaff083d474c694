//! Refusing requests that cannot succeed.

use std::any::Any;

use offramp_transfer::HostStore;

use super::{Entry, Memory};
use crate::{Error, ErrorKind, TensorId, Use};

impl Memory {
    #[inline]
    pub(crate) fn lookup(&self, id: TensorId) -> Result<&Entry, Error> {
        let entry = self.entries.get(id.index).filter(|entry| entry.serial == id.serial);
        entry.ok_or_else(|| Error::invalid("the tensor was removed, or belongs to another runtime"))
    }

    /// Refuses a request that no amount of waiting would satisfy.
    #[inline]
    pub(crate) fn validate(&self, uses: &[Use]) -> Result<(), Error> {
        if let Some(cause) = &self.tiers[0].lost {
            return Err(Error::new(ErrorKind::DeviceLost, cause));
        }
        let tier = self.tier_of(uses);
        if self.device_address.is_some() {
            self.validate_beside_device(uses)?;
        }
        let mut needed = 0;
        for (position, used) in uses.iter().enumerate() {
            let entry = self.lookup(used.tensor)?;
            if let Some(source) = entry.source.map(|tier| &self.tiers[tier]) {
                if source.is_detached {
                    return Err(Error::invalid("the tensor's source was detached"));
                }
                if let Some(change) = source.change.as_ref().filter(|_| used.access.reads()) {
                    return Err(Error::new(ErrorKind::InvalidData, change.to_string()));
                }
            }
            match uses[..position].iter().find(|earlier| earlier.tensor == used.tensor) {
                None => needed += entry.footprint,
                Some(earlier) if earlier != used || used.access.writes() => {
                    return Err(Error::invalid(format!(
                        "tensor {:?} is written or discarded, and listed twice",
                        entry.name
                    )));
                }
                Some(_) => {}
            }
        }
        match needed > self.tiers[tier].capacity() {
            true => Err(self.tiers[tier]
                .too_small(needed, format_args!("a lease on {} tensors", uses.len()))),
            false => Ok(()),
        }
    }

    fn validate_beside_device(&self, uses: &[Use]) -> Result<(), Error> {
        let in_host = uses.iter().filter(|used| used.in_host).count();
        let store = self.tiers[..=self.last].get(1).map(|tier| tier.space.store() as &dyn Any);
        if in_host > 0 && !store.is_some_and(<dyn Any>::is::<HostStore>) {
            return Err(Error::invalid("this runtime has no host tier behind its device"));
        }
        if in_host > 0 && in_host < uses.len() {
            return Err(Error::invalid(
                "a lease cannot be partly on the device and partly in host memory",
            ));
        }
        Ok(())
    }

    pub(crate) fn require_contents(&self, index: usize) -> Result<(), Error> {
        let entry = &self.entries[index];
        if entry.has_contents() {
            return Ok(());
        }
        let cause = entry.lost_with.and_then(|tier| self.tiers[tier].lost.as_deref());
        let message = format!(
            "tensor {:?} has no contents: {}",
            entry.name,
            cause.unwrap_or("it was never written, it was discarded, or its writer panicked")
        );
        Err(Error::new(ErrorKind::NoContents, message))
    }
}
