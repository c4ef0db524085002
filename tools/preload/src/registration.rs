// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The three commands that register a pointer, and the same requests with a dma-buf.

use crate::command::{Attribute, Command, Device};
use crate::request::{Request, DEVX_UMEM_REG, DMA_BUF_ACCESS, REG_DMABUF_MR, REG_MR};
use rs_peermem_bindings::verbs::*;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

#[derive(Clone, Copy)]
enum Form {
    /// The `write` command of `ibv_reg_mr`, `ibv_reg_mr_iova` and `ibv_reg_mr_iova2`.
    Write {
        pd: u32,
        response: *mut ib_uverbs_reg_mr_resp,
    },
    /// The method of `ibv_reg_mr_ex`.
    Extended,
    /// The method of `mlx5dv_devx_umem_reg`.
    Devx,
}

/// A command of the program's that registers a pointer.
pub struct Registration<'a> {
    command: Command<'a>,
    form: Form,
    pub request: Request,
    /// What the NIC last said of a dma-buf for it.
    pub second_errno: Option<i32>,
}

impl<'a> Registration<'a> {
    /// Returns `None` for a command that does not register a pointer.
    pub fn of(command: Command<'a>) -> Option<Self> {
        let number = |id| command.number(id);
        let (form, address, length, iova, access) = match command.method {
            _ if command.invokes(IB_USER_VERBS_CMD_REG_MR) => {
                let request = command.pointer::<ib_uverbs_reg_mr>(UVERBS_ATTR_CORE_IN)?;
                // SAFETY: That is the input of this command, and any bytes are a valid one.
                let it = unsafe { request.read_unaligned() };
                let form = Form::Write {
                    pd: it.pd_handle,
                    response: command.pointer(UVERBS_ATTR_CORE_OUT)?,
                };
                (form, it.start, it.length, it.hca_va, it.access_flags.into())
            }
            REG_MR if command.get(UVERBS_ATTR_REG_MR_FD).is_none() => (
                Form::Extended,
                number(UVERBS_ATTR_REG_MR_ADDR)?,
                number(UVERBS_ATTR_REG_MR_LENGTH)?,
                number(UVERBS_ATTR_REG_MR_IOVA)?,
                number(UVERBS_ATTR_REG_MR_ACCESS_FLAGS)?,
            ),
            // Each driver numbers its own objects.
            DEVX_UMEM_REG
                if command.device.driver == RDMA_DRIVER_MLX5
                    && command.get(MLX5_IB_ATTR_DEVX_UMEM_REG_DMABUF_FD).is_none() =>
            {
                let address = number(MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR)?;
                let length = number(MLX5_IB_ATTR_DEVX_UMEM_REG_LEN)?;
                let access = number(MLX5_IB_ATTR_DEVX_UMEM_REG_ACCESS).unwrap_or(0);
                (Form::Devx, address, length, address, access)
            }
            _ => return None,
        };
        let request = Request {
            device: command.device,
            dma_buf: None,
            start: address,
            length,
            iova,
            access,
        };
        Some(Self {
            command,
            form,
            request,
            second_errno: None,
        })
    }

    fn device(&self) -> Device {
        self.command.device
    }

    /// Refuses what a dma-buf registration cannot express, and what this library does not know.
    pub fn check(&self) -> Result<(), String> {
        let mut attributes = self.command.attributes.iter();
        if let Some(unknown) = attributes.find(|it| !self.understands(it)) {
            return Err(format!(
                "the command has an attribute ({:#x}, {} bytes, RDMA driver {}) that this library \
                 does not understand; register a dma-buf in the program",
                unknown.id(),
                unknown.len(),
                self.device().driver
            ));
        }
        match self.form {
            // DEVX takes the same flags for a dma-buf as for a pointer.
            Form::Devx => Ok(()),
            _ => self.request.check_access_for_dma_buf(),
        }
    }

