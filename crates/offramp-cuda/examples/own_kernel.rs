//! Streams 32 MiB of tensors from disk, through 8 MiB of pinned memory and 8 MiB of GPU memory, past
//! a kernel of its own. It uses cudarc and no framework.
//!
//! `cargo run --release --package offramp-cuda --example own_kernel`

use std::error::Error;

use offramp_cuda::cudarc::driver::{LaunchConfig, PushKernelArg};
use offramp_cuda::cudarc::nvrtc::Ptx;
use offramp_cuda::{CudaEngine, CudaStore, Device};
use offramp_sched::Runtime;
use offramp_transfer::{DiskEngine, DiskStore, HostStore, IoMode};

const LAYERS: u32 = 32;
const VALUES: u32 = 1 << 18;
const PASSES: u32 = 4;

fn main() -> std::process::ExitCode {
    stream_layers().inspect_err(|cause| eprintln!("{cause}")).map_or(1, |()| 0).into()
}

pub(crate) fn stream_layers() -> Result<(), Box<dyn Error>> {
    // A program that has a context already passes it to `Device::join`.
    let device = Device::open(0)?;
    let stream = device.context().new_stream()?;
    let module = device.context().load_module(Ptx::from_src(include_str!("accumulate.ptx")))?;
    let accumulate = module.load_function("accumulate")?;
    let mut sums = stream.alloc_zeros::<f32>(VALUES as usize)?;

    let spill = DiskStore::spill(std::env::temp_dir(), 64 << 20, IoMode::default())?;
    let disk_engine = DiskEngine::new(&spill)?;
    let runtime = Runtime::builder(CudaStore::new(&device, 8 << 20)?)
        .tier(HostStore::new(8 << 20)?, CudaEngine::new(&device)?)
        .tier(spill, disk_engine)
        .build()
        .on_stream(device.stream(stream.clone())?);

    let mut layers = Vec::new();
    for number in 1..=LAYERS {
        let layer = runtime.create(format!("layer {number}"), u64::from(VALUES) * 4)?;
        let values = (number as f32).to_ne_bytes().repeat(VALUES as usize);
        runtime.acquire([layer.overwrite().in_host()])?.bytes_mut(0).copy_from_slice(&values);
        layers.push(layer);
    }

    for _ in 0..PASSES {
        let pass = runtime.pass();
        for layer in &layers {
            // The stream waits for the layer to arrive. This thread goes on.
            let lease = pass.acquire([layer.read()])?;
            let terms = lease.device_range(0).start;
            let mut launch = stream.launch_builder(&accumulate);
            launch.arg(&mut sums).arg(&terms).arg(&VALUES);
            // SAFETY: these are the kernel's parameters, and both arrays hold `VALUES`. It is
            // queued while the lease lives, so the layer's memory is not reused before it ends.
            unsafe { launch.launch(LaunchConfig::for_num_elems(VALUES)) }?;
        }
    }

    let sums = stream.clone_dtoh(&sums)?;
    stream.synchronize()?;
    assert!(sums.iter().all(|&sum| sum == (PASSES * LAYERS * (LAYERS + 1) / 2) as f32));
    println!("every sum is {} on {}\n{}", sums[0], device.name(), runtime.stats());
    Ok(())
}
