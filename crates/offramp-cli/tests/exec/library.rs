//! Where the library is found, and how the loader is told of it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::rig::{EMPTY_MAIN, LIBRARY, OFFRAMP, Rig, assert_refused, printed, variables};

#[test]
fn it_is_found_beside_the_real_command_or_under_its_prefix() {
    let rig = Rig::new();
    symlink(rig.install("prefix/bin/offramp"), rig.path("link")).unwrap();
    let exec = || {
        let mut command = rig.command(rig.path("link"));
        command.args(["exec", "env"]).env_remove("OFFRAMP_PRELOAD");
        command
    };
    assert_refused(&mut exec(), &[LIBRARY, "prefix/lib/offramp", "`cargo xtask install`"]);
    for folder in ["prefix/lib/offramp", "prefix/bin"].map(|name| rig.path(name)) {
        fs::create_dir_all(&folder).unwrap();
        fs::copy(rig.path(LIBRARY), folder.join(LIBRARY)).unwrap();
        let seen = variables(&mut exec());
        assert_eq!(seen["STAND_IN"], "loaded");
        assert_eq!(Path::new(&seen["LD_PRELOAD"]).canonicalize().unwrap(), folder.join(LIBRARY));
    }
}

#[test]
fn a_file_that_the_loader_would_pass_over_is_refused() {
    let rig = Rig::new();
    rig.compile("program", "", EMPTY_MAIN);
    for name in ["gone", "source.c", "program", "."] {
        let mut command = rig.exec("-- echo");
        assert_refused(command.env("OFFRAMP_PRELOAD", name), &[name, "OFFRAMP_PRELOAD"]);
    }
}

#[test]
fn the_users_libraries_follow_it_and_it_is_there_once() {
    let rig = Rig::new();
    let mut nested = rig.exec("--");
    nested.args([OFFRAMP, "exec", "env"]).env("LD_PRELOAD", "libm.so.6 libdl.so.2");
    let list = &variables(&mut nested)["LD_PRELOAD"];
    let (ours, theirs) = list.split_once(':').unwrap();
    assert!(ours.ends_with(LIBRARY) && theirs == "libm.so.6:libdl.so.2", "{list}");
}

#[test]
fn a_path_that_the_loader_would_split_or_expand_reaches_grandchildren_too() {
    let rig = Rig::new();
    let temporary = tempfile::tempdir().unwrap();
    let exec = |name: &str| {
        let mut command = rig.exec("-- sh -c 'cd / && env -u STAND_IN printenv STAND_IN; true'");
        command.env("OFFRAMP_PRELOAD", name).env("TMPDIR", temporary.path());
        command
    };
    for name in ["a b.so", "a:b.so", "$LIB", "a b.so"] {
        fs::copy(rig.path(LIBRARY), rig.path(name)).unwrap();
        assert_eq!(printed(&mut exec(name)), "loaded\n");
    }
    let links = fs::read_dir(&temporary).unwrap().next().unwrap().unwrap().path();
    assert_eq!(fs::read_dir(&links).unwrap().count(), 3);
    rig.set_mode(links.to_str().unwrap(), 0o777);
    assert_refused(&mut exec("a b.so"), &["TMPDIR"]);
}
