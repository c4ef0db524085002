// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A reliable connection between two ports, or from a port to itself, through libibverbs.

use crate::library::library;
use crate::options::Quality;
use crate::outcome::Skip;
use crate::port::{shared_partition, Address, Port};
use anyhow::{bail, ensure, Context, Result};
use rs_peermem_bindings::libibverbs::*;
use serde::{Deserialize, Serialize};
use std::ffi::{c_char, c_int, c_void, CStr};
use std::os::fd::RawFd;
use std::time::{Duration, Instant};
use std::{io, ptr, slice};

const ACCESS: u32 = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
/// Each state of the queue pair, and the attributes that the change to it takes.
const STATES: [(u32, u32); 3] = [
    (
        IBV_QPS_INIT,
        IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
    ),
    (
        IBV_QPS_RTR,
        IBV_QP_AV
            | IBV_QP_PATH_MTU
            | IBV_QP_DEST_QPN
            | IBV_QP_RQ_PSN
            | IBV_QP_MAX_DEST_RD_ATOMIC
            | IBV_QP_MIN_RNR_TIMER,
    ),
    (
        IBV_QPS_RTS,
        IBV_QP_SQ_PSN
            | IBV_QP_TIMEOUT
            | IBV_QP_RETRY_CNT
            | IBV_QP_RNR_RETRY
            | IBV_QP_MAX_QP_RD_ATOMIC,
    ),
];
/// RoCE v2 may cross routers.
const HOP_LIMIT: u8 = 64;
const TRANSFER_LIMIT: Duration = Duration::from_secs(20);

library! { Verbs = "libibverbs.so.1";
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list(*mut *mut ibv_device) -> ();
    ibv_get_device_name(*mut ibv_device) -> *const c_char;
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut c_void, c_int) -> *mut ibv_cq;
    ibv_destroy_cq(*mut ibv_cq) -> c_int;
    ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    ibv_reg_mr(*mut ibv_pd, *mut c_void, usize, c_int) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_wc_status_str(ibv_wc_status) -> *const c_char;
}

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Operation {
    Write = IBV_WR_RDMA_WRITE,
    Read = IBV_WR_RDMA_READ,
}

/// What the other side needs to connect to a queue pair.
#[derive(Clone, Deserialize, Serialize)]
pub struct Endpoint {
    qp: u32,
    lid: Option<u16>,
    gid: Option<[u8; 16]>,
    needs_grh: bool,
    mtu: ibv_mtu,
    pkeys: Vec<u16>,
}

/// What the other side needs to reach a region.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Remote {
    pub address: u64,
    rkey: u32,
}

/// # Invariants
///
/// `context` is open. Each of the others is live, or is null until [`Verbs::create`] has made it.
pub struct Connection<'a> {
    verbs: &'a Verbs,
    context: *mut ibv_context,
    pd: *mut ibv_pd,
    cq: *mut ibv_cq,
    qp: *mut ibv_qp,
    port: &'a Port,
    address: &'a Address,
}

pub struct Region<'a> {
    connection: &'a Connection<'a>,
    mr: *mut ibv_mr,
    address: u64,
}

fn made<T>(function: &str, pointer: *mut T) -> Result<*mut T> {
    match pointer.is_null() {
        true => Err(io::Error::last_os_error()).context(format!("{function} failed")),
        false => Ok(pointer),
    }
}

impl Verbs {
    pub fn open() -> Result<Self> {
        Self::load().context("cannot load libibverbs; install rdma-core")
    }

    /// Jobs use relaxed ordering, without which some CPUs forward peer writes at a fraction of the
    /// rate. A libibverbs that has this symbol drops the flag where the kernel does not know it.
    fn mr_access(&self) -> c_int {
        let name = b"ibv_reg_mr_iova2";
        // SAFETY: The symbol is not used.
        let symbol = unsafe { self.library.get::<*const c_void>(name) };
        (ACCESS | symbol.map_or(0, |_| IBV_ACCESS_RELAXED_ORDERING)) as c_int
    }

    fn open_device(&self, name: &str) -> Result<*mut ibv_context> {
        let mut count = 0;
        // SAFETY: The list has `count` devices, each with a name, until it is freed.
        unsafe {
            let list = made(
                "ibv_get_device_list",
                (self.ibv_get_device_list)(&mut count),
            )?;
            let is_wanted = |it: &&*mut ibv_device| {
                CStr::from_ptr((self.ibv_get_device_name)(**it)).to_bytes() == name.as_bytes()
            };
            let device = slice::from_raw_parts(list, count as usize)
                .iter()
                .find(is_wanted);
            let context =
                device.map(|device| made("ibv_open_device", (self.ibv_open_device)(*device)));
            (self.ibv_free_device_list)(list);
            let reason = "libibverbs does not list the device: it has no verbs, or its provider \
                          is not installed";
            context.ok_or(Skip::new(reason))?
        }
    }

