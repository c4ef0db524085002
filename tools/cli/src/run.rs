// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem run`: becomes the program, with the preload library in its environment.

use crate::output;
use anyhow::{ensure, Context, Result};
use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, io, ptr};

pub const LIBRARY: &str = "librs_peermem_preload.so";

/// Rust's runtime ignores `SIGPIPE` before `main`, and the program is to have it as we got it.
static FIRST_SIGPIPE: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

#[used]
#[link_section = ".init_array"]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn remember() {
        // SAFETY: Ignoring a signal needs no handler.
        let first = unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
        FIRST_SIGPIPE.store(first, Ordering::Relaxed);
    }
    remember
};

pub fn run(command: &[OsString]) -> Result<ExitCode> {
    let library = library()?;
    let is_plain = !library.to_string_lossy().contains([' ', ':']);
    ensure!(
        is_plain,
        "LD_PRELOAD cannot name {}, which has a space or a colon",
        library.display()
    );
    // Last, so that each of the user's own still sees the program's calls.
    let mut preload = env::var_os("LD_PRELOAD").unwrap_or_default();
    if !preload.is_empty() {
        preload.push(":");
    }
    preload.push(library);
    env::set_var("LD_PRELOAD", preload);

    let words = command.iter().map(|word| CString::new(word.as_bytes()));
    let words = words.collect::<Result<Vec<_>, _>>()?;
    let pointers: Vec<_> = words
        .iter()
        .map(|word| word.as_ptr())
        .chain([ptr::null()])
        .collect();
    // SAFETY: A new process has no handler, so that is the default or to ignore. The arguments are
    // C strings, of which clap has demanded one, and end with null.
    unsafe {
        libc::signal(libc::SIGPIPE, FIRST_SIGPIPE.load(Ordering::Relaxed));
        libc::execvp(pointers[0], pointers.as_ptr());
    }

    let error = io::Error::last_os_error();
    let program = words[0].to_string_lossy();
    output::progress(&format!("error: cannot run {program}: {error}"));
    // As a shell has them
    let is_absent = error.kind() == io::ErrorKind::NotFound;
    Ok(ExitCode::from(if is_absent { 127 } else { 126 }))
}

/// Where `make install`, `make tools` or `make preload` has left it, as seen from this program.
pub fn library() -> Result<PathBuf> {
    let this = env::current_exe().context("cannot find this program's own file")?;
    let dir = this.parent().unwrap_or(&this);
    let of_a_checkout = dir
        .parent()
        .is_some_and(|it| it.ends_with("target"))
        .then_some("../..");
    let multiarch = format!("../lib/{}-linux-gnu/rs-peermem", env::consts::ARCH);
    let places = [".", "../lib/rs-peermem", "../lib64/rs-peermem", &multiarch];
    let mut places = places.into_iter().chain(of_a_checkout);
    places
        .find_map(|place| dir.join(place).join(LIBRARY).canonicalize().ok())
        .with_context(|| {
            format!(
                "found no {LIBRARY} near {}; install rs-peermem, or run `make tools`",
                this.display()
            )
        })
}
