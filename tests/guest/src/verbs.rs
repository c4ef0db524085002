// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RDMA through libibverbs, on a queue pair that is connected to itself.

use crate::bindings::*;
use crate::race::PATIENCE;
use crate::sim::errno;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::ptr;
use std::time::Instant;

#[link(name = "ibverbs")]
extern "C" {}

const PORT: u8 = 1;
/// That of the interface's IPv4 address.
const GID_INDEX: u8 = 1;
const ACCESS: u32 = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;

/// Its objects last until the process ends.
pub struct Nic {
    pd: *mut ibv_pd,
    cq: *mut ibv_cq,
    qp: *mut ibv_qp,
    gid: ibv_gid,
}

/// A memory region, which is deregistered when dropped.
#[derive(Debug)]
pub struct Mr(*mut ibv_mr);

// SAFETY: libibverbs lets any thread use its objects.
unsafe impl Send for Mr {}
// SAFETY: As above.
unsafe impl Sync for Mr {}
// SAFETY: As above.
unsafe impl Sync for Nic {}

impl Mr {
    fn rkey(&self) -> u32 {
        // SAFETY: The region is live.
        unsafe { (*self.0).rkey }
    }

    /// What the program is told of it.
    pub fn range(&self) -> (u64, u64) {
        // SAFETY: The region is live.
        unsafe { ((*self.0).addr as u64, (*self.0).length as _) }
    }

    /// `ibv_rereg_mr`, to another range or else with other access. The error is an errno.
    pub fn register_again(&self, range: Option<(u64, usize)>) -> Result<(), i32> {
        let (change, (address, len), access) = match range {
            Some(range) => (IBV_REREG_MR_CHANGE_TRANSLATION, range, 0),
            None => (IBV_REREG_MR_CHANGE_ACCESS, (0, 0), IBV_ACCESS_LOCAL_WRITE),
        };
        let (address, len, pd) = (address as *mut _, len as _, ptr::null_mut());
        // SAFETY: The region is live, and the kernel checks the range.
        match unsafe { ibv_rereg_mr(self.0, change as i32, pd, address, len, access as i32) } {
            0 => Ok(()),
            _ => Err(errno()),
        }
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        // SAFETY: The region is live, and this is its last use.
        assert_eq!(unsafe { ibv_dereg_mr(self.0) }, 0);
    }
}

fn registered(mr: *mut ibv_mr) -> Result<Mr, i32> {
    match mr.is_null() {
        true => Err(errno()),
        false => Ok(Mr(mr)),
    }
}

fn checked<T>(pointer: *mut T) -> *mut T {
    assert!(!pointer.is_null(), "errno {}", errno());
    pointer
}

impl Nic {
    pub fn open() -> Self {
        let nic = Self::unconnected();
        nic.connect(nic.qp_number());
        nic
    }

    pub fn qp_number(&self) -> u32 {
        // SAFETY: The queue pair is live.
        unsafe { (*self.qp).qp_num }
    }

    pub fn unconnected() -> Self {
        // SAFETY: Each pointer is checked before the next call takes it.
        unsafe {
            let device = checked(*checked(ibv_get_device_list(ptr::null_mut())));
            let context = checked(ibv_open_device(device));
            let pd = checked(ibv_alloc_pd(context));
            let cq = checked(ibv_create_cq(
                context,
                4,
                ptr::null_mut(),
                ptr::null_mut(),
                0,
            ));
            let mut init = ibv_qp_init_attr {
                send_cq: cq,
                recv_cq: cq,
                qp_type: IBV_QPT_RC,
                sq_sig_all: 1,
                cap: ibv_qp_cap {
                    max_send_wr: 1,
                    max_send_sge: 1,
                    ..Default::default()
                },
                ..Default::default()
            };
            let qp = checked(ibv_create_qp(pd, &mut init));
            let mut gid = ibv_gid::default();
            assert_eq!(ibv_query_gid(context, PORT, GID_INDEX.into(), &mut gid), 0);

            Self { pd, cq, qp, gid }
        }
    }

    /// To a queue pair of the same port.
    pub fn connect(&self, dest_qp_num: u32) {
        let grh = ibv_global_route {
            dgid: self.gid,
            sgid_index: GID_INDEX,
            hop_limit: 1,
            ..Default::default()
        };
        let mut attributes = ibv_qp_attr {
            port_num: PORT,
            qp_access_flags: ACCESS,
            path_mtu: IBV_MTU_1024,
            dest_qp_num,
            max_dest_rd_atomic: 1,
            max_rd_atomic: 1,
            timeout: 20,
            retry_cnt: 7,
            ah_attr: ibv_ah_attr {
                grh,
                is_global: 1,
                port_num: PORT,
                ..Default::default()
            },
            ..Default::default()
        };
        let init = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
        let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN;
        let receive = IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
        let send = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
        for (state, mask) in [
            (IBV_QPS_INIT, init),
            (IBV_QPS_RTR, path | receive),
            (IBV_QPS_RTS, retries | send),
        ] {
            attributes.qp_state = state;
            let mask = (IBV_QP_STATE | mask) as i32;
            // SAFETY: The queue pair is live.
            assert_eq!(unsafe { ibv_modify_qp(self.qp, &mut attributes, mask) }, 0);
        }
    }