    /// Makes a queue pair, which is not yet connected.
    pub fn create<'a>(&'a self, port: &'a Port) -> Result<Connection<'a>> {
        let address = port.address.as_ref().map_err(Skip::new)?;
        let null = ptr::null_mut::<c_void>();
        let context = self.open_device(&port.nic)?;
        let mut it = Connection {
            verbs: self,
            context,
            pd: null.cast(),
            cq: null.cast(),
            qp: null.cast(),
            port,
            address,
        };
        // SAFETY: Each pointer is checked before the next call takes it.
        unsafe {
            it.pd = made("ibv_alloc_pd", (self.ibv_alloc_pd)(context))?;
            it.cq = made(
                "ibv_create_cq",
                (self.ibv_create_cq)(context, 4, null, null, 0),
            )?;
            let mut init = ibv_qp_init_attr {
                send_cq: it.cq,
                recv_cq: it.cq,
                cap: ibv_qp_cap {
                    max_send_wr: 1,
                    max_recv_wr: 1,
                    max_send_sge: 1,
                    max_recv_sge: 1,
                    max_inline_data: 0,
                },
                qp_type: IBV_QPT_RC,
                sq_sig_all: 1,
                ..Default::default()
            };
            it.qp = (self.ibv_create_qp)(it.pd, &mut init);
        }
        match made("ibv_create_qp", it.qp) {
            Err(error) if errno(&error) == Some(libc::EOPNOTSUPP) => {
                Err(Skip::new("the NIC has no reliable connections").into())
            }
            made => made.map(|_| it),
        }
    }
}

fn errno(error: &anyhow::Error) -> Option<i32> {
    error.downcast_ref::<io::Error>()?.raw_os_error()
}

fn check(function: &str, errno: c_int) -> Result<()> {
    ensure!(
        errno == 0,
        "{function} failed: {}",
        io::Error::from_raw_os_error(errno)
    );
    Ok(())
}

