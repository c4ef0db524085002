// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs the host's programs.

use rs_peermem_host::rust_tools::SYSTEM_PATH;
use std::process::{Command, Stdio};

pub fn new(program: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env("PATH", SYSTEM_PATH)
        .env("LC_ALL", "C")
        // On Ubuntu, DKMS may ask through debconf to enrol a key, and nobody would see the
        // question.
        .env("DEBIAN_FRONTEND", "noninteractive")
        .env_remove("DEBIAN_HAS_FRONTEND")
        .env_remove("DEBCONF_REDIR")
        .stdin(Stdio::null());
    command
}

/// The `rs-peermem` of this program's own prefix.
pub fn rs_peermem() -> String {
    let this = std::env::current_exe().unwrap_or_default();
    this.with_file_name("../../bin/rs-peermem")
        .to_string_lossy()
        .into()
}

/// What `program` prints. The error is the lines of its complaint, or else how it ended.
pub fn run(program: &str, arguments: &[&str]) -> Result<String, Vec<String>> {
    let output = new(program, arguments).output();
    let output = output.map_err(|error| vec![format!("{program}: {error}")])?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    if complaint.trim().is_empty() {
        return Err(vec![format!("{program}: {}", output.status)]);
    }
    let lines = complaint.lines().filter(|line| !line.is_empty());
    Err(lines.map(Into::into).collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_program_that_fails_in_silence_is_named_with_its_status() {
        assert_eq!(
            super::run("sh", &["-c", "exit 3"]).unwrap_err(),
            ["sh: exit status: 3"]
        );
    }
}
