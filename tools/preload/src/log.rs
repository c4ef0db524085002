// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Standard error and the system log. Rust's `stderr` and libc's `syslog` are not used: a forked
//! child could inherit their locks, and `syslog` shares its settings with the program.

use crate::request::Request;
use crate::settings::Logging;
use std::ffi::c_int;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, io, process};

/// In one write, so that the lines of threads and ranks do not mix.
pub fn say(line: &str) {
    let line = format!("rs_peermem[{}]: {line}\n", process::id());
    // SAFETY: That many bytes are there.
    unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
}

pub fn verbose(line: &str) {
    if Logging::chosen() == Logging::AlsoStandardError {
        say(line);
    }
}

/// Why something failed, and what to do.
pub struct Cause {
    pub text: String,
    /// Causes of one kind may differ in their numbers. Without a kind, the text tells them apart.
    pub kind: Option<&'static str>,
}

impl Cause {
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            kind: None,
        }
    }
}

/// `cause` is called only if the log is on, and the request is no probe.
pub fn failed(request: &Request, errno: c_int, cause: impl FnOnce() -> Cause) {
    if Logging::chosen() != Logging::Off && !request.is_probe() {
        let error = io::Error::from_raw_os_error(errno);
        failure(&format!("{request}: failed with {error}"), &cause());
    }
}

fn failure(what: &str, cause: &Cause) {
    let (logging, line) = (Logging::chosen(), format!("{what}: {}", cause.text));
    verbose(&line);
    if logging == Logging::Off || !is_new(cause.kind.unwrap_or(&cause.text)) {
        return;
    }
    if to_system_log(&line).is_err() && logging == Logging::SystemLog {
        say(&line);
    }
}

pub fn unchecked_iommu(doubt: &str) {
    let cause = format!(
        "{doubt}; run rs-peermem selftest, or load rs_peermem, whose route is then taken instead"
    );
    failure(
        "CUDA's dma-buf was registered, but the IOMMU may block its writes",
        &Cause::new(cause),
    );
}

pub fn refused_reregistration() {
    failure(
        "ibv_rereg_mr was refused",
        &Cause::new("the MR is a dma-buf, and is unchanged; deregister it and register again"),
    );
}

fn to_system_log(line: &str) -> io::Result<()> {
    let (priority, pid) = (libc::LOG_USER | libc::LOG_WARNING, process::id());
    let program = env::args_os().next().unwrap_or_default();
    let message = format!("<{priority}>rs_peermem[{pid}]: {program:?}: {line}");
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.send_to(message.as_bytes(), "/dev/log").map(drop)
}

/// Whether this process has not had that cause yet. A forked child starts afresh.
fn is_new(cause: &str) -> bool {
    static SEEN: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((process::id(), cause));
    for slot in &SEEN {
        match slot.compare_exchange(0, hash, Ordering::Relaxed, Ordering::Relaxed) {
            Ok(_) => return true,
            Err(seen) if seen == hash => break,
            Err(_) => {}
        }
    }
    false
}
