// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One entry in the peer-memory core's list of clients.

use super::callbacks;
use crate::bindings::{self, invalidate_peer_memory, peer_memory_client, peer_memory_client_ex};
use crate::gpu::PinKind;
use crate::runtime::{Box, Errno};
use core::ffi::{c_char, c_void};
use core::ptr::{self, NonNull};

const VERSION_BYTES: usize = bindings::IB_PEER_MEMORY_VER_MAX as usize;

// The version needs a NUL, and its last byte says whether flags follow the struct.
const _: () = assert!(crate::VERSION.len() + 2 <= VERSION_BYTES);

/// # Invariants
///
/// `handle` is the core's handle for `_description`, which stays unmoved and unchanged.
pub(super) struct Client {
    handle: NonNull<c_void>,
    /// Set for a callback client.
    invalidate: invalidate_peer_memory,
    _description: Box<peer_memory_client_ex>,
}

// SAFETY: Any task may unregister.
unsafe impl Send for Client {}
// SAFETY: The core lets any number of tasks invalidate at once.
unsafe impl Sync for Client {}

impl Client {
    pub(super) fn register(name: &str, kind: PinKind, with_flags: bool) -> Result<Self, Errno> {
        let revocable = kind == PinKind::Callback;
        let description = Box::new(describe(name, kind, revocable && with_flags))?;
        let mut invalidate = None;
        // Asking for this function is how a client says that its regions can be revoked.
        let place = if revocable {
            ptr::from_mut(&mut invalidate)
        } else {
            ptr::null_mut()
        };
        let raw = ptr::from_ref::<peer_memory_client_ex>(&description).cast();
        // SAFETY: The description is complete, and outlives the registration. `place` is null or
        // writable, and is written only during the call.
        let handle = unsafe { bindings::ib_register_peer_memory_client(raw, place) };
        Ok(Self {
            handle: NonNull::new(handle).ok_or(Errno::EBUSY)?,
            invalidate,
            _description: description,
        })
    }

    /// What [`Invalidator::invalidate`] needs, if this is a callback client.
    pub(super) fn invalidator(&self) -> Option<Invalidator> {
        Some(Invalidator {
            handle: self.handle,
            function: self.invalidate?,
        })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the handle is live. The core returns only after the
        // client's last callback has.
        unsafe { bindings::ib_unregister_peer_memory_client(self.handle.as_ptr()) };
    }
}

pub(super) struct Invalidator {
    handle: NonNull<c_void>,
    function: unsafe extern "C" fn(*mut c_void, u64) -> core::ffi::c_int,
}

// SAFETY: The core lets any number of tasks invalidate at once.
unsafe impl Send for Invalidator {}
// SAFETY: As above.
unsafe impl Sync for Invalidator {}

impl Invalidator {
    /// Has the core take a region from the NIC. It ignores a region that it no longer knows.
    ///
    /// # Safety
    ///
    /// The client must still be registered.
    pub(super) unsafe fn invalidate(&self, core_context: u64) {
        // SAFETY: The function and the handle are the core's, and the client is registered.
        unsafe { (self.function)(self.handle.as_ptr(), core_context) };
    }
}

/// Always the long form of the struct, since the oldest cores read two words past the short one.
fn describe(name: &str, kind: PinKind, with_flags: bool) -> peer_memory_client_ex {
    let mut version = c_array::<VERSION_BYTES>(crate::VERSION);
    let [.., flags_follow] = &mut version;
    *flags_follow = with_flags.into();
    peer_memory_client_ex {
        client: peer_memory_client {
            name: c_array(name),
            version,
            acquire: Some(match kind {
                PinKind::Persistent => callbacks::acquire::<false>,
                PinKind::Callback => callbacks::acquire::<true>,
            }),
            get_pages: Some(callbacks::get_pages),
            dma_map: Some(callbacks::dma_map),
            dma_unmap: Some(callbacks::dma_unmap),
            put_pages: Some(callbacks::put_pages),
            get_page_size: Some(callbacks::get_page_size),
            release: Some(callbacks::release),
        },
        ex_size: if with_flags {
            size_of::<peer_memory_client_ex>()
        } else {
            0
        },
        flags: if with_flags {
            bindings::PEER_MEM_INVALIDATE_UNMAPS
        } else {
            0
        },
    }
}

/// Pads `text`, which is shorter than the array, with NULs.
fn c_array<const N: usize>(text: &str) -> [c_char; N] {
    core::array::from_fn(|index| text.as_bytes().get(index).map_or(0, |byte| *byte as c_char))
}
