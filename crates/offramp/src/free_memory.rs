//! The memory that a budget may be taken from.

use bytesize::ByteSize;
use offramp_topo::host::FreeMemory;

/// Free memory, in the host or on a GPU.
#[derive(Debug)]
pub(crate) struct Free {
    pub(crate) bytes: u64,
    /// What sets the limit, to follow "free".
    pub(crate) source: String,
}

impl Free {
    /// Under a tight `ulimit -v` it also stops malloc from making arenas. They would take whatever
    /// a budget leaves, and the next allocation would abort.
    pub(crate) fn in_host() -> Option<Self> {
        let free = FreeMemory::here()?;
        if free.needs_shared_arenas {
            offramp_mr::share_malloc_arenas();
        }
        Some(Self { bytes: free.bytes, source: free.limit.to_string() })
    }

    pub(crate) fn in_words(&self) -> String {
        format!("{} is free {}", ByteSize(self.bytes), self.source)
    }
}

/// The most that a budget can be: the free RAM, or the room under the tightest cgroup limit,
/// `ulimit -v` or `ulimit -d`, less 128 MiB that leave the machine working. `None` if `/proc` does not say.
pub fn usable_memory_bytes() -> Option<u64> {
    Free::in_host().map(|free| free.bytes.saturating_sub(FreeMemory::RESERVED_BYTES))
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;
    use std::sync::Barrier;

    use offramp_topo::host::word_after;
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    use super::*;

    #[test]
    fn under_a_real_ulimit_threads_leave_room_beside_all_that_is_free() {
        const IS_CHILD: &str = "OFFRAMP_TEST_ULIMIT";
        if std::env::var_os(IS_CHILD).is_none() {
            let mut child = std::process::Command::new(std::env::current_exe().unwrap());
            let output = child.arg("under_a_real_ulimit").env(IS_CHILD, "1").output().unwrap();
            return assert!(output.status.success(), "{output:?}");
        }
        let used =
            word_after("/proc/self/status", "VmSize:").unwrap().parse::<u64>().unwrap() * 1024;
        let limit = Rlimit { current: Some(used + (600 << 20)), ..getrlimit(Resource::As) };
        setrlimit(Resource::As, limit).unwrap();
        let free = Free::in_host().unwrap().bytes;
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
