//! GPUDirect's logic on a real verbs device. The "GPU" is host memory, because Soft-RoCE takes no dma-buf.

use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use offramp_mr::{Pool, Region, Registrar};
use offramp_transfer::{
    DeviceMemory, Engine, Error, Fence, HostStore, Job, Space, Store, StoreKind,
};
use parking_lot::Mutex;

use crate::client::direct::Register;
use crate::{Client, Server, Token};

const BYTES: u64 = 1 << 20;

#[derive(Debug)]
struct Gpu(Region);

impl Store for Gpu {
    fn name(&self) -> &str {
        "gpu"
    }

    fn kind(&self) -> StoreKind {
        StoreKind::Device
    }

    fn capacity_bytes(&self) -> u64 {
        BYTES
    }

    fn device_memory(&self) -> Option<&dyn DeviceMemory> {
        Some(self)
    }
}

// SAFETY: it owns the memory at its address, which stands in for a GPU's and meets no kernel.
unsafe impl DeviceMemory for Gpu {
    fn address(&self) -> u64 {
        self.0.as_non_null().cast::<u8>().as_ptr().expose_provenance() as u64
    }

    fn export_dma_buf(&self) -> Result<OwnedFd, Error> {
        Ok(std::fs::File::open("/dev/zero").unwrap().into())
    }
}

/// If it is `blind`, it sees none of what the NIC wrote, as behind a misrouting IOMMU.
#[derive(Debug)]
struct Copier {
    blind: bool,
}

impl Engine for Copier {
    fn mode(&self) -> String {
        "memcpy".into()
    }

    fn submit(&self, jobs: Vec<Job>) {
        for mut job in jobs {
            let address = job.source().device_address().or(job.target().device_address()).unwrap();
            let (start, bytes) =
                (std::ptr::with_exposed_provenance_mut(address as usize), job.target().len_bytes());
            // SAFETY: the job's extent is that memory, and nothing else touches it during the job.
            let on_gpu = unsafe { std::slice::from_raw_parts_mut(start, bytes as usize) };
            match job.host_bytes() {
                (Some(source), _) => on_gpu.copy_from_slice(source),
                (_, Some(target)) if !self.blind => target.copy_from_slice(on_gpu),
                _ => {}
            }
            job.finish(Ok(bytes));
        }
    }
}

#[derive(Debug)]
struct Gate(Mutex<mpsc::Receiver<()>>);

impl Fence for Gate {
    fn is_reached(&self) -> Result<bool, Error> {
        Ok(false)
    }

    fn wait(&self) -> Result<(), Error> {
        self.0.lock().recv().unwrap_err();
        Ok(())
    }
}

const AS_HOST_MEMORY: Register = |domain, space| {
    let gpu = (space.store() as &dyn std::any::Any).downcast_ref::<Gpu>().unwrap();
    // SAFETY: the registration is kept with the space, which keeps the region mapped.
    unsafe { domain.register(gpu.0.as_non_null()) }.map_err(|cause| cause.to_string())
};

fn set_up() -> (Server, Client, Space) {
    let (addresses, token) =
        (std::env::var("OFFRAMP_RDMA_ADDRESSES").unwrap(), Token::new("s").unwrap());
    let addresses = Vec::from_iter(
        addresses.split(',').map(|ip| (ip.parse::<std::net::IpAddr>().unwrap(), 0).into()),
    );
    let server = Server::builder(token.clone(), 8 * BYTES).listen(&addresses).unwrap();
    let url = Vec::from_iter(server.addresses().iter().map(ToString::to_string)).join(",");
    let region = Pool::builder().build().unwrap().allocate_aligned(BYTES as usize, 4096).unwrap();
    (server, Client::new(&format!("rdma://{url}"), token).unwrap(), Space::new(Gpu(region)))
}

#[test]
#[ignore = "needs an RDMA device: `cargo xtask matrix`"]
fn a_probed_device_is_read_and_written_directly_and_only_after_its_fences() {
    let ((_server, client, gpu), copier) = (set_up(), Copier { blind: false });
    let (store, engine) = client.connect_through(BYTES, &gpu, &copier, AS_HOST_MEMORY).unwrap();
    assert!(engine.staging_reason().is_none() && engine.mode().contains("GPUDirect"));
    let (remote, host) = (Space::new(store), Space::new(HostStore::new(2 * BYTES).unwrap()));
    let (mut data, mut wanted) = (host.allocate(BYTES).unwrap(), vec![0; BYTES as usize]);
    fastrand::Rng::with_seed(0).fill(&mut wanted);
    data.bytes_mut().unwrap().copy_from_slice(&wanted);
    let hops: [(&dyn Engine, _); 4] =
        [(&copier, &gpu), (&engine, &remote), (&engine, &gpu), (&copier, &host)];
    for (hop, (engine, space)) in hops.into_iter().enumerate() {
        let (job, mut ticket) = Job::new(Arc::new(data), space.allocate(BYTES).unwrap()).unwrap();
        let (kernel, gate) = mpsc::channel();
        engine.submit(vec![job.after([Arc::new(Gate(gate.into())) as _])]);
        if [1, 2].contains(&hop) {
            ticket = ticket.wait_for(Duration::from_secs(1)).expect_err("it waits for the kernel");
        }
        drop(kernel);
        data = ticket.wait().into_result().unwrap();
    }
    assert!(data.bytes() == Some(&wanted));
}

#[test]
#[ignore = "needs an RDMA device: `cargo xtask matrix`"]
fn a_refused_dma_buf_or_a_failed_probe_stages_through_the_host_and_says_why() {
    let (_server, client, gpu) = set_up();
    let refused = client.connect_to_device(4 * BYTES, &gpu, &Copier { blind: false });
    let misrouted = client.connect_through(BYTES, &gpu, &Copier { blind: true }, AS_HOST_MEMORY);
    for (connected, reason) in [(refused, "dma-buf"), (misrouted, "other bytes came back")] {
        let (store, engine) = connected.unwrap();
        assert!(
            engine.staging_reason().unwrap().contains(reason) && engine.mode().contains(reason)
        );
        let remote = Space::new(store);
        let (job, ticket) =
            Job::new(Arc::new(gpu.allocate(1).unwrap()), remote.allocate(1).unwrap()).unwrap();
        engine.submit(vec![job]);
        assert!(ticket.wait().into_result().is_err());
    }
}
