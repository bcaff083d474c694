//! How much memory this process can still take: the tightest of RAM, every enclosing cgroup and
//! its own resource limits.

use std::path::Path;
use std::thread::available_parallelism;

use bytesize::ByteSize;

use crate::kernel_file;

pub(crate) const MIN_LEFT_BYTES: u64 = 128 << 20;
const STACK_BYTES: u64 = 2 << 20;
/// glibc reserves this much address space for each thread that allocates.
const ARENA_BYTES: u64 = 64 << 20;
/// What a slab maps beyond its size, to start on a huge page.
const PADDING_BYTES: u64 = 2 << 20;
/// The threads for transfers, caches and progress, beside one for each CPU.
const OTHER_THREADS: u64 = 16;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct FreeMemory {
    pub(crate) bytes: u64,
    /// What sets the limit, to follow "free".
    pub(crate) source: String,
}

impl FreeMemory {
    pub(crate) fn in_words(&self) -> String {
        format!("{} is free {}", ByteSize(self.bytes), self.source)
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

/// What this process can still map: the free RAM, or the room under the tightest cgroup limit,
/// `ulimit -v` or `ulimit -d`. `None` if `/proc` does not say.
pub fn free_memory_bytes() -> Option<u64> {
    free_memory(Path::new("/")).map(|free| free.bytes)
}

/// [`free_memory_bytes`], less 128 MiB that leave the machine working.
pub fn usable_memory_bytes() -> Option<u64> {
    free_memory_bytes().map(|bytes| bytes.saturating_sub(MIN_LEFT_BYTES))
}

/// Reads `proc/` and `sys/` under `root`. `None` if they say nothing.
///
/// Under a tight `ulimit -v` it also stops malloc from making arenas, so that its answer holds.
pub(crate) fn free_memory(root: &Path) -> Option<FreeMemory> {
    let ram = field(&root.join("proc/meminfo"), "MemAvailable:");
    let mut found = Vec::from_iter(
        ram.map(|kib| FreeMemory { bytes: kib.saturating_mul(1024), source: "in RAM".into() }),
    );
    for line in kernel_file::read(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
        let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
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
    found.into_iter().min_by_key(|free| free.bytes)
}

impl Ulimit {
    /// The room under the soft limit, less that of the `threads` that are yet to start.
    fn free(&self, root: &Path, threads: u64) -> Option<FreeMemory> {
        let limit: u64 = word_after(root, "proc/self/limits", self.limit)?.parse().ok()?;
        let used = field(&root.join("proc/self/status"), self.usage).unwrap_or(0);
        let room = limit.saturating_sub(used.saturating_mul(1024));
        let for_threads = threads * (STACK_BYTES + self.arena_bytes);
        if for_threads > room / 2 && self.arena_bytes > 0 && root == "/" {
            // Or they would take whatever a budget leaves, and the next allocation would abort.
            offramp_mr::share_malloc_arenas();
        }
        Some(FreeMemory {
            bytes: room.saturating_sub(for_threads.min(room / 2) + PADDING_BYTES),
            source: format!("under `ulimit -{}`", self.flag),
        })
    }
}

impl Version {
    fn free_in(&self, root: &Path, group: &Path) -> Option<FreeMemory> {
        let folder = root.join(self.mount).join(group.strip_prefix("/").ok()?);
        let number =
            |name: &str| kernel_file::read(folder.join(name)).ok()?.trim().parse::<u64>().ok();
        let stat = |key: &str| field(&folder.join("memory.stat"), key);
        // In a container, version 1 shows the limits of the groups above it only in this way.
        let inherited = stat("hierarchical_memory_limit");
        let limit = self.limits.iter().filter_map(|name| number(name)).chain(inherited).min()?;
        let cache = self.cache.iter().filter_map(|key| stat(key)).fold(0, u64::saturating_add);
        let used = number(self.usage).unwrap_or(0).saturating_sub(cache);
        Some(FreeMemory {
            bytes: limit.saturating_sub(used),
            source: format!("under the limit of cgroup {}", group.display()),
        })
    }
}

/// The first word after `key`, at the start of a line.
pub(crate) fn word_after(root: &Path, file: &str, key: &str) -> Option<String> {
    let text = kernel_file::read(root.join(file)).ok()?;
    text.lines()
        .find_map(|line| line.strip_prefix(key)?.split_whitespace().next())
        .map(str::to_owned)
}

fn field(path: &Path, key: &str) -> Option<u64> {
    let text = kernel_file::read(path).ok()?;
    text.split_whitespace().skip_while(|word| *word != key).nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::hint::black_box;
    use std::sync::Barrier;

    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    use super::*;

    fn free(files: &[(&str, &str)]) -> (u64, String) {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in
            [("proc/meminfo", "MemTotal: 900 kB\nMemAvailable:   100 kB\n")].iter().chain(files)
        {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        }
        free_memory(root.path()).map(|free| (free.bytes, free.source)).unwrap()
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

    #[test]
    fn under_a_real_ulimit_threads_leave_room_beside_all_that_is_free() {
        const IS_CHILD: &str = "OFFRAMP_TEST_ULIMIT";
        if std::env::var_os(IS_CHILD).is_none() {
            let mut child = std::process::Command::new(std::env::current_exe().unwrap());
            let output = child.arg("under_a_real_ulimit").env(IS_CHILD, "1").output().unwrap();
            return assert!(output.status.success(), "{output:?}");
        }
        let used = field(Path::new("/proc/self/status"), "VmSize:").unwrap() * 1024;
        let limit = Rlimit { current: Some(used + (600 << 20)), ..getrlimit(Resource::As) };
        setrlimit(Resource::As, limit).unwrap();
        let free = free_memory(Path::new("/")).unwrap().bytes;
        assert!((1..300 << 20).contains(&free));
        let reserve = |bytes| {
            let mut room = Vec::<u8>::new();
            room.try_reserve_exact(bytes).map(|()| black_box(room)).unwrap()
        };
        let (_budget, all_running) = (reserve(free as usize), Barrier::new(12));
        std::thread::scope(|scope| {
            for _ in 0..12 {
                scope.spawn(|| (reserve(4096), all_running.wait()));
            }
        });
        reserve(200 << 20);
    }
}
