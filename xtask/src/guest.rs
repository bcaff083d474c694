//! The emulated guest with Soft-RoCE.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

/// Why the guest cannot run on this machine, if it cannot.
pub(crate) fn obstacle() -> Option<&'static str> {
    let supported = cfg!(target_arch = "x86_64") && Path::new("/etc/debian_version").exists();
    (!supported).then_some("the guest is built from Debian's packages, on an x86-64 Debian host")
}

/// A command that runs `program` in a fresh guest, which sees this machine's files.
pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("bash");
    command.arg("xtask/guest/softroce-vm").arg(program);
    // The addresses of the guest's own two devices.
    command.env("OFFRAMP_RDMA_ADDRESSES", "192.0.2.1,198.51.100.1");
    command
}
