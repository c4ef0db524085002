// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem status`: who holds GPU memory, and which registrations were refused.

mod metrics;
mod page;

use crate::{arguments, output};
use anyhow::Result;
use rs_peermem_doctor::root;
use rs_peermem_doctor::usage::{gather, Scope};
use rs_peermem_host::clients::ProcFiles;
use std::env;
use std::path::Path;
use std::process::ExitCode;

pub fn run(options: &arguments::Status) -> Result<ExitCode> {
    let host = root::host_at(&options.root)?;
    let files = ProcFiles::read(&host)?;
    let scope = Scope {
        is_this_host: options.root == Path::new("/"),
        is_module_only: options.prometheus,
    };
    let mut status = gather(&host, files.as_ref(), scope);
    if let Some(pid) = options.pid {
        status.keep_process(pid);
    }
    if let Some(job) = options.job {
        // Slurm sets this for an epilog.
        let user = env::var("SLURM_JOB_UID").ok();
        status.keep_job(job, user.and_then(|uid| uid.parse().ok()));
    }
    match (options.json, options.prometheus) {
        (true, _) => output::json(&status)?,
        (_, true) => metrics::metrics(&status).print()?,
        _ => page::page(&status).print()?,
    }
    Ok(match status.job {
        Some(job) => job.holds_memory.map_or(output::COULD_NOT_TELL, u8::from),
        None => u8::from(!status.loaded && !options.prometheus),
    }
    .into())
}
