// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A second try at a registration that has failed, by way of a dma-buf.

use crate::cuda::{DeviceMemory, Unsuitable};
use crate::registration::Registration;
use crate::settings::Route;
use crate::{converted, iommu, log};
use rs_peermem_host::Blocked;
use std::ffi::c_int;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;

/// Returns whether the memory is now registered. `errno` is what the first try failed with.
pub fn convert(mut registration: Registration<'_>, errno: c_int) -> bool {
    let error = io::Error::from_raw_os_error(errno);
    let result = match DeviceMemory::at(registration.address) {
        Ok(memory) => try_routes(&mut registration, &memory),
        Err(Unsuitable::Managed) => Err(
            "it is managed memory, which cannot be pinned; allocate it with cudaMalloc".to_owned(),
        ),
        Err(Unsuitable::NotOnAGpu(reason)) => {
            log::verbose(&format!("{registration}: failed with {error}: {reason}"));
            return false;
        }
    };
    match &result {
        Ok(how) => log::verbose(&format!("{registration}: registered by {how}")),
        Err(cause) => log::failure(&format!("{registration}: failed with {error}"), cause),
    }
    result.is_ok()
}

/// The error names no address, so that the log can tell a cause that it has seen.
fn try_routes(
    registration: &mut Registration<'_>,
    memory: &DeviceMemory,
) -> Result<String, String> {
    // A mistake in the setting is said even if the log is off.
    let mut routes = Route::allowed()
        .inspect_err(|error| log::say(error))?
        .to_vec();
    // SAFETY: This has no precondition.
    let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    registration.check(page_size)?;
    let (start, length) = (registration.address, registration.length);
    let (bytes, pages) =
        ranges(start, length, page_size).ok_or("the length is zero, or overflows")?;

    let blocked = iommu::blocks_cuda(registration.device(), memory);
    if blocked != Blocked::No {
        routes.sort_by_key(|route| *route == Route::Cuda);
    }
    let mut reasons: Vec<String> = Vec::new();
    for route in routes {
        let export = match route {
            Route::Cuda if blocked == Blocked::Certainly => Err(iommu::CUDA_IS_BLOCKED.into()),
            Route::Module if blocked != Blocked::No && iommu::module_is_too_old() => {
                Err(iommu::MODULE_IS_BLOCKED.into())
            }
            Route::Cuda => memory.export(&bytes, &pages),
            Route::Module => rs_peermem_uapi::export(pages.start, pages.end - pages.start)
                .map(|buffer| (buffer, pages.start)),
        };
        let name = route.name();
        match export.and_then(|(buffer, base)| register(registration, &buffer, start - base)) {
            Ok(()) => {
                if let (Route::Cuda, Blocked::Possibly(doubt)) = (route, blocked) {
                    log::unchecked_iommu(doubt);
                }
                let after: String = reasons.iter().map(|it| [", after ", it].concat()).collect();
                return Ok(format!("route {name}{after}"));
            }
            Err(reason) => reasons.push(format!("route {name}: {reason}")),
        }
    }
    Err(reasons.join("; and "))
}

/// The bytes, and the host's pages that hold them.
fn ranges(start: u64, length: u64, page_size: u64) -> Option<(Range<u64>, Range<u64>)> {
    let end = start.checked_add(length).filter(|_| length > 0)?;
    let pages = start - start % page_size..end.checked_next_multiple_of(page_size)?;
    Some((start..end, pages))
}

fn register(
    registration: &mut Registration<'_>,
    buffer: &OwnedFd,
    offset: u64,
) -> Result<(), String> {
    let mr = registration.send_with(buffer, offset).map_err(|error| {
        let hint = match error.raw_os_error() {
            Some(libc::EOPNOTSUPP) => {
                "; its driver imports no dma-buf, or it cannot reach this GPU"
            }
            Some(libc::EPROTONOSUPPORT) => {
                "; an MR needs Linux 5.12 and a driver that imports dma-bufs, and DEVX Linux 6.1"
            }
            _ => "",
        };
        format!("the NIC refused the dma-buf: {error}{hint}")
    })?;
    if let Some(handle) = mr {
        converted::add(registration.device(), handle);
    }
    Ok(())
}
