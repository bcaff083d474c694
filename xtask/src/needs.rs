//! What a task needs installed, so that it can name all that is missing before it builds anything.

use std::collections::BTreeSet;
use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

#[derive(Clone, Copy)]
pub(crate) struct Need {
    remedy: Remedy,
    is_met: fn() -> bool,
}

#[derive(Clone, Copy)]
enum Remedy {
    /// The name of Debian's package.
    Package(&'static str),
    Other(&'static str),
}

const fn package(name: &'static str, is_met: fn() -> bool) -> Need {
    Need { remedy: Remedy::Package(name), is_met }
}

const fn other(remedy: &'static str, is_met: fn() -> bool) -> Need {
    Need { remedy: Remedy::Other(remedy), is_met }
}

/// For ring and jemalloc.
pub(crate) const BUILD: [Need; 2] = [package("gcc", || has("cc")), package("make", || has("make"))];
pub(crate) const CXX: Need = package("g++", || has("c++"));
pub(crate) const OPENSSL: Need = package("openssl", || has("openssl"));
pub(crate) const PERFTEST: Need = package("perftest", || has("ib_write_bw"));
pub(crate) const PYTHON: Need =
    package("python3-venv", || is_set("OFFRAMP_PEER_PYTHON") || python_runs("import ensurepip"));
pub(crate) const PYTHON_HEADERS: Need = package("python3-dev", || {
    is_set("OFFRAMP_PEER_PYTHON")
        || python_runs("import sysconfig; open(sysconfig.get_path('include') + '/Python.h')")
});

/// For the provider that links the verbs libraries, and for `lstopo`.
pub(crate) const GUEST_TESTS: [Need; 5] = [
    package("hwloc-nox", || has("lstopo-no-graphics")),
    package("libclang-14-dev", || is_set("LIBCLANG_PATH") || old_libclang().is_some()),
    package("libibverbs-dev", || exists("/usr/include/infiniband/verbs.h")),
    package("librdmacm-dev", || exists("/usr/include/rdma/rdma_cma.h")),
    package("pkg-config", || has("pkg-config")),
];
pub(crate) const EMULATED_ARM: [Need; 5] = [
    package("gcc-aarch64-linux-gnu", || has("aarch64-linux-gnu-gcc")),
    package("g++-aarch64-linux-gnu", || has("aarch64-linux-gnu-g++")),
    package("libc6-dev-arm64-cross", || exists("/usr/aarch64-linux-gnu/include/stdio.h")),
    package("qemu-user", || has("qemu-aarch64")),
    other("install micromamba, or run `rustup target add aarch64-unknown-linux-gnu`", || {
        has("micromamba") || crate::cargo::has_target("aarch64-unknown-linux-gnu")
    }),
];

pub(crate) const MICROMAMBA: Need = other("install micromamba", || has("micromamba"));
pub(crate) const LLAMA_CELL: [Need; 2] = [
    other("install micromamba, or set OFFRAMP_LLAMA_BIN and OFFRAMP_LLAMA_PYTHON", || {
        has("micromamba") || is_set("OFFRAMP_LLAMA_BIN") && is_set("OFFRAMP_LLAMA_PYTHON")
    }),
    package("mesa-vulkan-drivers", || {
        is_set("OFFRAMP_LLAMA_BIN")
            || ["/usr/share/vulkan/icd.d", "/etc/vulkan/icd.d"].into_iter().any(has_files)
    }),
];
pub(crate) const NATIVE_LLAMA_CPP: Need = other(
    "set OFFRAMP_LLAMA_BIN to a folder of llama.cpp's programs that were built for this processor",
    || is_set("OFFRAMP_LLAMA_BIN"),
);
pub(crate) const VALKEY: Need =
    other("install Valkey, Redis or micromamba, or set OFFRAMP_VALKEY_BIN", || {
        is_set("OFFRAMP_VALKEY_BIN") || has_valkey("server") || has("micromamba")
    });
/// A server on the path is used in place of conda-forge's, so it must have its tool.
pub(crate) const VALKEY_WITH_ITS_BENCHMARK: Need = package("redis-server", || {
    is_set("OFFRAMP_VALKEY_BIN")
        || if has_valkey("server") { has_valkey("benchmark") } else { has("micromamba") }
});

fn has_valkey(program: &str) -> bool {
    has(&format!("valkey-{program}")) || has(&format!("redis-{program}"))
}

/// What to do about all of `needs` that are not met, if there are any.
pub(crate) fn missing(needs: &[Need]) -> Option<String> {
    let (mut packages, mut steps) = (BTreeSet::new(), Vec::new());
    for need in needs.iter().filter(|need| !(need.is_met)()) {
        match need.remedy {
            Remedy::Package(name) => _ = packages.insert(name),
            Remedy::Other(step) => steps.push(step.to_owned()),
        }
    }
    if !packages.is_empty() {
        steps.insert(
            0,
            format!("install these, by Debian's names: {}", Vec::from_iter(packages).join(" ")),
        );
    }
    steps.into_iter().reduce(|all, step| all + "; " + &step)
}

/// The bindgen of rdma-sys panics with libclang 16 or later, which it would prefer.
pub(crate) fn old_libclang() -> Option<&'static str> {
    let folders = ["/usr/lib/llvm-15/lib", "/usr/lib/llvm-14/lib"];
    folders.into_iter().find(|folder| Path::new(folder).join("libclang.so").exists())
}

fn has(program: &str) -> bool {
    which::which(program).is_ok()
}

fn exists(path: &str) -> bool {
    Path::new(path).exists()
}

fn has_files(folder: &str) -> bool {
    Path::new(folder).read_dir().is_ok_and(|mut files| files.next().is_some())
}

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some()
}

fn python_runs(code: &str) -> bool {
    let status = Command::new("python3").args(["-c", code]).stderr(Stdio::null()).status();
    status.is_ok_and(|status| status.success())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everything_that_is_missing_is_named_at_once() {
        let needs = [
            package("a", || has("no-such-program")),
            other("set B", || false),
            package("shell", || has("sh")),
            package("c", || exists("/no/such/header.h")),
        ];
        assert_eq!(missing(&needs).unwrap(), "install these, by Debian's names: a c; set B");
        assert_eq!(missing(&needs[2..3]), None);
    }
}
