//! Caches that other commits, other programs and other processes have filled.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use offramp_testing::hub::{Fault, Files, Style, hash};

use crate::user::{User, WEIGHTS, model, weights, write};

const WITH_HASHES: [Style; 3] = [Style::Real, Style::Terse, Style::Mirror];

/// A snapshot of plain files, with no blobs.
fn with_plain_files(style: Style, files: Files) -> User {
    let user = User::new(style, model());
    files.iter().for_each(|(name, bytes)| write(&user.snapshot().join(name), bytes));
    write(&user.path("refs/main"), user.hub.commit());
    user
}

fn damaged(name: &str) -> Files {
    let mut files = model();
    files.get_mut(name).unwrap().iter_mut().rev().skip(1).take(1).for_each(|byte| *byte ^= 1);
    files
}

struct ReadOnly(PathBuf);

impl ReadOnly {
    fn new(user: &User) -> Self {
        let this = Self(user.cache());
        this.chmod("a-w");
        this
    }

    fn chmod(&self, mode: &str) {
        assert!(Command::new("chmod").args(["-R", mode]).arg(&self.0).status().unwrap().success());
    }
}

impl Drop for ReadOnly {
    fn drop(&mut self) {
        self.chmod("u+w");
    }
}

#[test]
fn a_new_commit_downloads_only_what_changed() {
    for style in WITH_HASHES {
        for user in [User::with_cache(style), with_plain_files(style, model())] {
            let newer = damaged("generation_config.json");
            user.hub.publish(newer.clone());
            let outcome = user.fetch();
            outcome.assert_holds(&newer);
            assert_eq!(outcome.folder(), user.snapshot());
            assert_eq!(user.downloaded(), ["generation_config.json"]);
            user.offline().assert_holds(&newer);
        }
    }
}

#[test]
fn another_programs_blob_is_used_only_if_it_is_whole() {
    for (bytes, offsets) in [(weights(1), vec![]), (weights(2), vec![0])] {
        let user = User::new(Style::Real, model());
        write(&user.blob(), bytes);
        user.fetch().assert_holds(&model());
        assert_eq!(user.offsets(WEIGHTS), offsets);
    }
}

#[test]
fn a_blob_that_changes_is_refused_offline_and_replaced_online() {
    for style in WITH_HASHES {
        let user = User::with_cache(style);
        let modified = user.blob().metadata().unwrap().modified().unwrap();
        // The clock may not have ticked since the download.
        std::thread::sleep(Duration::from_millis(20));
        write(&user.blob(), weights(2));
        File::open(user.blob()).unwrap().set_modified(modified).unwrap();
        user.offline().assert_fails("\"model.safetensors\" is damaged");
        let outcome = user.fetch();
        outcome.assert_holds(&model());
        outcome.assert_notice("damaged");
        assert_eq!(user.downloaded(), [WEIGHTS]);
    }
}

#[test]
fn plain_files_work_offline_and_become_blobs_without_a_download() {
    for style in WITH_HASHES {
        let user = with_plain_files(style, model());
        user.offline().assert_holds(&model());
        let inode = user.snapshot().join(WEIGHTS).metadata().unwrap().ino();
        user.fetch().assert_holds(&model());
        assert!(user.downloaded().is_empty());
        assert!(model().keys().all(|name| user.snapshot().join(name).is_symlink()));
        let blob = user.blob().metadata().unwrap();
        assert_eq!((blob.ino(), blob.nlink()), (inode, 1));
        // Nothing is touched again, or caches that go by a file's identity would miss.
        user.fetch().assert_holds(&model());
        let again = user.blob().metadata().unwrap();
        assert_eq!((again.ctime(), again.ctime_nsec()), (blob.ctime(), blob.ctime_nsec()));
    }
}

#[test]
fn a_damaged_plain_file_is_replaced_and_is_missed_until_then() {
    for name in [WEIGHTS, "generation_config.json"] {
        let user = with_plain_files(Style::Real, damaged(name));
        user.hub.fail(name, &[Fault::Status(403, "A: b")]);
        user.fetch().assert_fails(name);
        user.offline().assert_fails(&format!("lacks {name:?}"));
        user.fetch().assert_holds(&model());
        assert_eq!(user.downloaded(), [name, name]);
    }
}

