//! GPU memory as the top tier.

use std::time::Duration;

use offramp_cuda::{CudaEngine, CudaStore, Device};
use offramp_kv::{KvCache, Namespace};
use offramp_sched::Runtime;
use offramp_testing::cuda::Kernels;
use offramp_transfer::{DiskEngine, DiskStore, HostStore, IoMode};

const BLOCK: u64 = 8192;

mod cuda {
    use super::*;

    #[test]
    #[ignore = "needs a GPU or the stand-in driver"]
    fn blocks_from_slow_kernels_come_back_through_host_disk_and_folder() {
        let (device, folder) = (Device::open(0).unwrap(), tempfile::tempdir().unwrap());
        let kernels = Kernels::new(device.context().new_stream().unwrap()).unwrap();
        let spill = DiskStore::spill(folder.path(), 1 << 30, IoMode::default()).unwrap();
        let disk = DiskEngine::new(&spill).unwrap();
        let runtime = Runtime::builder(CudaStore::new(&device, 12 * BLOCK).unwrap())
            .tier(HostStore::new(16 * BLOCK).unwrap(), CudaEngine::new(&device).unwrap())
            .tier(spill, disk)
            .build()
            .on_stream(device.stream(kernels.stream().clone()).unwrap());
        let builder =
            || KvCache::builder(&runtime, BLOCK).capacity_blocks(50).folder(folder.path(), 1 << 20);
        let keys = Namespace::new("model", "F32", "layout", 1).keys(&Vec::from_iter(0..60));
        let restore = |cache: &KvCache| {
            let mut sequence = cache.open(&keys[..]);
            sequence.prefetch();
            let restored = sequence.restore(|batch| {
                for block in batch.blocks() {
                    let bytes = kernels.read(batch.device_range(block))?;
                    assert!(bytes == [block as u8 + 1; BLOCK as usize], "block {block}");
                }
                Ok(())
            });
            assert_eq!(restored.unwrap(), 60);
        };

        let cache = builder().build().unwrap();
        let inserted = cache.open(&keys[..]).insert(|batch| {
            // A copy that did not wait for the stream would miss the fill.
            kernels.occupy(Duration::from_millis(2))?;
            Ok(batch
                .blocks()
                .try_for_each(|it| kernels.fill(batch.device_range(it), it as u8 + 1))?)
        });
        inserted.unwrap();
        cache.flush();
        restore(&cache);
        drop(cache);
        restore(&builder().build().unwrap());

        let on_host = builder().in_host().build().unwrap();
        let restored = on_host.open(&keys[..]).restore(|batch| {
            assert!(batch.blocks().all(|block| batch.bytes(block)[99] == block as u8 + 1));
            Ok(())
        });
        assert_eq!(restored.unwrap(), 60);
    }
}