    fn understands(&self, attribute: &Attribute) -> bool {
        let driver = self.device().driver;
        match (self.form, attribute.id()) {
            // irdma registers its queues by the same command, with another `reg_type`.
            (Form::Write { .. }, UVERBS_ATTR_UHW_IN) => {
                driver == RDMA_DRIVER_IRDMA
                    && attribute.len() == size_of::<irdma_mem_reg_req>()
                    && attribute.data() as u16 == IRDMA_MEMREG_TYPE_MEM
            }
            (Form::Write { .. }, id) => matches!(
                id,
                UVERBS_ATTR_WRITE_CMD | UVERBS_ATTR_CORE_IN | UVERBS_ATTR_CORE_OUT
            ),
            (Form::Extended, id) => matches!(
                id,
                UVERBS_ATTR_REG_MR_HANDLE
                    | UVERBS_ATTR_REG_MR_PD_HANDLE
                    | UVERBS_ATTR_REG_MR_DMA_HANDLE
                    | UVERBS_ATTR_REG_MR_ADDR
                    | UVERBS_ATTR_REG_MR_LENGTH
                    | UVERBS_ATTR_REG_MR_IOVA
                    | UVERBS_ATTR_REG_MR_ACCESS_FLAGS
                    | UVERBS_ATTR_REG_MR_RESP_LKEY
                    | UVERBS_ATTR_REG_MR_RESP_RKEY
            ),
            (Form::Devx, id) => matches!(
                id,
                MLX5_IB_ATTR_DEVX_UMEM_REG_HANDLE
                    | MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR
                    | MLX5_IB_ATTR_DEVX_UMEM_REG_LEN
                    | MLX5_IB_ATTR_DEVX_UMEM_REG_ACCESS
                    | MLX5_IB_ATTR_DEVX_UMEM_REG_PGSZ_BITMAP
                    | MLX5_IB_ATTR_DEVX_UMEM_REG_OUT_ID
            ),
        }
    }

    /// Registers the same bytes, which are at `offset` in `buffer`, and answers the program's
    /// command. The kernel takes its own reference to `buffer`. Returns an MR's handle.
    pub fn send_with(&mut self, buffer: &OwnedFd, offset: u64) -> io::Result<Option<u32>> {
        let (fd, access) = (
            buffer.as_raw_fd() as u32,
            (self.request.access & DMA_BUF_ACCESS) as u32,
        );
        match self.form {
            Form::Write { pd, response } => {
                let mut mr = ib_uverbs_reg_mr_resp::default();
                let mut attributes = [
                    Attribute::handle(UVERBS_ATTR_REG_DMABUF_MR_HANDLE, 0),
                    Attribute::handle(UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE, pd),
                    Attribute::u32(UVERBS_ATTR_REG_DMABUF_MR_FD, fd),
                    Attribute::u64(UVERBS_ATTR_REG_DMABUF_MR_OFFSET, offset),
                    Attribute::u64(UVERBS_ATTR_REG_DMABUF_MR_LENGTH, self.request.length),
                    Attribute::u64(UVERBS_ATTR_REG_DMABUF_MR_IOVA, self.request.iova),
                    Attribute::u32(UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS, access),
                    Attribute::output(UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, &raw mut mr.lkey),
                    Attribute::output(UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY, &raw mut mr.rkey),
                ];
                // SAFETY: Both outputs are in `mr`.
                unsafe { self.device().send(REG_DMABUF_MR, &mut attributes) }?;
                let mr_handle = attributes[0].data() as u32;
                // SAFETY: That is the output of the program's command.
                unsafe { response.write_unaligned(ib_uverbs_reg_mr_resp { mr_handle, ..mr }) };
                let outputs = self.command.attributes.iter_mut();
                outputs
                    .filter(|it| it.id() == UVERBS_ATTR_CORE_OUT)
                    .for_each(Attribute::mark_as_written);
                Ok(Some(mr_handle))
            }
            Form::Extended => {
                self.send_again(
                    &[UVERBS_ATTR_REG_MR_ADDR, UVERBS_ATTR_REG_MR_ACCESS_FLAGS],
                    &[
                        Attribute::handle(UVERBS_ATTR_REG_MR_FD, fd),
                        Attribute::u64(UVERBS_ATTR_REG_MR_FD_OFFSET, offset),
                        Attribute::u32(UVERBS_ATTR_REG_MR_ACCESS_FLAGS, access),
                    ],
                )?;
                let handle = self.command.get(UVERBS_ATTR_REG_MR_HANDLE);
                Ok(handle.map(|it| it.data() as u32))
            }
            Form::Devx => {
                self.send_again(
                    &[MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR],
                    &[
                        Attribute::handle(MLX5_IB_ATTR_DEVX_UMEM_REG_DMABUF_FD, fd),
                        Attribute::u64(MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR, offset),
                    ],
                )?;
                Ok(None)
            }
        }
    }

    /// Sends an edited copy of the command. The program's own gets what the kernel wrote.
    fn send_again(&mut self, removed: &[u16], added: &[Attribute]) -> io::Result<()> {
        let command = &mut self.command;
        let mut kept: Vec<&mut Attribute> = command.attributes.iter_mut().collect();
        kept.retain(|it| !removed.contains(&it.id()));
        let mut copy: Vec<Attribute> = kept.iter().map(|it| **it).collect();
        copy.extend(added);
        // SAFETY: The only pointers are the program's, for the same method.
        unsafe { command.device.send(command.method, &mut copy) }?;
        for (original, answered) in kept.into_iter().zip(copy) {
            *original = answered;
        }
        Ok(())
    }
}
