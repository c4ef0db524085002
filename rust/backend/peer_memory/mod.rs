// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A client of the peer-memory core in OFED and in some distributions' kernels.
//!
//! The core offers its clients each range that it could not pin as host memory. For the client
//! that claims it, it then calls these in order, one at a time, skipping what an error makes moot:
//!
//! ```text
//! acquire -> get_pages -> dma_map -> (the NIC works) -> dma_unmap -> put_pages -> release
//! ```

mod callbacks;
mod claim;

use crate::bindings::{self, peer_memory_client, peer_memory_client_ex};
use crate::region::Ledger;
use crate::runtime::{Box, Errno};
use core::ffi::{c_char, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicPtr, Ordering};

pub(crate) const NAME: &str = "peer-memory";

/// What to say when [`Registration::new`] fails. The core gives no reason.
pub(crate) const REFUSED: &str =
    "out of memory, or the peer-memory core already has a client named nv_mem; \
     unload nvidia_peermem or nv_peer_mem first";

/// The long form of the struct, since the oldest cores read two words past the short one and want
/// them zero. Libraries look for the name in sysfs.
static CLIENT: peer_memory_client_ex = peer_memory_client_ex {
    client: peer_memory_client {
        name: c_array("nv_mem"),
        version: c_array(crate::VERSION),
        acquire: Some(callbacks::acquire),
        get_pages: Some(callbacks::get_pages),
        dma_map: Some(callbacks::dma_map),
        dma_unmap: Some(callbacks::dma_unmap),
        put_pages: Some(callbacks::put_pages),
        get_page_size: Some(callbacks::get_page_size),
        release: Some(callbacks::release),
    },
    ex_size: 0,
    flags: 0,
};

/// The ledger of the live [`Registration`], or null. The core passes `acquire` no data of ours.
static LEDGER: AtomicPtr<Ledger> = AtomicPtr::new(ptr::null_mut());

/// This module's place among the core's clients.
///
/// # Invariants
///
/// `handle` is the core's handle for [`CLIENT`], and [`LEDGER`] points into `_ledger`.
pub(crate) struct Registration {
    handle: NonNull<c_void>,
    _ledger: Box<Ledger>,
}

// SAFETY: Any task may unregister.
unsafe impl Send for Registration {}
// SAFETY: A shared reference allows nothing.
unsafe impl Sync for Registration {}

impl Registration {
    pub(crate) fn new(ledger: Ledger) -> Result<Self, Errno> {
        let ledger = Box::new(ledger)?;
        let shared = ptr::from_ref::<Ledger>(&ledger).cast_mut();
        LEDGER
            .compare_exchange(ptr::null_mut(), shared, Ordering::AcqRel, Ordering::Relaxed)
            .map_err(|_| Errno::EBUSY)?;

        // SAFETY: `CLIENT` is static, and its strings are terminated. The null pointer says that
        // this client never revokes a region.
        let handle = unsafe {
            bindings::ib_register_peer_memory_client(ptr::from_ref(&CLIENT).cast(), ptr::null_mut())
        };
        let Some(handle) = NonNull::new(handle) else {
            LEDGER.store(ptr::null_mut(), Ordering::Release);
            return Err(Errno::EBUSY);
        };
        Ok(Self {
            handle,
            _ledger: ledger,
        })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the handle is live. The core returns only after the last
        // callback has, so none outlives the ledger.
        unsafe { bindings::ib_unregister_peer_memory_client(self.handle.as_ptr()) };
        LEDGER.store(ptr::null_mut(), Ordering::Release);
    }
}

/// Pads `text` with at least two NULs: a version's last byte is a flag to the core.
#[expect(
    clippy::arithmetic_side_effects,
    clippy::indexing_slicing,
    reason = "runs at compile time only"
)]
const fn c_array<const N: usize>(text: &str) -> [c_char; N] {
    assert!(text.len() + 2 <= N);
    let mut array = [0; N];
    let mut index = 0;
    while index < text.len() {
        array[index] = text.as_bytes()[index] as c_char;
        index += 1;
    }
    array
}
