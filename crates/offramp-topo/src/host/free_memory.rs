//! How much memory this process can still take: the tightest of RAM, every enclosing cgroup and
//! its own resource limits.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::thread::available_parallelism;

use bytesize::ByteSize;

use super::{kernel_file, word_after};

const STACK_BYTES: u64 = 2 << 20;
/// glibc reserves this much address space for each thread that allocates.
const ARENA_BYTES: u64 = 64 << 20;
/// What a slab maps beyond its size, to start on a huge page.
const PADDING_BYTES: u64 = 2 << 20;
/// The threads for transfers, caches and progress, beside one for each CPU.
const OTHER_THREADS: u64 = 16;

/// What a process can still map, and what sets that. It is shown as `3.0 GiB is free in RAM`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FreeMemory {
    /// The room under the tightest limit.
    pub bytes: u64,
    /// That limit.
    pub limit: MemoryLimit,
    /// Whether `bytes` holds only if malloc makes no more arenas, as under a tight `ulimit -v`.
    pub needs_shared_arenas: bool,
}

/// What bounds a process's memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryLimit {
    /// The machine's RAM.
    Ram,
    /// The limit of the cgroup with this path.
    Cgroup(PathBuf),
    /// `ulimit` with this flag.
    Ulimit(char),
}

impl Display for FreeMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is free {}", ByteSize(self.bytes), self.limit)
    }
}

impl Display for MemoryLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ram => f.write_str("in RAM"),
            Self::Cgroup(path) => write!(f, "under the limit of cgroup {}", path.display()),
            Self::Ulimit(flag) => write!(f, "under `ulimit -{flag}`"),
        }
    }
}

/// One cgroup version's names for things.
struct Version {
    controller: &'static str,
    mount: &'static str,
    limits: &'static [&'static str],
    usage: &'static str,
    /// Page cache counts as used, but the kernel gives it up on demand.
    cache: [&'static str; 2],
}

const VERSIONS: [Version; 2] = [
    Version {
        controller: "",
        mount: "sys/fs/cgroup",
        limits: &["memory.max", "memory.high"],
        usage: "memory.current",
        cache: ["active_file", "inactive_file"],
    },
    Version {
        controller: "memory",
        mount: "sys/fs/cgroup/memory",
        limits: &["memory.limit_in_bytes"],
        usage: "memory.usage_in_bytes",
        cache: ["total_active_file", "total_inactive_file"],
    },
];

/// A resource limit on mappings, whether or not they are touched.
struct Ulimit {
    flag: char,
    /// Its line in `/proc/self/limits`, and the line of `/proc/self/status` that it bounds.
    limit: &'static str,
    usage: &'static str,
    /// What a thread adds to that, beside its stack.
    arena_bytes: u64,
}

const ULIMITS: [Ulimit; 2] = [
    Ulimit { flag: 'v', limit: "Max address space", usage: "VmSize:", arena_bytes: ARENA_BYTES },
    Ulimit { flag: 'd', limit: "Max data size", usage: "VmData:", arena_bytes: 0 },
];

impl FreeMemory {
    /// What has to stay free for the machine to keep working.
    pub const RESERVED_BYTES: u64 = 128 << 20;

    /// This process's. `None` if `/proc` does not say.
    pub fn here() -> Option<Self> {
        Self::under(Path::new("/"))
    }

    /// What is free, less [the reserve](Self::RESERVED_BYTES).
    pub fn usable_bytes(&self) -> u64 {
        self.bytes.saturating_sub(Self::RESERVED_BYTES)
    }

    fn new(bytes: u64, limit: MemoryLimit) -> Self {
        Self { bytes, limit, needs_shared_arenas: false }
    }

    /// That of the process whose `proc/self` is under `root`.
    pub fn under(root: &Path) -> Option<Self> {
        let ram = number_after(&root.join("proc/meminfo"), "MemAvailable:");
        let mut found =
            Vec::from_iter(ram.map(|kib| Self::new(kib.saturating_mul(1024), MemoryLimit::Ram)));
        for line in kernel_file(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
            let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
                continue;
            };
            for version in VERSIONS
                .iter()
                .filter(|version| controllers.split(',').any(|name| name == version.controller))
            {
                found.extend(
                    Path::new(path).ancestors().filter_map(|group| version.free_in(root, group)),
                );
            }
        }
        let threads = available_parallelism().map_or(1, |cpus| cpus.get() as u64) + OTHER_THREADS;
        found.extend(ULIMITS.iter().filter_map(|ulimit| ulimit.free(root, threads)));
        let needs_shared_arenas = found.iter().any(|free| free.needs_shared_arenas);
        Some(Self { needs_shared_arenas, ..found.into_iter().min_by_key(|free| free.bytes)? })
    }
}

