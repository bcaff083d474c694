//! What this process has in memory.

use super::{kernel_file, word_after};

/// The most that this process has had resident at once. `None` if `/proc` does not say.
pub fn peak_resident_bytes() -> Option<u64> {
    Some(word_after("/proc/self/status", "VmHWM:")?.parse::<u64>().ok()? << 10)
}

/// What is resident, and the rest of the program's own file, which becomes so as it runs.
pub fn claimed_bytes() -> Option<u64> {
    let program = std::fs::read_link("/proc/self/exe").ok()?;
    Some(claimed_in(&kernel_file("/proc/self/smaps").ok()?, &program.to_string_lossy()))
}

fn claimed_in(smaps: &str, program: &str) -> u64 {
    let (mut counted, mut kib) = ("Rss:", 0);
    for line in smaps.lines() {
        let mut words = line.split_whitespace();
        match words.next() {
            Some(key) if key == counted => {
                kib += words.next().and_then(|size| size.parse::<u64>().ok()).unwrap_or(0);
            }
            // A mapping's first line, which starts with its addresses.
            Some(key) if !key.ends_with(':') => {
                counted = if line.ends_with(program) { "Size:" } else { "Rss:" };
            }
            _ => {}
        }
    }
    kib << 10
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_program_counts_in_full_and_the_rest_as_far_as_it_is_resident() {
        let smaps = "1000-9000 r-xp 0 fe:00 7   /my bin/offramp\nSize: 32 kB\nRss: 8 kB\nVmFlags: rd\n\
                     a000-f000 rw-p 0 00:00 0\nSize: 20 kB\nRss: 4 kB\nPss: 4 kB\n";
        assert_eq!(super::claimed_in(smaps, "/my bin/offramp"), 36 << 10);
    }
}
