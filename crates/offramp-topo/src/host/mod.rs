//! What this process may use of its host: memory, mounted file systems, and a folder on a disk.
//!
//! A function that takes a `root` reads `proc/` and `sys/` under it, so it also works on a captured tree.
//!
//! ```
//! use offramp_topo::host::FreeMemory;
//!
//! let free = FreeMemory::here().expect("/proc says");
//! println!("{free}, and {} bytes of that leave the machine working", free.usable_bytes());
//! ```

mod free_memory;
mod kernel_file;
mod mounts;
mod resident;
mod scratch;

pub use free_memory::{FreeMemory, MemoryLimit};
pub use kernel_file::{kernel_file, word_after};
pub use mounts::Mount;
pub use resident::{claimed_bytes, peak_resident_bytes};
pub use scratch::{disk_folder, is_in_memory, room_bytes};
