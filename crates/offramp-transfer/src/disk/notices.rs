//! What the kernel reports of the open files. A user may have few inotify instances, so a process has one.

use std::collections::BTreeMap;
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

static INBOX: Mutex<Inbox> = Mutex::new(Inbox { instance: None, seen: BTreeMap::new() });

struct Inbox {
    instance: Option<OwnedFd>,
    /// By the kernel's watch, of which a file has one however often it is open, and then by listener.
    seen: BTreeMap<(i32, u64), ReadFlags>,
}

/// Listens to one file.
#[derive(Debug)]
pub(super) struct Notices((i32, u64));

impl Notices {
    /// `None` if the kernel has no watch to give.
    pub(super) fn of(file: &File, with_opens: bool) -> Option<Self> {
        static LAST: AtomicU64 = AtomicU64::new(0);

        let mut inbox = INBOX.lock();
        if inbox.instance.is_none() {
            inbox.instance = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        // What happened until now is not news to this listener.
        inbox.collect();
        let writes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
        let mut wanted = writes | WatchFlags::ATTRIB | WatchFlags::MOVE_SELF;
        wanted.set(WatchFlags::OPEN, with_opens);
        let watch =
            inotify::add_watch(inbox.instance.as_ref()?, offramp_util::path_of(file), wanted)
                .ok()?;
        let key = (watch, LAST.fetch_add(1, Relaxed));
        inbox.seen.insert(key, ReadFlags::empty());
        Some(Self(key))
    }

    /// Every kind of event so far. `QUEUE_OVERFLOW` and `IGNORED` mean that some are missing.
    pub(super) fn seen(&self) -> ReadFlags {
        let mut inbox = INBOX.lock();
        inbox.collect();
        inbox.seen[&self.0]
    }
}

impl Inbox {
    fn collect(&mut self) {
        let Some(instance) = &self.instance else { return };
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut reader = inotify::Reader::new(instance, &mut buffer);
        while let Ok(event) = reader.next() {
            let (first, last) = match event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                true => (i32::MIN, i32::MAX),
                false => (event.wd(), event.wd()),
            };
            let listeners = self.seen.range_mut((first, 0)..=(last, u64::MAX));
            listeners.for_each(|(_, seen)| *seen |= event.events());
        }
    }
}

impl Drop for Notices {
    fn drop(&mut self) {
        let (mut inbox, (watch, _)) = (INBOX.lock(), self.0);
        inbox.seen.remove(&self.0);
        if inbox.seen.range((watch, 0)..=(watch, u64::MAX)).next().is_none()
            && let Some(instance) = &inbox.instance
        {
            // It fails only for a watch that is gone already.
            let _ = inotify::remove_watch(instance, watch);
        }
    }
}
