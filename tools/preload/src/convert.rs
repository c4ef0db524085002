// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A second try at a registration that has failed, by way of a dma-buf.

use crate::cuda::DeviceMemory;
use crate::settings::{self, Route};
use crate::verbs::{self, InitAttr, Mr, Pd};
use std::ffi::{c_int, c_uint, c_void};
use std::os::fd::{AsRawFd, OwnedFd};
use std::{fmt, io, ptr};

/// What the program asked for.
///
/// # Invariants
///
/// `pd` is a live protection domain, and `dmah` is null or a live DMA handle.
pub struct Registration {
    pd: *mut Pd,
    address: u64,
    length: usize,
    iova: u64,
    access: c_uint,
    /// Only `ibv_reg_mr_ex` takes one.
    dmah: *mut c_void,
    /// Those of its attributes that have no meaning for a dma-buf, or that are newer than this.
    other_attributes: u64,
}

/// The host's pages that hold a registration's bytes.
struct Pages {
    start: u64,
    length: u64,
}

impl Registration {
    /// # Safety
    ///
    /// `pd` must outlive the result.
    pub unsafe fn new(
        pd: *mut Pd,
        address: *mut c_void,
        length: usize,
        iova: u64,
        access: c_uint,
    ) -> Self {
        Self {
            pd,
            address: address as u64,
            length,
            iova,
            access,
            dmah: ptr::null_mut(),
            other_attributes: 0,
        }
    }

    /// Returns `None` if the attributes name no pointer.
    ///
    /// # Safety
    ///
    /// Both must be valid for `ibv_reg_mr_ex`, and outlive the result.
    pub unsafe fn of_attributes(pd: *mut Pd, attributes: *const InitAttr) -> Option<Self> {
        // SAFETY: Only the fields that the caller must have set are read.
        unsafe {
            let mask = (*attributes).mask;
            let address = (mask & verbs::HAS_ADDRESS != 0).then(|| (*attributes).address)?;
            let iova = (mask & verbs::HAS_IOVA != 0).then(|| (*attributes).iova);
            let dmah = (mask & verbs::HAS_DMAH != 0).then(|| (*attributes).dmah);
            let (length, access) = ((*attributes).length, (*attributes).access as c_uint);
            Some(Self {
                dmah: dmah.unwrap_or(ptr::null_mut()),
                other_attributes: mask & !(verbs::HAS_ADDRESS | verbs::HAS_IOVA | verbs::HAS_DMAH),
                ..Self::new(pd, address, length, iova.unwrap_or(address as u64), access)
            })
        }
    }

    /// `errno` is what the real call failed with.
    pub fn convert(&self, errno: c_int) -> Option<*mut Mr> {
        let result = self.try_routes();
        if let Err(reason) = &result {
            let error = io::Error::from_raw_os_error(errno);
            settings::log(format_args!("{self}: failed with {error}: {reason}"));
        }
        result.ok()
    }

    fn try_routes(&self) -> Result<*mut Mr, String> {
        let memory = DeviceMemory::at(self.address)?;
        // A mistake in the setting is said even if the log is off.
        let routes =
            Route::allowed().inspect_err(|error| settings::say(format_args!("{error}")))?;
        let pages = self.pages()?;
        let mut reasons: Vec<String> = Vec::new();
        for route in routes {
            let buffer = match route {
                Route::Cuda => memory.export(pages.start, pages.length),
                Route::Module => rs_peermem_ioctl::export(pages.start, pages.length),
            };
            let name = route.name();
            match buffer.and_then(|buffer| self.register(&buffer, self.address - pages.start)) {
                Ok(mr) => {
                    let after: String =
                        reasons.iter().map(|it| [", after ", it].concat()).collect();
                    settings::log(format_args!("{self}: registered by route {name}{after}"));
                    return Ok(mr);
                }
                Err(reason) => reasons.push(format!("route {name}: {reason}")),
            }
        }
        Err(reasons.join("; and "))
    }

    /// Refuses what a dma-buf registration cannot express.
    fn pages(&self) -> Result<Pages, String> {
        // SAFETY: This has no precondition.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
        let flags = self.access & !(verbs::DMA_BUF_ACCESS | verbs::OPTIONAL_ACCESS);
        if flags != 0 {
            return Err(format!(
                "a dma-buf cannot have the access flags {flags:#x}; \
                 leave out memory windows, zero-based addresses, on-demand paging and flushes"
            ));
        }
        if self.other_attributes != 0 {
            let mask = self.other_attributes;
            return Err(format!(
                "a dma-buf cannot have the attributes {mask:#x} of comp_mask"
            ));
        }
        if self.iova % page != self.address % page {
            return Err(format!(
                "the iova {:#x} has another offset into its page than the address has; \
                 a dma-buf needs the same",
                self.iova
            ));
        }
        let end = self.address.checked_add(self.length as u64);
        let end = end.and_then(|end| end.checked_next_multiple_of(page));
        let end = end
            .filter(|_| self.length > 0)
            .ok_or("the length is zero, or overflows")?;
        let start = self.address - self.address % page;
        Ok(Pages {
            start,
            length: end - start,
        })
    }

    /// The region takes a reference of its own to `buffer`.
    fn register(&self, buffer: &OwnedFd, offset: u64) -> Result<*mut Mr, String> {
        let (fd, access) = (
            buffer.as_raw_fd(),
            (self.access & verbs::DMA_BUF_ACCESS) as c_int,
        );
        let too_old = "this libibverbs is older than version 34, and registers no dma-buf";
        let mr = if self.dmah.is_null() {
            let register = verbs::REG_DMABUF_MR.get().ok_or(too_old)?;
            // SAFETY: By the type invariant the domain is live, and the kernel checks the rest.
            unsafe { register(self.pd, offset, self.length, self.iova, fd, access) }
        } else {
            let mut attributes = InitAttr {
                length: self.length,
                access,
                mask: verbs::HAS_IOVA | verbs::HAS_FD | verbs::HAS_FD_OFFSET | verbs::HAS_DMAH,
                iova: self.iova,
                address: ptr::null_mut(),
                fd,
                fd_offset: offset,
                dmah: self.dmah,
            };
            let register = verbs::REG_MR_EX.get().ok_or(too_old)?;
            // SAFETY: As above, and the mask names only fields that are there.
            unsafe { register(self.pd, &mut attributes) }
        };
        if mr.is_null() {
            let error = io::Error::last_os_error();
            let hint = match error.raw_os_error() {
                Some(libc::EOPNOTSUPP | libc::EPROTONOSUPPORT) => {
                    "; its driver imports no dma-buf, or it cannot reach this GPU"
                }
                _ => "",
            };
            return Err(format!("the NIC refused the dma-buf: {error}{hint}"));
        }
        // SAFETY: The region is new, so nobody else has it. libibverbs has put the offset here,
        // but does not go by this field when it deregisters a dma-buf.
        unsafe { (*mr).address = self.address as *mut c_void };
        Ok(mr)
    }
}

impl fmt::Display for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {:#x}", self.length, self.address)
    }
}