#[test]
fn an_incomplete_snapshot_is_not_used_in_place_of_the_hub() {
    let user = User::with_cache(Style::Real);
    fs::remove_file(user.snapshot().join(WEIGHTS)).unwrap();
    user.offline().assert_fails("lacks its weights");
    user.fetch_with(&[("HF_TOKEN", "other")]).assert_fails("401");
    user.fetch().assert_holds(&model());
    assert!(user.downloaded().is_empty());
}

#[test]
fn a_read_only_cache_is_used_as_it_is() {
    for user in [User::with_cache(Style::Real), with_plain_files(Style::Real, model())] {
        let (_guard, old) = (ReadOnly::new(&user), user.hub.commit());
        let outcome = user.fetch();
        outcome.assert_holds(&model());
        assert!(outcome.notices.is_empty(), "{outcome:?}");
        user.hub.publish(damaged(WEIGHTS));
        let outcome = user.fetch();
        outcome.assert_holds(&model());
        outcome.assert_notice(&format!("the cached revision {old} is used"));
        assert!(user.downloaded().is_empty());
    }
}

#[test]
fn a_cache_that_cannot_be_completed_is_still_verified() {
    for is_read_only in [false, true] {
        for mut files in [model(), damaged(WEIGHTS)] {
            files.remove("generation_config.json");
            let user = with_plain_files(Style::Real, files.clone());
            let _guard = is_read_only.then(|| ReadOnly::new(&user));
            user.hub.fail("generation_config.json", &[Fault::Status(401, "A: b")]);
            let outcome = user.fetch();
            if files[WEIGHTS] == weights(1) {
                outcome.assert_holds(&files);
                outcome.assert_notice("generation_config.json");
            } else {
                outcome.assert_fails("damaged");
            }
        }
    }
}

#[test]
fn damage_in_a_read_only_cache_is_an_error() {
    let user = with_plain_files(Style::Mirror, damaged(WEIGHTS));
    let _guard = ReadOnly::new(&user);
    user.fetch().assert_fails("damaged");
}

#[test]
fn two_processes_download_a_file_once() {
    let user = User::new(Style::Real, model());
    user.hub.fail(WEIGHTS, &[Fault::Stall(5000)]);
    let mut first = user.start_fetch(&[]);
    first.wait_for(",5000,");
    let mut second = user.start_fetch(&[]);
    second.wait_for("waiting for another download");
    second.wait_for(",5000,");
    user.hub.release();
    [first, second].map(|process| process.finish()).iter().for_each(|o| o.assert_holds(&model()));
    assert_eq!(user.offsets(WEIGHTS), [0]);
}

#[test]
fn a_lock_whose_holder_stands_still_is_passed_over() {
    let user = User::new(Style::Real, model());
    let name = format!(".locks/models--owner--tiny/{}.lock", hash(WEIGHTS, &weights(1)));
    let (lock, partial) = (user.cache().join(name), user.blob().with_extension("incomplete"));
    write(&lock, "");
    write(&partial, "the holder's");
    let lock = File::open(lock).unwrap();
    lock.lock().unwrap();
    let outcome = user.fetch_with(&[("HF_HUB_DOWNLOAD_TIMEOUT", "0.5")]);
    outcome.assert_holds(&model());
    outcome.assert_notice("waiting for another download");
    assert_eq!(fs::read(partial).unwrap(), b"the holder's");
}

#[test]
fn a_cache_works_without_symbolic_links() {
    let user = User::new(Style::Real, model());
    for downloads in [model().len(), 0] {
        user.fetch_with(&[("HF_HUB_DISABLE_SYMLINKS", "1")]).assert_holds(&model());
        assert!(!user.snapshot().join(WEIGHTS).is_symlink());
        assert_eq!(user.downloaded().len(), downloads);
    }
}
