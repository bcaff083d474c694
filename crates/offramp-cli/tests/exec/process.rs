//! The process is the program's.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use crate::rig::{OFFRAMP, Rig, printed};

#[test]
fn the_streams_the_process_id_and_the_exit_status_are_the_programs() {
    let rig = Rig::new();
    fs::write(rig.path("input"), "typed ").unwrap();
    let mut command = rig.exec("-- sh -c 'cat; echo $0 $$; echo aside >&2; exit 37'");
    command.stdin(File::open(rig.path("input")).unwrap());
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (id, output) = (child.id(), child.wait_with_output().unwrap());
    assert_eq!(output.stdout, format!("typed sh {id}\n").as_bytes());
    assert_eq!((&output.stderr[..], output.status.code()), (&b"aside\n"[..], Some(37)));
}

#[test]
fn arguments_arrive_as_they_were_given_with_or_without_the_dashes() {
    let rig = Rig::new();
    for start in ["-- printf '%s|'", "--quiet printf '%s|'"] {
        let mut command = rig.exec(&format!("{start} --budget --json -h -- '' 'a b'"));
        let output = command.arg(OsStr::from_bytes(b"\xff")).output().unwrap();
        assert_eq!(output.stdout, b"--budget|--json|-h|--||a b|\xff|");
    }
}

#[test]
fn signals_are_as_they_would_be_without_offramp() {
    let rig = Rig::new();
    let status = rig.exec("-- sh -c 'kill -PIPE $$'").status().unwrap();
    assert_eq!(status.signal(), Some(rustix::process::Signal::PIPE.as_raw()));

    for ignore in ["", "trap '' HUP XFSZ;"] {
        let masks = |launcher: &[&str]| {
            let script = format!(r#"{ignore} exec "$@" grep -E 'Sig(Ign|Blk)' /proc/self/status"#);
            printed(rig.command("sh").args(["-c", &script, "sh"]).args(launcher))
        };
        assert_eq!(masks(&[OFFRAMP, "exec", "--"]), masks(&[]));
    }
}

#[test]
fn no_program_and_json_are_wrong_usage() {
    let rig = Rig::new();
    for words in ["", "--", "--budget 1GiB", "--json -- true", "--bugdet 1GiB true"] {
        assert_eq!(rig.exec(words).output().unwrap().status.code(), Some(2), "{words}");
    }
}
