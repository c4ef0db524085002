// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs a perftest server and client against each other, both on GPU memory.

use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

pub const MESSAGE_BYTES: u64 = 65536;
pub const MESSAGES: u64 = 16;
const TCP_PORT: u16 = 18515;

/// The error is what the two of them complained of.
pub fn run(program: &str) -> Result<(), String> {
    run_with(program, &[]).map(drop)
}

/// The same, with more in their environment. Returns the client's standard error.
pub fn run_with(program: &str, environment: &[(&str, &str)]) -> Result<String, String> {
    let start = |program, peer: &[&str]| start(program, peer, environment);
    let mut server = start(program, &[]);
    while !is_listening() && server.try_wait().unwrap().is_none() {
        thread::sleep(Duration::from_millis(20));
    }
    let client = start(program, &["127.9.0.1"]).wait_with_output().unwrap();
    let server = server.wait_with_output().unwrap();
    if !client.status.success() || !server.status.success() {
        return Err(String::from_utf8_lossy(&[client.stderr, server.stderr].concat()).into());
    }

    let report = String::from_utf8_lossy(&client.stdout);
    let counts = [MESSAGE_BYTES, MESSAGES].map(|count| count.to_string());
    let is_result = |line: &str| line.split_whitespace().take(2).eq(&counts);
    assert!(
        report.lines().any(is_result),
        "{program} reported no transfer:\n{report}"
    );
    Ok(String::from_utf8_lossy(&client.stderr).into())
}

fn start(program: &str, peer: &[&str], environment: &[(&str, &str)]) -> Child {
    let mut words = program.split(' ');
    Command::new(words.next().unwrap())
        .args(words)
        .envs(environment.iter().copied())
        .args([
            "--use_cuda=0",
            "--ib-dev=rxe0",
            "--gid-index=1",
            "--CPU-freq",
        ])
        .args([
            format!("--size={MESSAGE_BYTES}"),
            format!("--iters={MESSAGES}"),
        ])
        .arg(format!("--port={TCP_PORT}"))
        .args(peer)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

fn is_listening() -> bool {
    let listener = format!(":{TCP_PORT:04X} 00000000:0000 0A");
    fs::read_to_string("/proc/net/tcp")
        .unwrap()
        .contains(&listener)
}
