// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A second try at a registration that has failed, by way of a dma-buf.

use crate::cuda::{DeviceMemory, Unsuitable, Window};
use crate::log::Cause;
use crate::registration::Registration;
use crate::request::{page_size, Request};
use crate::settings::Exporter;
use crate::{converted, explain, iommu, log};
use rs_peermem_host::iommu::Blocked;
use std::ffi::c_int;
use std::ops::Range;
use std::os::fd::OwnedFd;

/// Returns whether the memory is now registered. `errno` is what the first try failed with.
pub fn convert(mut registration: Registration<'_>, errno: c_int) -> bool {
    let request = registration.request;
    let memory = match DeviceMemory::at(request.start) {
        Ok(memory) => memory,
        Err(Unsuitable::Managed) => {
            let cause = "it is managed memory, which cannot be pinned; allocate it with cudaMalloc";
            log::failed(&request, errno, || Cause::new(cause));
            return false;
        }
        Err(Unsuitable::NotOnAGpu) => {
            log::failed(&request, errno, || explain::explain(&request, errno));
            return false;
        }
    };
    let reasons = match try_routes(&mut registration, &memory) {
        Ok(how) => {
            log::verbose(&format!("{request}: registered by {how}"));
            return true;
        }
        Err(reasons) => reasons,
    };
    // These two errnos say only that the range could not be pinned as host memory.
    let first_errno = Some(errno).filter(|it| !matches!(*it, libc::EFAULT | libc::ENOMEM));
    log::failed(&request, errno, || {
        let certain = explain::mistake_in(&request)
            .or_else(|| memory.why_no_nic_can_reach_it().map(Cause::new));
        certain.unwrap_or_else(|| match registration.second_errno.or(first_errno) {
            Some(errno) => explain::explain_for_gpu(&request, errno, &reasons),
            None => Cause::new(reasons),
        })
    });
    false
}

/// The error names no address, so that the log can tell a cause that it has seen.
fn try_routes(
    registration: &mut Registration<'_>,
    memory: &DeviceMemory,
) -> Result<String, String> {
    // A mistake in the setting is said even if the log is off.
    let mut routes = Exporter::allowed()
        .inspect_err(|error| log::say(error))?
        .to_vec();
    registration.check()?;
    explain::mistake_in(&registration.request).map_or(Ok(()), |cause| Err(cause.text))?;
    let Request {
        device,
        start,
        length,
        ..
    } = registration.request;
    let (bytes, pages) =
        ranges(start, length, page_size()).ok_or("the length is zero, or overflows")?;

    let blocked = iommu::blocks_cuda(device, memory);
    if blocked != Blocked::No {
        routes.sort_by_key(|route| *route == Exporter::Cuda);
    }
    let mut reasons: Vec<String> = Vec::new();
    for route in routes {
        let export = match route {
            Exporter::Cuda if blocked == Blocked::Certainly => Err(iommu::CUDA_IS_BLOCKED.into()),
            Exporter::Module if blocked != Blocked::No && iommu::module_is_too_old() => {
                Err(iommu::MODULE_IS_BLOCKED.into())
            }
            Exporter::Cuda => memory.export(&bytes, &pages, Window::Default),
            Exporter::Module => rs_peermem_uapi::export(pages.start, pages.end - pages.start)
                .map(|buffer| (buffer, pages.start)),
        };
        let name = route.name();
        let was_exported = export.is_ok();
        let mut attempt = |export: Result<(OwnedFd, u64), String>| {
            export.and_then(|(buffer, base)| register(registration, &buffer, start - base))
        };
        let result = attempt(export).or_else(|reason| {
            if !(route == Exporter::Cuda && was_exported && memory.is_coherent()) {
                return Err(reason);
            }
            // A NIC under the GPU's switch may take only this mapping.
            let second = attempt(memory.export(&bytes, &pages, Window::Pcie));
            let name = "CUDA's PCIe mapping";
            second
                .inspect(|()| reasons.push(format!("a refusal of the plain export, with {name}")))
                .map_err(|second| format!("{reason}; with {name}, {second}"))
        });
        match result {
            Ok(()) => {
                if let (Exporter::Cuda, Blocked::Possibly(doubt)) = (route, blocked) {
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
        registration.second_errno = error.raw_os_error();
        if explain::is_exporters_refusal(error.raw_os_error()) {
            return format!("the NIC refused the dma-buf: {}", explain::EXPORTER_REFUSED);
        }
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
        converted::add(registration.request.device, handle);
    }
    Ok(())
}