    /// The error is the errno of `ibv_reg_mr`.
    pub fn register(&self, address: u64, len: u64) -> Result<Mr, i32> {
        self.register_for(ACCESS, address, len)
    }

    pub fn register_for(&self, access: u32, address: u64, len: u64) -> Result<Mr, i32> {
        // SAFETY: The domain is live, and the kernel checks the range.
        let mr = unsafe { ibv_reg_mr(self.pd, address as *mut _, len as _, access as i32) };
        registered(mr)
    }

    /// All of `buffer`, under the address `iova`.
    pub fn register_dma_buf(&self, buffer: &File, iova: u64, len: u64) -> Mr {
        self.register_descriptor(buffer.as_raw_fd(), iova, len)
            .unwrap()
    }

    pub fn register_descriptor(&self, fd: i32, iova: u64, len: u64) -> Result<Mr, i32> {
        // SAFETY: The protection domain is live, and the kernel checks the rest.
        registered(unsafe { ibv_reg_dmabuf_mr(self.pd, 0, len as _, iova, fd, ACCESS as i32) })
    }

    /// The same, by `ibv_reg_mr_iova` and by `ibv_reg_mr_iova2`.
    pub fn register_at(&self, address: u64, len: u64, iova: u64) -> [Result<Mr, i32>; 2] {
        let (address, len) = (address as *mut _, len as _);
        // SAFETY: The domain is live, and the kernel checks the range.
        unsafe {
            [
                registered(ibv_reg_mr_iova(self.pd, address, len, iova, ACCESS as i32)),
                registered(ibv_reg_mr_iova2(self.pd, address, len, iova, ACCESS)),
            ]
        }
    }

    pub fn write(&self, target: &Mr, address: u64, bytes: &[u8]) {
        assert!(
            self.try_write(target, address, bytes),
            "the NIC refused a write"
        );
    }

    /// Returns false if the key is dead. The NIC is of no more use after that.
    pub fn try_write(&self, target: &Mr, address: u64, bytes: &[u8]) -> bool {
        self.transfer(
            IBV_WR_RDMA_WRITE,
            target.rkey(),
            address,
            &mut bytes.to_vec(),
        )
    }

    pub fn read(&self, target: &Mr, address: u64, len: u64) -> Vec<u8> {
        self.read_by_key(target.rkey(), address, len)
    }

    pub fn read_by_key(&self, rkey: u32, address: u64, len: u64) -> Vec<u8> {
        let mut bytes = vec![0; len as usize];
        assert!(
            self.transfer(IBV_WR_RDMA_READ, rkey, address, &mut bytes),
            "the NIC refused a read"
        );
        bytes
    }

    fn transfer(&self, opcode: ibv_wr_opcode, rkey: u32, address: u64, bytes: &mut [u8]) -> bool {
        let addr = bytes.as_mut_ptr() as u64;
        let local = self.register(addr, bytes.len() as u64).unwrap();
        let deadline = Instant::now() + PATIENCE;
        let mut completion = ibv_wc::default();
        // SAFETY: All of the objects are live, and `bytes` is borrowed until the work completes.
        unsafe {
            let ops = &(*(*self.qp).context).ops;
            let mut sge = ibv_sge {
                addr,
                length: bytes.len() as u32,
                lkey: (*local.0).lkey,
            };
            let mut work = ibv_send_wr {
                sg_list: &mut sge,
                num_sge: 1,
                opcode,
                ..Default::default()
            };
            work.wr.rdma.remote_addr = address;
            work.wr.rdma.rkey = rkey;
            assert_eq!(
                ops.post_send.unwrap()(self.qp, &mut work, &mut ptr::null_mut()),
                0
            );
            while ops.poll_cq.unwrap()(self.cq, 1, &mut completion) == 0 {
                assert!(Instant::now() < deadline, "the transfer never completed");
                std::thread::yield_now();
            }
        }
        match completion.status {
            IBV_WC_SUCCESS => true,
            // With one queue pair for both ends, the refusal can also flush the request.
            IBV_WC_REM_ACCESS_ERR | IBV_WC_WR_FLUSH_ERR => false,
            status => panic!("the transfer ended with status {status}"),
        }
    }
}
