//! Tells a write to an open file from a new name, owner or mode.
//!
//! A write moves the modification time before its first byte lands, so the times cover whatever
//! was read before they are asked for. Where that time is then set back, or is too coarse to move,
//! the kernel's notices show the write.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};
use std::{io, thread};

use rustix::fs::inotify::ReadFlags;

use super::direct::is_on_tmpfs;
use super::notices::Notices;

/// The longest step of the kernel's clock for files.
const TICK: Duration = Duration::from_millis(10);
/// The same for a file system that keeps only seconds. FAT keeps every other one.
const COARSE_TICK: Duration = Duration::from_secs(2);
/// How many ticks a notice may come after the change that it is about.
const NOTICE_TICKS: usize = 20;

const WRITTEN_OR_UNKNOWN: ReadFlags =
    ReadFlags::MODIFY.union(ReadFlags::QUEUE_OVERFLOW).union(ReadFlags::IGNORED);
/// All that a write through a mapping leaves once its time is set back. A rename alone cannot do that.
const HIDDEN_WRITE: ReadFlags = ReadFlags::ATTRIB.union(ReadFlags::CLOSE_WRITE);

/// What is known of one file since it was opened.
#[derive(Debug)]
pub(super) struct Changes {
    notices: Option<Notices>,
    /// It has the first length and modification time, and the latest change time.
    known: Metadata,
    /// Whether the change time has moved with nothing to show for it, as when times are set back.
    is_suspect: bool,
    /// Whether it has moved for another cause than a link or a removal.
    had_attributes_set: bool,
    found: Option<&'static str>,
}

impl Changes {
    pub(super) fn new(file: &File) -> io::Result<Self> {
        // The notices come first, so that nothing falls between the two.
        let notices = Notices::of(file, is_on_tmpfs(file));
        Ok(Self {
            notices,
            known: file.metadata()?,
            is_suspect: false,
            had_attributes_set: false,
            found: None,
        })
    }

    pub(super) fn known(&self) -> &Metadata {
        &self.known
    }

    /// What has happened to the contents, if anything. Once there is an answer, it stays.
    pub(super) fn find(&mut self, file: &File) -> io::Result<Option<&'static str>> {
        if self.found.is_none() {
            self.found = self.compare(file.metadata()?);
        }
        Ok(self.found)
    }

    fn compare(&mut self, now: Metadata) -> Option<&'static str> {
        let contents = |file: &Metadata| (file.len(), file.mtime(), file.mtime_nsec());
        let changed = |file: &Metadata| (file.ctime(), file.ctime_nsec());
        let access = |file: &Metadata| (file.mode(), file.uid(), file.gid(), file.nlink());
        if now.len() < self.known.len() {
            return Some("truncated");
        }
        let seen = self.seen();
        if contents(&now) != contents(&self.known) || seen.contains(ReadFlags::MODIFY) {
            return Some("written to");
        }
        // Opens are reported only for tmpfs, where a write through a mapping may move no time at all.
        if seen.contains(ReadFlags::OPEN | ReadFlags::CLOSE_WRITE) {
            return Some("opened for writing");
        }
        if changed(&now) != changed(&self.known) {
            self.is_suspect |= access(&now) == access(&self.known);
            self.had_attributes_set |= now.nlink() == self.known.nlink();
            self.known = now;
        }
        // A new mode does not show that the times were left alone: `cp -p` sets both.
        let is_hidden = self.had_attributes_set && seen.contains(HIDDEN_WRITE);
        (is_hidden || self.is_suspect && !self.is_cleared())
            .then_some("written to, or had its times set")
    }

    /// Whether a call on this machine accounts for the change time, and no writer has been at work.
    /// One that writes through a mapping shows only by closing the file, and another machine not at all.
    fn is_cleared(&self) -> bool {
        for _ in 0..NOTICE_TICKS {
            let seen = self.seen();
            if seen.contains(HIDDEN_WRITE) || seen.intersects(WRITTEN_OR_UNKNOWN) {
                return false;
            }
            if seen.intersects(ReadFlags::ATTRIB | ReadFlags::MOVE_SELF) {
                return true;
            }
            thread::sleep(TICK);
        }
        false
    }

    fn seen(&self) -> ReadFlags {
        self.notices.as_ref().map_or(ReadFlags::empty(), Notices::seen)
    }
}

/// How long it is until a write to `file` is sure to give it another modification time.
pub(super) fn time_to_settle(file: &Metadata) -> Duration {
    let tick = if file.mtime_nsec() == 0 && file.ctime_nsec() == 0 { COARSE_TICK } else { TICK };
    let settled = file.modified().ok().and_then(|modified| modified.checked_add(tick));
    let left = settled.and_then(|settled| settled.duration_since(SystemTime::now()).ok());
    // More is left only of a time in the future, which a write moves back.
    left.filter(|&left| left <= tick).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::fs::{FileTimes, Permissions};
    use std::os::unix::fs::{FileExt, PermissionsExt};

    use super::*;

    fn settled_file() -> (File, Changes) {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(b"old", 0).unwrap();
        let changes = Changes::new(&file).unwrap();
        thread::sleep(time_to_settle(changes.known()));
        (file, changes)
    }

    #[test]
    fn a_write_that_moves_no_time_is_found() {
        let (file, mut changes) = settled_file();
        file.write_all_at(b"new", 0).unwrap();
        assert_eq!(changes.compare(changes.known.clone()), Some("written to"));
    }

    /// As when the writer is another machine.
    #[test]
    fn without_notices_a_new_change_time_needs_a_visible_cause() {
        let (file, mut changes) = settled_file();
        changes.notices = None;
        file.set_permissions(Permissions::from_mode(0o400)).unwrap();
        assert_eq!(changes.find(&file).unwrap(), None);
        thread::sleep(TICK);
        file.write_all_at(b"new", 0).unwrap();
        file.set_times(FileTimes::new().set_modified(changes.known.modified().unwrap())).unwrap();
        assert!(changes.find(&file).unwrap().is_some());
    }
}
