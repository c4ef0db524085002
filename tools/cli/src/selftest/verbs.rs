// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A reliable connection from a port to itself, through libibverbs.

use super::abi::{self, Handle};
use super::library::library;
use super::port::{Address, Port};
use anyhow::{bail, ensure, Context, Result};
use std::ffi::{c_char, c_int, CStr};
use std::os::fd::RawFd;
use std::time::{Duration, Instant};
use std::{io, ptr, slice};

/// Local write, and remote write and read.
const ACCESS: c_int = 7;
const RELIABLE_CONNECTION: u32 = 2;
const MTU_1024: u32 = 3;
/// Each state of the queue pair, and the mask of the attributes that it takes.
const STATES: [(u32, c_int); 3] = [(1, 0x39), (2, 0x12_9181), (3, 0x1_2e01)];
const TRANSFER_LIMIT: Duration = Duration::from_secs(20);

library! { Verbs = "libibverbs.so.1";
    ibv_get_device_list(*mut c_int) -> *mut Handle;
    ibv_free_device_list(*mut Handle) -> ();
    ibv_get_device_name(Handle) -> *const c_char;
    ibv_open_device(Handle) -> *mut abi::Context;
    ibv_close_device(*mut abi::Context) -> c_int;
    ibv_alloc_pd(*mut abi::Context) -> Handle;
    ibv_dealloc_pd(Handle) -> c_int;
    ibv_create_cq(*mut abi::Context, c_int, Handle, Handle, c_int) -> Handle;
    ibv_destroy_cq(Handle) -> c_int;
    ibv_create_qp(Handle, *mut abi::QpInit) -> *mut abi::Qp;
    ibv_destroy_qp(*mut abi::Qp) -> c_int;
    ibv_modify_qp(*mut abi::Qp, *mut abi::QpAttributes, c_int) -> c_int;
    ibv_reg_mr(Handle, Handle, usize, c_int) -> *mut abi::Mr;
    ibv_dereg_mr(*mut abi::Mr) -> c_int;
    ibv_wc_status_str(u32) -> *const c_char;
}

#[derive(Clone, Copy)]
pub enum Operation {
    Write = 0,
    Read = 4,
}

/// # Invariants
///
/// `context` is open. Each of the others is live, or is null until [`Verbs::connect`] has made it.
pub struct Loopback<'a> {
    verbs: &'a Verbs,
    context: *mut abi::Context,
    pd: Handle,
    cq: Handle,
    qp: *mut abi::Qp,
}

pub struct Region<'a> {
    connection: &'a Loopback<'a>,
    mr: *mut abi::Mr,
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

    fn open_device(&self, name: &str) -> Result<*mut abi::Context> {
        let mut count = 0;
        // SAFETY: The list has `count` devices, each with a name, until it is freed.
        unsafe {
            let list = made(
                "ibv_get_device_list",
                (self.ibv_get_device_list)(&mut count),
            )?;
            let is_wanted = |it: &&Handle| {
                CStr::from_ptr((self.ibv_get_device_name)(**it)).to_bytes() == name.as_bytes()
            };
            let device = slice::from_raw_parts(list, count as usize)
                .iter()
                .find(is_wanted);
            let context =
                device.map(|device| made("ibv_open_device", (self.ibv_open_device)(*device)));
            (self.ibv_free_device_list)(list);
            context.context(
                "libibverbs does not list the device; install its provider, and load ib_uverbs",
            )?
        }
    }

    pub fn connect(&self, port: &Port, address: &Address) -> Result<Loopback<'_>> {
        let null = ptr::null_mut();
        let context = self.open_device(&port.nic)?;
        let mut it = Loopback {
            verbs: self,
            context,
            pd: null,
            cq: null,
            qp: null.cast(),
        };
        // SAFETY: Each pointer is checked before the next call takes it.
        let peer = unsafe {
            it.pd = made("ibv_alloc_pd", (self.ibv_alloc_pd)(context))?;
            it.cq = made(
                "ibv_create_cq",
                (self.ibv_create_cq)(context, 4, null, null, 0),
            )?;
            let mut init = abi::QpInit {
                send_cq: it.cq as usize,
                recv_cq: it.cq as usize,
                capacities: [1, 1, 1, 1, 0],
                kind: RELIABLE_CONNECTION,
                signal_all: 1,
                ..Default::default()
            };
            it.qp = made("ibv_create_qp", (self.ibv_create_qp)(it.pd, &mut init))?;
            (*it.qp).number
        };

        let mut path = abi::Path {
            port: port.number,
            ..Default::default()
        };
        match *address {
            Address::Lid(lid) => path.lid = lid,
            Address::Gid { index, gid } => {
                path.is_global = 1;
                path.global = abi::GlobalRoute {
                    gid,
                    gid_index: index,
                    hop_limit: 1,
                    ..Default::default()
                };
            }
        }
        let mut attributes = abi::QpAttributes {
            mtu: MTU_1024,
            peer,
            access: ACCESS as u32,
            path,
            reads_out: 1,
            reads_in: 1,
            rnr_timer: 12,
            port: port.number,
            timeout: 18,
            retries: 7,
            ..Default::default()
        };
        for (state, mask) in STATES {
            attributes.state = state;
            // SAFETY: The queue pair is live.
            let errno = unsafe { (self.ibv_modify_qp)(it.qp, &mut attributes, mask) };
            ensure!(
                errno == 0,
                "ibv_modify_qp failed: {}",
                io::Error::from_raw_os_error(errno)
            );
        }
        Ok(it)
    }
}

