//! GPUDirect: the NIC reads and writes a device's memory itself, once a probe has shown that it can.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use offramp_mr::Registration;
use offramp_mr::verbs::Domain;
use offramp_transfer::{ALIGNMENT, Engine, Extent, HostStore, Job, Space};

use super::device_region::DeviceRegion;
use super::{Client, RdmaEngine, RdmaStore, stripes};
use crate::Error;

/// Only a hang takes this long.
const PROBE_PATIENCE: Duration = Duration::from_secs(30);

pub(super) type Register = fn(&Domain, &Space) -> Result<Box<dyn Registration>, String>;

impl Client {
    /// As [`connect`](Self::connect), with an engine that also reaches `device` if it can.
    ///
    /// The device's memory is registered as a dma-buf, and bytes are sent each way over every NIC
    /// and checked through `copier`, the engine between the device and host memory. If any of that
    /// fails, the engine serves only host memory, and [`RdmaEngine::staging_reason`] says why.
    pub fn connect_to_device(
        &self,
        bytes: u64,
        device: &Space,
        copier: &dyn Engine,
    ) -> Result<(RdmaStore, RdmaEngine), Error> {
        self.connect_through(bytes, device, copier, register_dma_buf)
    }

    pub(super) fn connect_through(
        &self,
        bytes: u64,
        device: &Space,
        copier: &dyn Engine,
        register: Register,
    ) -> Result<(RdmaStore, RdmaEngine), Error> {
        let open = |bytes, probe: Result<(), String>| {
            let (mut connections, share) = self.open(bytes)?;
            let registered = probe.and_then(|()| {
                let regions = connections.iter().map(|connection| {
                    let registration = Some(register(&connection.domain, device)?);
                    Ok(DeviceRegion { registration, space: device.clone() })
                });
                regions.collect::<Result<Vec<_>, String>>()
            });
            let staging_reason = registered.as_ref().err().cloned();
            for (connection, region) in connections.iter_mut().zip(registered.unwrap_or_default()) {
                connection.device = Some(region);
            }
            super::engine::start(connections, share, self.deadline, staging_reason)
        };
        // A failed request ends its connection, so the probe has its own. It ends before the real
        // one asks, but the server may not have noticed yet, so it borrows as little as it can.
        let stride = stripes::share(1, self.addresses.len()).unwrap_or(ALIGNMENT);
        let (store, engine) = open(stride * self.addresses.len() as u64, Ok(()))?;
        let (remote, mut outcome) = (
            Space::new(store),
            engine.staging_reason().map_or(Ok(()), |reason| Err(reason.to_owned())),
        );
        for offset in (0..remote.capacity_bytes()).step_by(stride as usize) {
            outcome = outcome.and_then(|()| {
                probe(device, copier, &remote, offset, &engine).map_err(|cause| {
                    format!("a probe failed ({cause}): `offramp doctor` looks for ACS or an IOMMU in the way")
                })
            });
        }
        drop((remote, engine));
        open(bytes, outcome)
    }
}

fn register_dma_buf(domain: &Domain, space: &Space) -> Result<Box<dyn Registration>, String> {
    let store = space.store();
    let memory =
        store.device_memory().ok_or_else(|| format!("{} is not a device", store.name()))?;
    let file = memory.export_dma_buf().map_err(|cause| cause.to_string())?;
    let addresses = memory.address()..memory.address() + space.capacity_bytes();
    domain.register_dma_buf(file.as_fd(), addresses).map_err(|cause| cause.to_string())
}

/// Sends a page around the ring of host, remote and device memory, and another the other way round.
fn probe(
    device: &Space,
    copier: &dyn Engine,
    remote: &Space,
    offset: u64,
    nic: &dyn Engine,
) -> Result<(), Box<dyn std::error::Error>> {
    let host = Space::new(HostStore::new(64 << 10)?);
    for (turn, is_read) in [(0, true), (1, false)] {
        let pattern =
            Vec::from_iter((0..ALIGNMENT).map(|index| (index % 251 + offset % 239 + turn) as u8));
        let mut page = host.allocate(ALIGNMENT)?;
        page.bytes_mut().into_iter().for_each(|bytes| bytes.copy_from_slice(&pattern));
        let (far, near) = (remote.claim(offset..offset + ALIGNMENT)?, device.allocate(ALIGNMENT)?);
        let hops: [(&dyn Engine, Extent); 3] = match is_read {
            true => [(nic, far), (nic, near), (copier, host.allocate(ALIGNMENT)?)],
            false => [(copier, near), (nic, far), (nic, host.allocate(ALIGNMENT)?)],
        };
        for (engine, target) in hops {
            let (job, ticket) = Job::new(Arc::new(page), target)?;
            engine.submit(vec![job]);
            page =
                ticket.wait_for(PROBE_PATIENCE).map_err(|_| "a copy never ended")?.into_result()?;
        }
        if page.bytes() != Some(&pattern) {
            return Err("other bytes came back than were sent".into());
        }
    }
    Ok(())
}
