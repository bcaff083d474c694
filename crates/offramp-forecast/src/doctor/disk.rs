//! Opens a spill file as a runtime would, and sees what it gets.

use std::path::Path;

use bytesize::ByteSize;
use offramp_topo::host::{self, Mount};
use offramp_transfer::{ALIGNMENT, DiskEngine, DiskStore, Engine, IoMode};

use super::{Finding, Status};

const SET_TMPDIR: &str = "set TMPDIR to a writable folder on a local disk";
const NAME_ANOTHER: &str = "name a writable folder on a local disk";
const REMOTE: [&str; 7] = ["nfs", "nfs4", "cifs", "smb3", "9p", "lustre", "ceph"];

pub(super) fn examine(folder: Option<&Path>) -> Vec<Finding> {
    let remedy = if folder.is_some() { NAME_ANOTHER } else { SET_TMPDIR };
    let Some(folder) = folder.map(Path::to_owned).or_else(host::disk_folder) else {
        let message = "$TMPDIR, /var/tmp and the current folder are all on tmpfs or read-only, so nothing can spill";
        return vec![Status::Error.of("spill", message, remedy)];
    };
    let engine = DiskStore::spill(&folder, ALIGNMENT, IoMode::IoUring)
        .and_then(|store| DiskEngine::new(&store));
    match engine {
        Ok(engine) => vec![spill(&folder, &engine, remedy), io_uring(&engine, remedy)],
        Err(cause) => vec![Status::Error.of("spill", cause.to_string(), remedy)],
    }
}

fn spill(folder: &Path, engine: &DiskEngine, remedy: &str) -> Finding {
    let mounts = Mount::all(Path::new("/"));
    let kind = Mount::holding(&mounts, folder)
        .map_or("an unknown file system", |mount| &mount.file_system);
    let place = format!("the spill folder {} is on {kind}", folder.display());
    let buffered = format!("which has no direct I/O, so it gets {}", engine.mode());
    let (status, trouble) = match kind {
        "tmpfs" | "ramfs" | "devtmpfs" => {
            (Status::Error, "which is memory, so spilling frees none")
        }
        _ if REMOTE.contains(&kind) => (Status::Warning, "which is across a network"),
        _ if engine.io_mode() == IoMode::Buffered => (Status::Warning, &*buffered),
        _ => {
            let room =
                host::room_bytes(folder).map(|bytes| format!(", with {} free", ByteSize(bytes)));
            return Finding::ok("spill", place + &room.unwrap_or_default());
        }
    };
    status.of("spill", format!("{place}, {trouble}"), remedy)
}

fn io_uring(engine: &DiskEngine, remedy: &str) -> Finding {
    match engine.io_mode() {
        IoMode::IoUring => Finding::ok("io_uring", "io_uring works"),
        IoMode::Buffered => Status::Unknown.of("io_uring", "without direct I/O, io_uring is not tried", remedy),
        _ => Status::Warning.of(
            "io_uring",
            format!("io_uring is denied, so the disk gets {}", engine.mode()),
            "set the sysctl kernel.io_uring_disabled to 0, and allow io_uring_setup, io_uring_enter and \
             io_uring_register in the container's seccomp profile",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engine_that_fell_back_is_reported() {
        let folder = host::disk_folder().unwrap();
        let engine = |mode| DiskEngine::new(&DiskStore::spill(&folder, 0, mode).unwrap()).unwrap();
        let threads = io_uring(&engine(IoMode::Threads), SET_TMPDIR);
        assert!(threads.remedy.unwrap().contains("seccomp"));
        let buffered = engine(IoMode::Buffered);
        assert_eq!(io_uring(&buffered, SET_TMPDIR).status, Status::Unknown);
        assert_eq!(spill(&folder, &buffered, SET_TMPDIR).status, Status::Warning);
    }
}