impl Loopback<'_> {
    pub fn register(&self, address: u64, len: usize) -> Result<Region<'_>> {
        // SAFETY: The domain is live, and the kernel checks the range.
        let mr = made("ibv_reg_mr", unsafe {
            (self.verbs.ibv_reg_mr)(self.pd, address as Handle, len, ACCESS)
        })?;
        Ok(Region {
            connection: self,
            mr,
            address,
        })
    }

    pub fn register_dma_buf(&self, buffer: RawFd, address: u64, len: usize) -> Result<Region<'_>> {
        type Register = unsafe extern "C" fn(Handle, u64, usize, u64, c_int, c_int) -> *mut abi::Mr;
        let name = "ibv_reg_dmabuf_mr";
        // SAFETY: That is its type. The domain is live, and the kernel checks the rest.
        let mr = unsafe {
            let register = self.verbs.library.get::<Register>(name.as_bytes())?;
            made(name, register(self.pd, 0, len, address, buffer, ACCESS))?
        };
        Ok(Region {
            connection: self,
            mr,
            address,
        })
    }

    /// Only a driver that does gets as far as looking at the descriptor.
    pub fn imports_dma_bufs(&self) -> bool {
        let errno = |error: anyhow::Error| error.downcast_ref::<io::Error>()?.raw_os_error();
        self.register_dma_buf(-1, 0, 4096).err().and_then(errno) == Some(libc::EBADF)
    }

    /// # Safety
    ///
    /// `local` must be host memory that the NIC may overwrite, and that nothing else uses during
    /// the call. After an error, that holds until `local` is dropped.
    pub unsafe fn transfer(
        &self,
        operation: Operation,
        local: &Region<'_>,
        remote: &Region<'_>,
        length: u32,
    ) -> Result<()> {
        let (mut completion, start) = (abi::Completion::default(), Instant::now());
        // SAFETY: All the objects are live, the NIC checks the ranges against the keys, and the
        // caller lends it the host's memory.
        unsafe {
            let entry = abi::Entry {
                address: local.address,
                length,
                lkey: (*local.mr).lkey,
            };
            let mut request = abi::SendRequest {
                entries: &raw const entry as usize,
                entry_count: 1,
                opcode: operation as u32,
                remote_address: remote.address,
                rkey: (*remote.mr).rkey,
                ..Default::default()
            };
            let errno = ((*self.context).post_send)(self.qp, &mut request, &mut ptr::null_mut());
            ensure!(
                errno == 0,
                "ibv_post_send failed: {}",
                io::Error::from_raw_os_error(errno)
            );
            loop {
                match ((*self.context).poll_cq)(self.cq, 1, &mut completion) {
                    0 => ensure!(
                        start.elapsed() < TRANSFER_LIMIT,
                        "it did not complete in {TRANSFER_LIMIT:?}"
                    ),
                    1 if completion.status == 0 => return Ok(()),
                    1 => {
                        let status =
                            CStr::from_ptr((self.verbs.ibv_wc_status_str)(completion.status));
                        bail!(
                            "{}, vendor error {}",
                            status.to_string_lossy(),
                            completion.vendor_error
                        );
                    }
                    _ => bail!("ibv_poll_cq failed"),
                }
                std::thread::yield_now();
            }
        }
    }
}

impl Drop for Region<'_> {
    fn drop(&mut self) {
        // SAFETY: The region is live, and this is its last use.
        unsafe { (self.connection.verbs.ibv_dereg_mr)(self.mr) };
    }
}

impl Drop for Loopback<'_> {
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
        char calls[16];
        static long object[8], *list[] = { (long *)"1", (long *)"2", (long *)"3", (long *)"4" };
        static int count, left;
        static void *make(char call) { return left-- ? calls[count++] = call, object : 0; }
        static int end(char call) { calls[count++] = call; calls[count] = 0; return 0; }

        void *ibv_get_device_list(int *devices) { *devices = 4; return list; }
        char *ibv_get_device_name(char *device) { return device; }
        void *ibv_open_device(char *device) { count = 0; left = *device - '0'; return make('d'); }
        void *ibv_alloc_pd() { return make('p'); }
        void *ibv_create_cq() { return make('c'); }
        void *ibv_create_qp() { return make('q'); }
        int ibv_destroy_qp() { return end('Q'); }
        int ibv_destroy_cq() { return end('C'); }
        int ibv_dealloc_pd() { return end('P'); }
        int ibv_close_device() { return end('D'); }
        int ibv_modify_qp() { return 0; }
        void ibv_free_device_list() {}
        void ibv_reg_mr() {}
        void ibv_dereg_mr() {}
        void ibv_wc_status_str() {}
    "#;

    #[test]
    fn a_connection_ends_all_that_it_made_however_far_it_got() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("verbs.c"), LIBRARY).unwrap();
        let built = Command::new("cc")
            .args(["-shared", "-fPIC", "-Wl,-soname,libibverbs.so.1"])
            .args(["-o", "verbs.so", "verbs.c"])
            .current_dir(dir.path())
            .status();
        assert!(built.unwrap().success());
        // SAFETY: It has no initialiser. Once it is loaded, it is what its soname finds.
        let library = unsafe { libloading::Library::new(dir.path().join("verbs.so")) }.unwrap();
        let verbs = Verbs::open().unwrap();

        for (nic, expected) in [
            ("1", "dD"),
            ("2", "dpPD"),
            ("3", "dpcCPD"),
            ("4", "dpcqQCPD"),
        ] {
            let port = Port {
                nic: nic.into(),
                number: 1,
                link_layer: String::new(),
                address: Ok(Address::Lid(1)),
            };
            assert_eq!(verbs.connect(&port, &Address::Lid(1)).is_ok(), nic == "4");
            // SAFETY: That array holds a C string.
            let calls = unsafe { CStr::from_ptr(*library.get(b"calls").unwrap()) };
            assert_eq!(calls.to_str(), Ok(expected));
        }
    }
}
