// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a registration asks for, whichever command carries it.

use crate::command::{Command, Device, Method};
use rs_peermem_bindings::verbs::*;
use std::fmt;
use std::os::fd::RawFd;

pub const REG_MR: Method = (UVERBS_OBJECT_MR, UVERBS_METHOD_REG_MR);
pub const REG_DMABUF_MR: Method = (UVERBS_OBJECT_MR, UVERBS_METHOD_REG_DMABUF_MR);
pub const DEVX_UMEM_REG: Method = (MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_REG);

pub const DMA_BUF_ACCESS: u64 = IB_UVERBS_ACCESS_LOCAL_WRITE
    | IB_UVERBS_ACCESS_REMOTE_WRITE
    | IB_UVERBS_ACCESS_REMOTE_READ
    | IB_UVERBS_ACCESS_REMOTE_ATOMIC
    | IB_UVERBS_ACCESS_RELAXED_ORDERING;

#[derive(Clone, Copy)]
pub struct Request {
    pub device: Device,
    /// The program's own dma-buf. Without one, `start` is an address.
    pub dma_buf: Option<RawFd>,
    pub start: u64,
    pub length: u64,
    pub iova: u64,
    pub access: u64,
}

impl Request {
    /// Returns `None` for a command that does not register a dma-buf.
    pub fn of_dma_buf(command: &Command<'_>) -> Option<Self> {
        let [fd, offset, length, iova, access] = match command.method {
            REG_DMABUF_MR => [
                UVERBS_ATTR_REG_DMABUF_MR_FD,
                UVERBS_ATTR_REG_DMABUF_MR_OFFSET,
                UVERBS_ATTR_REG_DMABUF_MR_LENGTH,
                UVERBS_ATTR_REG_DMABUF_MR_IOVA,
                UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS,
            ],
            REG_MR => [
                UVERBS_ATTR_REG_MR_FD,
                UVERBS_ATTR_REG_MR_FD_OFFSET,
                UVERBS_ATTR_REG_MR_LENGTH,
                UVERBS_ATTR_REG_MR_IOVA,
                UVERBS_ATTR_REG_MR_ACCESS_FLAGS,
            ],
            // A umem has no iova.
            DEVX_UMEM_REG if command.device.driver == RDMA_DRIVER_MLX5 => [
                MLX5_IB_ATTR_DEVX_UMEM_REG_DMABUF_FD,
                MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR,
                MLX5_IB_ATTR_DEVX_UMEM_REG_LEN,
                MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR,
                MLX5_IB_ATTR_DEVX_UMEM_REG_ACCESS,
            ],
            _ => return None,
        };
        Some(Self {
            device: command.device,
            dma_buf: Some(command.get(fd)?.data() as RawFd),
            start: command.number(offset)?,
            length: command.number(length)?,
            iova: command.number(iova)?,
            access: command.number(access).unwrap_or(0),
        })
    }

    pub fn check_access_for_dma_buf(&self) -> Result<(), String> {
        match self.access & !(DMA_BUF_ACCESS | IB_UVERBS_ACCESS_OPTIONAL_RANGE) {
            0 => Ok(()),
            flags => Err(format!(
                "a dma-buf cannot have the access flags {flags:#x}; \
                 leave out memory windows, zero-based addresses, on-demand paging and flushes"
            )),
        }
    }

    /// Libraries ask whether the NIC takes dma-bufs with descriptor -1, and whether it has implicit
    /// on-demand paging with address 0. They expect an error.
    pub fn is_probe(&self) -> bool {
        match self.dma_buf {
            Some(fd) => fd < 0,
            None => self.start == 0 && self.access & IB_UVERBS_ACCESS_ON_DEMAND != 0,
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {:#x}", self.length, self.start)?;
        self.dma_buf
            .map_or(Ok(()), |fd| write!(f, " in dma-buf {fd}"))
    }
}

pub fn page_size() -> u64 {
    // SAFETY: This has no precondition.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}
