//! `offramp completions`, and the examples in `--help`.

use std::fs::File;
use std::process::Command;

const OFFRAMP: &str = env!("CARGO_BIN_EXE_offramp");

#[track_caller]
fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// What bash offers for the last of `words`.
fn offered(words: &str) -> String {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _offramp offramp "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo -n "${COMPREPLY[*]}""#;
    printed(Command::new("bash").args(["-c", script, OFFRAMP]).args(words.split(' ')))
}

#[test]
fn bash_completes_commands_flags_and_values() {
    assert_eq!(offered("offramp doc"), "doctor");
    assert_eq!(offered("offramp run --bud"), "--budget");
    assert_eq!(offered("offramp run --io th"), "threads");
    assert_eq!(offered("offramp kv replay --cap"), "--capacity");
}

#[test]
fn every_shell_gets_a_script_as_text_and_as_json() {
    for shell in ["bash", "elvish", "fish", "powershell", "Zsh"] {
        let script = printed(Command::new(OFFRAMP).args(["completions", shell]));
        assert!(script.contains("host-budget"), "{shell}");
        let json = printed(Command::new(OFFRAMP).args(["completions", shell, "--json"]));
        assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap()["script"], script);
    }
}

#[test]
fn an_unknown_shell_is_wrong_usage_and_a_full_disk_is_a_failure() {
    let unknown = Command::new(OFFRAMP).args(["completions", "csh"]).output().unwrap();
    assert_eq!(unknown.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&unknown.stderr).contains("fish"));

    let full = File::options().write(true).open("/dev/full").unwrap();
    let output = Command::new(OFFRAMP).args(["completions", "bash"]).stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn help_ends_with_examples() {
    let help = printed(Command::new(OFFRAMP).arg("--help"));
    assert!(help.contains("Examples:\n  offramp run\n  offramp exec "), "{help}");
    let help = printed(Command::new(OFFRAMP).args(["kv", "replay", "-h"]));
    assert!(help.contains("Examples:\n  offramp kv replay "), "{help}");
}
