// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem run`. A scenario in the rig runs perftest with it.

use crate::record;
use crate::tree::{stdout, Tree, PROGRAM};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};

/// Runs `script`, in which `$0` is a copy of the program that is installed in `prefix`.
fn sh(prefix: &Tree, script: &str) -> Output {
    let install = "cp \"$1\" \"$0\"";
    Command::new("sh")
        .args(["-c", &format!("{install}; {script}")])
        .arg(prefix.path("bin/rs-peermem"))
        .arg(PROGRAM)
        .output()
        .unwrap()
}

fn with_a_library() -> (Tree, String) {
    let prefix = Tree::bare("", "");
    let library = prefix.path("lib/rs-peermem/librs_peermem_preload.so");
    assert!(Command::new("cc")
        .args(["-shared", "-xc", "/dev/null", "-o"])
        .arg(&library)
        .status()
        .unwrap()
        .success());
    (prefix, library.display().to_string())
}

#[test]
fn the_program_keeps_its_arguments_and_any_preload() {
    let (prefix, library) = with_a_library();
    let output = sh(
        &prefix,
        r#"LD_PRELOAD=libm.so.6 $0 run -- sh -c 'printf "%s|" "$LD_PRELOAD" "$@"' sh --help 'a b' '' --"#,
    );
    assert_eq!(
        stdout(&output),
        format!("libm.so.6:{library}|--help|a b||--|")
    );
    let output = sh(&prefix, r#"$0 run printf '%s|' --json "$(printf '\377')""#);
    assert_eq!(output.stdout, b"--json|\xff|");
}

#[test]
fn the_program_keeps_its_signals_and_its_exit_status() {
    let (prefix, _) = with_a_library();
    assert_eq!(
        sh(&prefix, "exec $0 run -- sh -c 'exit 42'").status.code(),
        Some(42)
    );
    assert_eq!(
        sh(&prefix, "exec $0 run -- sh -c 'kill -USR1 $$'")
            .status
            .signal(),
        Some(libc::SIGUSR1)
    );
    for traps in ["", "trap '' PIPE HUP;"] {
        let signals = "grep -E '^Sig(Ign|Blk)' /proc/self/status";
        let [plain, run] =
            ["", "$0 run --"].map(|by| stdout(&sh(&prefix, &format!("{traps} {by} {signals}"))));
        assert_eq!(plain, run);
    }
}

#[test]
fn a_missing_program_or_library_is_named() {
    record!();
    let output = sh(&with_a_library().0, "$0 run -- no-such-program");
    let output = record::add(&["run"], output);

    assert_eq!(output.status.code(), Some(127));
    record::add(&["run"], sh(&Tree::bare("", ""), "$0 run -- true"));
}