impl Connection<'_> {
    pub fn endpoint(&self) -> Result<Endpoint> {
        let mut port = ibv_port_attr::default();
        // SAFETY: The context is open, and the call writes no more than the start of `port`.
        check("ibv_query_port", unsafe {
            (self.verbs.ibv_query_port)(self.context, self.port.number, &mut port)
        })?;
        Ok(Endpoint {
            // SAFETY: The queue pair is live.
            qp: unsafe { (*self.qp).qp_num },
            lid: self.address.lid,
            gid: self.address.gid.map(|(_, gid)| gid),
            needs_grh: self.address.lid.is_none()
                || u32::from(port.flags) & IB_UVERBS_QPF_GRH_REQUIRED != 0,
            mtu: port.active_mtu,
            pkeys: self.port.pkeys.clone(),
        })
    }

    pub fn connect(&self, peer: &Endpoint, quality: Quality) -> Result<()> {
        let own = self.endpoint()?;
        ensure!(
            own.lid.is_some() == peer.lid.is_some(),
            "one port is InfiniBand, and the other Ethernet"
        );
        let mut path = ibv_ah_attr {
            dlid: peer.lid.unwrap_or(0),
            sl: quality.service_level,
            port_num: self.port.number,
            ..Default::default()
        };
        if own.needs_grh || peer.needs_grh {
            let gids = self.address.gid.zip(peer.gid);
            let ((index, _), gid) = gids.context("a port needs a GRH, and one has no GID")?;
            path.is_global = 1;
            path.grh = ibv_global_route {
                dgid: ibv_gid { raw: gid },
                sgid_index: index,
                hop_limit: HOP_LIMIT,
                traffic_class: quality.traffic_class,
                ..Default::default()
            };
        }
        let partition = shared_partition(&own.pkeys, &peer.pkeys);
        let mut attributes = ibv_qp_attr {
            pkey_index: partition.ok_or(Skip::new(
                "the ports share no partition in which one is a full member",
            ))?,
            path_mtu: own.mtu.min(peer.mtu),
            dest_qp_num: peer.qp,
            qp_access_flags: ACCESS,
            ah_attr: path,
            max_rd_atomic: 1,
            max_dest_rd_atomic: 1,
            min_rnr_timer: 12,
            port_num: self.port.number,
            timeout: 18,
            retry_cnt: 7,
            ..Default::default()
        };
        for (state, mask) in STATES {
            attributes.qp_state = state;
            let mask = (IBV_QP_STATE | mask) as c_int;
            // SAFETY: The queue pair is live.
            check("ibv_modify_qp", unsafe {
                (self.verbs.ibv_modify_qp)(self.qp, &mut attributes, mask)
            })?;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The NIC may read and overwrite the range for as long as the region lives.
    pub unsafe fn register(&self, address: u64, len: usize) -> Result<Region<'_>> {
        // SAFETY: The domain is live, and the kernel checks the range.
        let mr = made("ibv_reg_mr", unsafe {
            (self.verbs.ibv_reg_mr)(self.pd, address as *mut c_void, len, self.verbs.mr_access())
        })?;
        Ok(Region {
            connection: self,
            mr,
            address,
        })
    }

    /// `address` names the byte at `offset` of the dma-buf.
    pub fn register_dma_buf(
        &self,
        buffer: RawFd,
        offset: u64,
        address: u64,
        len: usize,
    ) -> Result<Region<'_>> {
        type Register =
            unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, c_int, c_int) -> *mut ibv_mr;
        let name = "ibv_reg_dmabuf_mr";
        // SAFETY: That is its type. The domain is live, and the kernel checks the rest.
        let mr = unsafe {
            let register = self.verbs.library.get::<Register>(name.as_bytes())?;
            made(
                name,
                register(
                    self.pd,
                    offset,
                    len,
                    address,
                    buffer,
                    self.verbs.mr_access(),
                ),
            )?
        };
        Ok(Region {
            connection: self,
            mr,
            address,
        })
    }

    /// Only a driver that does gets as far as looking at the descriptor.
    pub fn imports_dma_bufs(&self) -> bool {
        self.register_dma_buf(-1, 0, 0, 4096)
            .is_err_and(|error| errno(&error) == Some(libc::EBADF))
    }

    /// Moves the first `length` bytes of `local`, and waits.
    pub fn transfer(
        &self,
        operation: Operation,
        local: &Region<'_>,
        remote: Remote,
        length: u32,
    ) -> Result<()> {
        let (mut completion, start) = (ibv_wc::default(), Instant::now());
        // SAFETY: All the objects are live, the NIC checks the ranges against the keys, and the
        // memory of a region is lent to the NIC.
        unsafe {
            let mut entry = ibv_sge {
                addr: local.address,
                length,
                lkey: (*local.mr).lkey,
            };
            let mut request = ibv_send_wr {
                sg_list: &mut entry,
                num_sge: 1,
                opcode: operation as u32,
                ..Default::default()
            };
            request.wr.rdma.remote_addr = remote.address;
            request.wr.rdma.rkey = remote.rkey;
            // `ibv_post_send` and `ibv_poll_cq` are inline functions that call through these.
            let operations = (*self.context)
                .ops
                .post_send
                .zip((*self.context).ops.poll_cq);
            let (post_send, poll_cq) =
                operations.context("the provider cannot post work requests")?;
            check(
                "ibv_post_send",
                post_send(self.qp, &mut request, &mut ptr::null_mut()),
            )?;
            loop {
                match poll_cq(self.cq, 1, &mut completion) {
                    0 => ensure!(
                        start.elapsed() < TRANSFER_LIMIT,
                        "it did not complete in {TRANSFER_LIMIT:?}"
                    ),
                    1 if completion.status == IBV_WC_SUCCESS => return Ok(()),
                    1 => {
                        let status =
                            CStr::from_ptr((self.verbs.ibv_wc_status_str)(completion.status));
                        bail!(
                            "{}, vendor error {}",
                            status.to_string_lossy(),
                            completion.vendor_err
                        );
                    }
                    _ => bail!("ibv_poll_cq failed"),
                }
                std::thread::yield_now();
            }
        }
    }
}

impl Region<'_> {
    pub fn remote(&self) -> Remote {
        Remote {
            address: self.address,
            // SAFETY: The region is live.
            rkey: unsafe { (*self.mr).rkey },
        }
    }
}

