//! Every back end, through the one suite.

use std::time::Duration;

use offramp_transfer::testing::{FaultyEngine, check_read_only_store, check_store};
use offramp_transfer::{ALIGNMENT, DiskEngine, DiskStore, HostEngine, HostStore, IoMode};

const MODES: [IoMode; 3] = [IoMode::IoUring, IoMode::Threads, IoMode::Buffered];
const FOLDER: &str = env!("CARGO_TARGET_TMPDIR");

fn one_to_three_pages(wanted: u64) -> std::io::Result<u64> {
    Ok(ALIGNMENT * (1 + wanted / ALIGNMENT % 3))
}

#[test]
fn host_memory() {
    check_store(HostStore::new(4 << 20).unwrap(), HostEngine::new().unwrap());
}

#[test]
fn the_fake_with_delays() {
    let engine = FaultyEngine::new(HostEngine::new().unwrap(), 1).unwrap();
    engine.adjust(|faults| faults.max_delay = Duration::from_millis(2));
    check_store(HostStore::new(4 << 20).unwrap(), engine);
}

#[test]
fn spill_files_in_every_mode_with_whole_and_short_calls() {
    for mode in MODES {
        let spill = || DiskStore::spill(FOLDER, 4 << 20, mode).unwrap();
        for store in [spill(), spill().intercepting(one_to_three_pages)] {
            let engine = DiskEngine::new(&store).unwrap();
            check_store(store, engine);
        }
    }
}

#[test]
fn read_only_files_in_every_mode_with_whole_and_short_calls() {
    let mut contents = vec![0; 300_001];
    fastrand::Rng::with_seed(0).fill(&mut contents);
    let file = tempfile::NamedTempFile::new_in(FOLDER).unwrap();
    std::fs::write(&file, &contents).unwrap();
    contents.resize(contents.len().next_multiple_of(ALIGNMENT as usize), 0);
    for mode in MODES {
        let open = || DiskStore::read_only(&[file.path()], mode).unwrap();
        for store in [open(), open().intercepting(one_to_three_pages)] {
            let engine = DiskEngine::new(&store).unwrap();
            check_read_only_store(store, engine, &contents);
        }
    }
}
