//! Which programs are refused, since they would run without the library.

use std::fs;

use crate::rig::{EMPTY_MAIN, Rig, assert_refused, printed};

pub(crate) const REMEDY: &str = "-DBUILD_SHARED_LIBS=ON";
const GGML: &str = r#"
    #include <stdlib.h>
    int ggml_backend_sched_new(void) { return getenv("GGML_SCHED_DEBUG") != 0; }"#;

#[test]
fn a_program_that_cannot_be_run_gets_one_message() {
    let rig = Rig::new();
    for name in ["no-such-program", "./gone", "./source.c", "./", "", "\x1b[2J"] {
        let shown = name.replace('\x1b', "\\u{1b}");
        assert_refused(rig.exec("--stats s --").arg(name), &["cannot run", &shown]);
        assert!(!rig.path("s").exists());
    }
}

#[test]
fn a_static_program_is_refused_and_as_a_launcher_runs_through_env() {
    let rig = Rig::new();
    let launcher = r#"
        #include <unistd.h>
        int main(void) { return execlp("printenv", "printenv", "STAND_IN", (char *)0); }"#;
    for flags in ["-static", "-static-pie -fPIE", "-static -s"] {
        rig.compile("program", flags, launcher);
        assert_refused(&mut rig.exec("-- ./program"), &["statically linked", REMEDY, "env"]);
        assert_eq!(printed(&mut rig.exec("-- env ./program")), "loaded\n");
    }
}

#[test]
fn a_program_with_ggml_linked_in_is_refused_stripped_or_not() {
    let rig = Rig::new();
    let only_a_name = "void ggml_init(void) {}";
    for (flags, ggml) in [("", only_a_name), ("-s -rdynamic", only_a_name), ("-s", GGML)] {
        rig.compile("program", flags, &format!("{ggml}\n{EMPTY_MAIN}"));
        assert_refused(&mut rig.exec("-- ./program"), &["has ggml linked into it", REMEDY]);
    }
}

#[test]
fn a_program_that_needs_a_shared_ggml_runs_whatever_helpers_it_defines() {
    let rig = Rig::new();
    let main = "int ggml_backend_sched_new(void); void ggml_helper(void) {}
        int main(void) { return ggml_backend_sched_new(); }";
    for name in ["ggml-base", "llama"] {
        rig.compile(&format!("lib{name}.so"), "-shared -fPIC", GGML);
        rig.compile("program", &format!("-L. -l{name} -Wl,-rpath,$ORIGIN"), main);
        assert_eq!(printed(&mut rig.exec("-- ./program")), "");
    }
}

#[test]
fn a_privileged_program_and_another_architectures_are_refused() {
    let rig = Rig::new();
    rig.compile("program", "", EMPTY_MAIN);
    for mode in [0o4700, 0o2710] {
        rig.set_mode("program", mode);
        assert_refused(&mut rig.exec("-- ./program"), &["set-uid", "plain copy"]);
    }
    rig.set_mode("program", 0o700);
    assert_eq!(printed(&mut rig.exec("-- ./program")), "");

    let mut bytes = fs::read(rig.path("program")).unwrap();
    // The header's `e_machine`.
    bytes[18..20].copy_from_slice(&elf::abi::EM_IA_64.to_ne_bytes());
    fs::write(rig.path("program"), bytes).unwrap();
    assert_refused(&mut rig.exec("-- ./program"), &["another architecture"]);
}

#[test]
fn a_script_runs_whatever_it_mentions() {
    let rig = Rig::new();
    rig.script("script", "echo $STAND_IN # ggml_init GGML_SCHED_DEBUG");
    assert_eq!(printed(&mut rig.exec("-- ./script")), "loaded\n");
    assert_eq!(printed(rig.exec("-- script").env("PATH", "/nowhere:.")), "loaded\n");
}

#[test]
fn a_damaged_program_is_examined_without_a_panic() {
    let rig = Rig::new();
    rig.compile("whole", "-s", &format!("{GGML}\n{EMPTY_MAIN}"));
    let (whole, mut random) = (fs::read(rig.path("whole")).unwrap(), fastrand::Rng::with_seed(1));
    for _ in 0..100 {
        // The headers are at the two ends.
        let (mut bytes, end) = (whole.clone(), whole.len() - 1);
        for _ in 0..40 {
            bytes[random.usize(16..2048)] = random.u8(..);
            bytes[end - random.usize(..2048)] = random.u8(..);
        }
        fs::write(rig.path("program"), bytes).unwrap();
        rig.set_mode("program", 0o700);
        // The output is refused after the program is examined, so nothing damaged is run.
        assert_refused(&mut rig.exec("--stats no/folder -- ./program"), &["error: "]);
    }
}