impl Drop for Region<'_> {
    fn drop(&mut self) {
        // SAFETY: The region is live, and this is its last use.
        unsafe { (self.connection.verbs.ibv_dereg_mr)(self.mr) };
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        // Closing the device frees none of these, and a queue's mapping would keep its file open.
        // SAFETY: By the type invariant, what is not null is live. Each ends before those that it
        // uses, and no region outlives this.
        unsafe {
            if !self.qp.is_null() {
                (self.verbs.ibv_destroy_qp)(self.qp);
            }
            if !self.cq.is_null() {
                (self.verbs.ibv_destroy_cq)(self.cq);
            }
            if !self.pd.is_null() {
                (self.verbs.ibv_dealloc_pd)(self.pd);
            }
            (self.verbs.ibv_close_device)(self.context);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::process::Command;

    /// Only as many objects can be made as the device's name says. `calls` has a letter for each
    /// that is made, and a capital for each that is ended.
    const LIBRARY: &str = r#"
        extern int *__errno_location(void);
        char calls[16];
        static long object[16], *list[] = { (long *)"1", (long *)"2", (long *)"3", (long *)"4" };
        static int count, left;
        static void *make(char call) { return left-- ? calls[count++] = call, object : 0; }
        static int end(char call) { calls[count++] = call; calls[count] = 0; return 0; }

        void *ibv_get_device_list(int *devices) { *devices = 4; return list; }
        char *ibv_get_device_name(char *device) { return device; }
        void *ibv_open_device(char *device) { count = 0; left = *device - '0'; return make('d'); }
        void *ibv_alloc_pd() { *__errno_location() = 12; return make('p'); }
        void *ibv_create_cq() { return make('c'); }
        void *ibv_create_qp() { *__errno_location() = 95; return make('q'); }
        int ibv_destroy_qp() { return end('Q'); }
        int ibv_destroy_cq() { return end('C'); }
        int ibv_dealloc_pd() { return end('P'); }
        int ibv_close_device() { return end('D'); }
        void ibv_free_device_list() {}
        void ibv_reg_mr() {}
        void ibv_reg_mr_iova2() {}
        void ibv_dereg_mr() {}
        void ibv_wc_status_str() {}

        struct port { _Alignas(8) char bytes[PORT_BYTES]; } port;
        struct qp { _Alignas(8) char bytes[QP_BYTES]; } qp;
        int ibv_query_port(void *context, char number, char *out)
        { __builtin_memcpy(out, &port, PORT_BYTES); return 0; }
        int ibv_modify_qp(void *it, char *in) { __builtin_memcpy(&qp, in, QP_BYTES); return 0; }
    "#;

    fn port(nic: &str) -> Port {
        Port {
            nic: nic.into(),
            number: 1,
            link_layer: String::new(),
            address: Ok(Address {
                lid: Some(7),
                gid: Some((0, [9; 16])),
            }),
            pkeys: vec![0x7fff, 0x8005],
        }
    }

    /// One test, since a process has one library of that name.
    #[test]
    fn a_connection_suits_its_port_and_ends_all_that_it_made() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("verbs.c"), LIBRARY).unwrap();
        let built = Command::new("cc")
            .args(["-shared", "-fPIC", "-Wl,-soname,libibverbs.so.1"])
            .arg(format!("-DPORT_BYTES={}", size_of::<ibv_port_attr>()))
            .arg(format!("-DQP_BYTES={}", size_of::<ibv_qp_attr>()))
            .args(["-o", "verbs.so", "verbs.c"])
            .current_dir(dir.path())
            .status();
        assert!(built.unwrap().success());
        // SAFETY: It has no initialiser. Once it is loaded, it is what its soname finds.
        let library = unsafe { libloading::Library::new(dir.path().join("verbs.so")) }.unwrap();
        let verbs = Verbs::open().unwrap();

        for (nic, expected, is_skipped) in [
            ("1", "dD", Some(false)),
            ("2", "dpPD", Some(false)),
            // The NIC has no reliable connections.
            ("3", "dpcCPD", Some(true)),
            ("4", "dpcqQCPD", None),
            ("unlisted", "dpcqQCPD", Some(true)),
        ] {
            let error = verbs.create(&port(nic)).err();
            assert_eq!(error.map(|error| error.is::<Skip>()), is_skipped, "{nic}");
            // SAFETY: That array holds a C string.
            let calls = unsafe { CStr::from_ptr(*library.get(b"calls").unwrap()) };
            assert_eq!(calls.to_str(), Ok(expected));
        }

        assert_eq!(
            verbs.mr_access() as u32,
            ACCESS | IBV_ACCESS_RELAXED_ORDERING
        );
        let port = port("4");
        for flags in [0, IB_UVERBS_QPF_GRH_REQUIRED as u8] {
            // SAFETY: Those two objects have the size and the alignment of these types.
            let used = unsafe {
                let attributes = *library.get::<*mut ibv_port_attr>(b"port").unwrap();
                ((*attributes).flags, (*attributes).active_mtu) = (flags, IBV_MTU_4096);
                let connection = verbs.create(&port).unwrap();
                let quality = Quality {
                    traffic_class: 106,
                    service_level: 3,
                };
                connection
                    .connect(&connection.endpoint().unwrap(), quality)
                    .unwrap();
                **library.get::<*const ibv_qp_attr>(b"qp").unwrap()
            };
            let path = used.ah_attr;
            assert_eq!(
                (path.dlid, path.is_global, used.pkey_index, used.path_mtu),
                (7, flags, 1, IBV_MTU_4096)
            );
            assert_eq!((path.sl, path.grh.traffic_class), (3, 106 * flags));
        }
    }
}
