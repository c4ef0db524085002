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
    wait_until_listening(&mut server, TCP_PORT);
    let client = start(program, &["127.9.0.1"]).wait_with_output().unwrap();
    let server = server.wait_with_output().unwrap();
    if !client.status.success() || !server.status.success() {
        return Err(String::from_utf8_lossy(&[client.stderr, server.stderr].concat()).into());
    }

    let report = String::from_utf8_lossy(&client.stdout);
    let option = program
        .split(' ')
        .find_map(|word| word.strip_prefix("--qp="));
    let queue_pairs: u64 = option.map_or(1, |count| count.parse().unwrap());
    let bytes = if is_atomic(program) { 8 } else { MESSAGE_BYTES };
    let counts = [bytes, MESSAGES * queue_pairs].map(|count| count.to_string());
    let is_result = |line: &str| line.split_whitespace().take(2).eq(&counts);
    assert!(
        report.lines().any(is_result),
        "{program} reported no transfer:\n{report}"
    );
    Ok(String::from_utf8_lossy(&client.stderr).into())
}

fn start(program: &str, peer: &[&str], environment: &[(&str, &str)]) -> Child {
    // Some options are valid only after --use_cuda.
    let is_option = |word: &&str| word.starts_with("--") && *word != "--";
    let (options, words): (Vec<_>, Vec<_>) = program.split(' ').partition(is_option);
    Command::new(words[0])
        .args(&words[1..])
        .envs(environment.iter().copied())
        .args([
            "--use_cuda=0",
            "--ib-dev=rxe0",
            "--gid-index=1",
            "--CPU-freq",
        ])
        .args((!is_atomic(program)).then(|| format!("--size={MESSAGE_BYTES}")))
        .arg(format!("--iters={MESSAGES}"))
        .arg(format!("--port={TCP_PORT}"))
        .args(options)
        .args(peer)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

/// Such a test takes no size.
fn is_atomic(program: &str) -> bool {
    program.starts_with("ib_atomic_")
}

/// Also returns if the server has ended.
pub fn wait_until_listening(server: &mut Child, port: u16) {
    let listener = format!(":{port:04X} 00000000:0000 0A");
    let sockets = || fs::read_to_string("/proc/net/tcp").unwrap();
    while !sockets().contains(&listener) && server.try_wait().unwrap().is_none() {
        thread::sleep(Duration::from_millis(20));
    }
}
