//! The limits on host memory, from `proc/` and `sys/` under a root.

use std::path::Path;

use bytesize::ByteSize;
use offramp_topo::Topology;
use offramp_topo::host::{FreeMemory, MemoryLimit, kernel_file, word_after};

use super::{Finding, Status};

const CAP_IPC_LOCK: u32 = 14;

pub(super) fn examine(topology: &Topology, root: &Path) -> [Finding; 3] {
    [memlock(topology, root), cgroup(root), huge_pages(root)]
}

fn memlock(topology: &Topology, root: &Path) -> Finding {
    let remedy = "raise it with `ulimit -l unlimited`, systemd's LimitMEMLOCK=infinity or Docker's `--ulimit memlock=-1`";
    let Some(limit) = word_after(root.join("proc/self/limits"), "Max locked memory") else {
        return Status::Unknown.of(
            "memlock",
            "the locked-memory limit is unknown",
            "see `ulimit -l`",
        );
    };
    let capabilities = word_after(root.join("proc/self/status"), "CapEff:")
        .and_then(|bits| u64::from_str_radix(&bits, 16).ok());
    // A capability counts only in the first user namespace, which maps every id.
    let is_host =
        kernel_file(root.join("proc/self/uid_map")).map_or(true, |map| map.contains("4294967295"));
    let exempt = is_host && capabilities.is_some_and(|bits| bits >> CAP_IPC_LOCK & 1 == 1);
    let free = FreeMemory::under(root).map_or(u64::MAX, |free| free.bytes);
    match limit.parse::<u64>() {
        Ok(bytes) if !exempt && bytes < free => {
            let status = if topology.nics().is_empty() { Status::Warning } else { Status::Error };
            let message = format!(
                "the locked-memory limit is {}, and RDMA or a locked pool can pin no more",
                ByteSize(bytes)
            );
            status.of("memlock", message, remedy)
        }
        _ => Finding::ok("memlock", "this process may lock all the free memory"),
    }
}

fn cgroup(root: &Path) -> Finding {
    match FreeMemory::under(root) {
        Some(free @ FreeMemory { limit: MemoryLimit::Cgroup(_), .. }) => Status::Warning.of(
            "cgroup",
            format!("{free}, which caps the budget"),
            "to use more of the RAM, raise it with Docker's `--memory`, Kubernetes's limits or systemd's MemoryMax",
        ),
        Some(free @ FreeMemory { limit: MemoryLimit::Ulimit(_), .. }) => Status::Warning.of(
            "cgroup",
            format!("{free}, which caps the budget"),
            "to use more of the RAM, raise it in the shell, the job's scheduler, or systemd's LimitAS and LimitDATA",
        ),
        Some(free) => Finding::ok("cgroup", format!("no cgroup limit is below the {} that is free", ByteSize(free.bytes))),
        None => Status::Unknown.of("cgroup", "/proc does not say how much memory is free", "give `--budget` a size"),
    }
}

fn huge_pages(root: &Path) -> Finding {
    const SETTING: &str = "sys/kernel/mm/transparent_hugepage/enabled";
    let off = |message, remedy: &str| {
        Status::Warning.of(
            "huge_pages",
            format!("{message}, so pinning and large copies are slower"),
            remedy,
        )
    };
    match kernel_file(root.join(SETTING)) {
        Ok(modes) if modes.contains("[never]") => {
            off("transparent huge pages are off", &format!("as root, `echo madvise > /{SETTING}`"))
        }
        Ok(_)
            if word_after(root.join("proc/self/status"), "THP_enabled:").as_deref()
                == Some("0") =>
        {
            off(
                "transparent huge pages are off for this process",
                "start it from a parent that does not set PR_SET_THP_DISABLE",
            )
        }
        Ok(_) => Finding::ok("huge_pages", "transparent huge pages are on"),
        Err(_) => Status::Unknown.of(
            "huge_pages",
            format!("/{SETTING} cannot be read"),
            "use a kernel with CONFIG_TRANSPARENT_HUGEPAGE",
        ),
    }
}
