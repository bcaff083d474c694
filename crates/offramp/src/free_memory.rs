//! How much memory this process can still take: the tightest of RAM and every enclosing cgroup.

use std::path::Path;

use crate::kernel_file;

pub(crate) const MIN_LEFT_BYTES: u64 = 128 << 20;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct FreeMemory {
    pub(crate) bytes: u64,
    /// What sets the limit, to follow "free".
    pub(crate) source: String,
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

/// What this process can still map and leave the machine working: the free RAM, or the room under
/// the tightest cgroup limit, less 128 MiB. `None` if `/proc` does not say.
pub fn usable_memory_bytes() -> Option<u64> {
    free_memory(Path::new("/")).map(|free| free.bytes.saturating_sub(MIN_LEFT_BYTES))
}

/// Reads `proc/` and `sys/` under `root`. `None` if they say nothing.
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
    found.into_iter().min_by_key(|free| free.bytes)
}

impl Version {
    fn free_in(&self, root: &Path, group: &Path) -> Option<FreeMemory> {
        let folder = root.join(self.mount).join(group.strip_prefix("/").ok()?);
        let number =
            |name: &str| kernel_file::read(folder.join(name)).ok()?.trim().parse::<u64>().ok();
        let limit = self.limits.iter().filter_map(|name| number(name)).min()?;
        let cache: u64 =
            self.cache.iter().filter_map(|key| field(&folder.join("memory.stat"), key)).sum();
        let used = number(self.usage).unwrap_or(0).saturating_sub(cache);
        Some(FreeMemory {
            bytes: limit.saturating_sub(used),
            source: format!("under the limit of cgroup {}", group.display()),
        })
    }
}

fn field(path: &Path, key: &str) -> Option<u64> {
    let text = kernel_file::read(path).ok()?;
    text.split_whitespace().skip_while(|word| *word != key).nth(1)?.parse().ok()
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
}