impl Ulimit {
    /// The room under the soft limit, less that of the `threads` that are yet to start.
    fn free(&self, root: &Path, threads: u64) -> Option<FreeMemory> {
        let limit = number_after(&root.join("proc/self/limits"), self.limit)?;
        let used = number_after(&root.join("proc/self/status"), self.usage).unwrap_or(0);
        let room = limit.saturating_sub(used.saturating_mul(1024));
        let for_threads = threads * (STACK_BYTES + self.arena_bytes);
        Some(FreeMemory {
            bytes: room.saturating_sub(for_threads.min(room / 2) + PADDING_BYTES),
            limit: MemoryLimit::Ulimit(self.flag),
            needs_shared_arenas: for_threads > room / 2 && self.arena_bytes > 0,
        })
    }
}

impl Version {
    fn free_in(&self, root: &Path, group: &Path) -> Option<FreeMemory> {
        let folder = root.join(self.mount).join(group.strip_prefix("/").ok()?);
        let number = |name: &str| kernel_file(folder.join(name)).ok()?.trim().parse::<u64>().ok();
        let stat = |key: &str| number_after(&folder.join("memory.stat"), key);
        // In a container, version 1 shows the limits of the groups above it only in this way.
        let inherited = stat("hierarchical_memory_limit");
        let limit = self.limits.iter().filter_map(|name| number(name)).chain(inherited).min()?;
        let cache = self.cache.iter().filter_map(|key| stat(key)).fold(0, u64::saturating_add);
        let used = number(self.usage).unwrap_or(0).saturating_sub(cache);
        Some(FreeMemory::new(limit.saturating_sub(used), MemoryLimit::Cgroup(group.into())))
    }
}

fn number_after(path: &Path, key: &str) -> Option<u64> {
    word_after(path, key)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn free(files: &[(&str, &str)]) -> (u64, String) {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in
            [("proc/meminfo", "MemTotal: 900 kB\nMemAvailable:   100 kB\n")].iter().chain(files)
        {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        }
        FreeMemory::under(root.path()).map(|free| (free.bytes, free.limit.to_string())).unwrap()
    }

    #[test]
    fn without_a_limit_it_is_the_available_ram() {
        let files = [
            ("proc/self/cgroup", "4:memory:/\n0::/job\n"),
            ("sys/fs/cgroup/job/memory.max", "max\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"),
        ];
        assert_eq!(free(&files), (102_400, "in RAM".into()));
    }

    #[test]
    fn an_ancestors_limit_counts_and_its_page_cache_does_not() {
        let files = [
            ("proc/self/cgroup", "0::/pod/job\n"),
            ("sys/fs/cgroup/pod/job/memory.max", "90000\n"),
            ("sys/fs/cgroup/pod/memory.max", "70000\n"),
            ("sys/fs/cgroup/pod/memory.current", "69000\n"),
            (
                "sys/fs/cgroup/pod/memory.stat",
                "anon 9000\ninactive_file 50000\nactive_file 10000\n",
            ),
        ];
        assert_eq!(free(&files), (61_000, "under the limit of cgroup /pod".into()));
    }

    #[test]
    fn a_version_1_container_sees_its_limit_at_the_root() {
        let files = [
            ("proc/self/cgroup", "5:cpu,memory:/docker/4f2a\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "32000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "30000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 28000\n"),
        ];
        assert_eq!(free(&files), (30_000, "under the limit of cgroup /".into()));
    }

    #[test]
    fn a_version_1_container_is_held_to_a_parent_that_it_cannot_see() {
        let files = [
            ("proc/self/cgroup", "5:memory:/kubepods/pod7/4f2a\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "2000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "rss 2000\nhierarchical_memory_limit 32000\n"),
        ];
        assert_eq!(free(&files), (30_000, "under the limit of cgroup /".into()));
    }

    #[test]
    fn a_soft_ulimit_counts_less_what_is_mapped_and_what_threads_will_map() {
        const MIB: u64 = 1 << 20;
        let under = |space: &str, data: &str| {
            let limits = format!(
                "Max data size             {data}  unlimited  bytes\n\
                 Max address space         {space}  unlimited  bytes\n"
            );
            let status = "VmPeak:\t 900000 kB\nVmSize:\t 204800 kB\nVmData:\t 40960 kB\n";
            let meminfo = ("proc/meminfo", "MemAvailable: 1048576 kB\n");
            free(&[meminfo, ("proc/self/limits", &limits), ("proc/self/status", status)])
        };
        let [small, large] = [100, 1000].map(|mib| (mib * MIB).to_string());
        assert_eq!(under("unlimited", "unlimited"), (1024 * MIB, "in RAM".into()));
        assert_eq!(under(&large, "unlimited"), (398 * MIB, "under `ulimit -v`".into()));
        assert_eq!(under(&large, &small), (28 * MIB, "under `ulimit -d`".into()));
        assert_eq!(under(&small, "unlimited"), (0, "under `ulimit -v`".into()));
    }
}
