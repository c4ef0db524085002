// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Standard error and the system log. Rust's `stderr` and libc's `syslog` are not used: a forked
//! child could inherit their locks, and `syslog` shares its settings with the program.

use crate::settings::Logging;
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

/// A failure that concerns GPU memory.
pub fn failure(what: &str, cause: &str) {
    let (logging, line) = (Logging::chosen(), format!("{what}: {cause}"));
    verbose(&line);
    if logging == Logging::Off || !is_new(cause) {
        return;
    }
    let errno = to_system_log(&line).err().and_then(|it| it.raw_os_error());
    if logging == Logging::SystemLog && matches!(errno, Some(libc::EMFILE | libc::ENFILE)) {
        say(&line);
    }
}

pub fn unchecked_iommu(doubt: &str) {
    let cause = format!(
        "{doubt}; run rs-peermem selftest, or load rs_peermem, whose route is then taken instead"
    );
    failure(
        "CUDA's dma-buf was registered, but the IOMMU may block its writes",
        &cause,
    );
}

pub fn refused_reregistration() {
    failure(
        "ibv_rereg_mr was refused",
        "the MR is a dma-buf, and is unchanged; deregister it and register again",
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
