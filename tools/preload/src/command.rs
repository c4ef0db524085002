// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands of `RDMA_VERBS_IOCTL`: a header, and then attributes.

use crate::next;
use rs_peermem_bindings::verbs::*;
use std::ffi::{c_int, c_void};
use std::{io, ptr, slice};

/// An object and one of its methods.
pub type Method = (u16, u16);

pub const INVOKE_WRITE: Method = (UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE);
/// More than any registration has.
const MAX_ATTRIBUTES: usize = 16;

/// An input of up to 8 bytes is in the attribute. It points to a longer one, and to an output.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Attribute(ib_uverbs_attr);

impl Attribute {
    /// Mandatory, so that a kernel which does not know it refuses the command.
    fn new(id: u16, len: usize, data: u64) -> Self {
        Self(ib_uverbs_attr {
            attr_id: id,
            len: len as u16,
            flags: UVERBS_ATTR_F_MANDATORY,
            __bindgen_anon_1: ib_uverbs_attr__bindgen_ty_2 { data },
            ..Default::default()
        })
    }

    /// An object's handle, or a file descriptor.
    pub fn handle(id: u16, handle: u32) -> Self {
        Self::new(id, 0, handle.into())
    }

    /// Both supported architectures are little-endian.
    pub fn u32(id: u16, value: u32) -> Self {
        Self::new(id, size_of::<u32>(), value.into())
    }

    pub fn u64(id: u16, value: u64) -> Self {
        Self::new(id, size_of::<u64>(), value)
    }

    pub fn output<T>(id: u16, place: *mut T) -> Self {
        Self::new(id, size_of::<T>(), place as u64)
    }

    pub fn id(&self) -> u16 {
        self.0.attr_id
    }

    pub fn len(&self) -> usize {
        self.0.len.into()
    }

    pub fn data(&self) -> u64 {
        // SAFETY: Both members of the union are integers of this size.
        unsafe { self.0.__bindgen_anon_1.data }
    }

    /// libibverbs goes by this flag when it tells Valgrind of an output.
    pub fn mark_as_written(&mut self) {
        self.0.flags |= UVERBS_ATTR_F_VALID_OUTPUT;
    }
}

/// A verbs context.
#[derive(Clone, Copy)]
pub struct Device {
    pub fd: c_int,
    pub driver: u32,
}

impl Device {
    /// The kernel writes a new object's handle into its attribute.
    ///
    /// # Safety
    ///
    /// Each pointer in `attributes` is valid for what the method does with it.
    pub unsafe fn send(self, method: Method, attributes: &mut [Attribute]) -> io::Result<()> {
        #[derive(Default)]
        #[repr(C)]
        struct Buffer(ib_uverbs_ioctl_hdr, [Attribute; MAX_ATTRIBUTES]);

        let mut buffer = Buffer::default();
        let room = buffer.1.get_mut(..attributes.len());
        room.ok_or(io::ErrorKind::ArgumentListTooLong)?
            .copy_from_slice(attributes);
        buffer.0 = ib_uverbs_ioctl_hdr {
            length: length_with(attributes.len()) as u16,
            object_id: method.0,
            method_id: method.1,
            num_attrs: attributes.len() as u16,
            driver_id: self.driver,
            ..Default::default()
        };
        // SAFETY: The buffer is a command, and the caller vouches for its pointers.
        if unsafe { next::ioctl(self.fd, RDMA_VERBS_IOCTL.into(), (&raw mut buffer).cast()) } != 0 {
            return Err(io::Error::last_os_error());
        }
        attributes.copy_from_slice(&buffer.1[..attributes.len()]);
        Ok(())
    }
}

/// A command of the program's.
///
/// # Invariants
///
/// Each pointer in `attributes` is valid as the method requires, unless `has_failed`.
pub struct Command<'a> {
    pub device: Device,
    pub method: Method,
    pub attributes: &'a mut [Attribute],
    has_failed: bool,
}

impl Command<'_> {
    /// Returns `None` if it is malformed, or too long to be a registration.
    ///
    /// # Safety
    ///
    /// `argument` is a valid command, which nothing else uses while the result lives.
    pub unsafe fn at(fd: c_int, argument: *mut c_void) -> Option<Self> {
        // SAFETY: By this function's contract.
        unsafe { Self::new(fd, argument, None) }
    }

    /// As [`Self::at`], for a command that may have failed because it is at a bad address.
    ///
    /// # Safety
    ///
    /// As for [`Self::at`], unless `errno` says that the kernel did not read the command.
    pub unsafe fn that_failed(fd: c_int, argument: *mut c_void, errno: c_int) -> Option<Self> {
        // SAFETY: By this function's contract.
        (errno != libc::ENOTTY).then(|| unsafe { Self::new(fd, argument, Some(errno)) })?
    }

    /// # Safety
    ///
    /// As for [`Self::at`], but after `EFAULT` or `EBADF` any of the command may be unmapped.
    unsafe fn new(fd: c_int, argument: *mut c_void, errno: Option<c_int>) -> Option<Self> {
        let header = argument.cast::<ib_uverbs_ioctl_hdr>();
        let has = |count| {
            !matches!(errno, Some(libc::EFAULT | libc::EBADF))
                || is_mapped(header as u64, length_with(count))
        };
        if !header.is_aligned() || !has(0) {
            return None;
        }
        // SAFETY: The header is there, and aligned. The attributes follow it.
        let (header, first) = unsafe { (header.read(), header.add(1).cast()) };
        let count = header.num_attrs.into();
        let is_whole = usize::from(header.length) == length_with(count);
        (is_whole && count <= MAX_ATTRIBUTES && has(count)).then(|| Self {
            device: Device {
                fd,
                driver: header.driver_id,
            },
            method: (header.object_id, header.method_id),
            // SAFETY: That many attributes are there, and they are ours for now.
            attributes: unsafe { slice::from_raw_parts_mut(first, count) },
            has_failed: errno.is_some(),
        })
    }

    pub fn get(&self, id: u16) -> Option<&Attribute> {
        self.attributes.iter().find(|it| it.id() == id)
    }

    /// An input of 4 or 8 bytes.
    pub fn number(&self, id: u16) -> Option<u64> {
        let attribute = self.get(id)?;
        match attribute.len() {
            4 => Some(attribute.data() & u64::from(u32::MAX)),
            8 => Some(attribute.data()),
            _ => None,
        }
    }

    /// Whether it carries that command of the older `write` interface.
    pub fn invokes(&self, write_command: u64) -> bool {
        self.method == INVOKE_WRITE && self.number(UVERBS_ATTR_WRITE_CMD) == Some(write_command)
    }

    /// What an output or a long input points to, if that is mapped and has the size of a `T`.
    pub fn pointer<T>(&self, id: u16) -> Option<*mut T> {
        let attribute = self.get(id).filter(|it| it.len() == size_of::<T>())?;
        let (address, len) = (attribute.data(), attribute.len());
        (address != 0 && (!self.has_failed || is_mapped(address, len))).then_some(address as _)
    }
}

fn length_with(attributes: usize) -> usize {
    size_of::<ib_uverbs_ioctl_hdr>() + attributes * size_of::<Attribute>()
}

/// For 8 bytes to a page. `rt_sigprocmask` reads 8 bytes before it finds its first argument
/// invalid, and no seccomp filter forbids it.
fn is_mapped(address: u64, len: usize) -> bool {
    let last = address.wrapping_add(len as u64).wrapping_sub(8);
    [address, last].into_iter().all(|address| {
        // SAFETY: The kernel checks the address, and changes nothing.
        unsafe {
            libc::syscall(
                libc::SYS_rt_sigprocmask,
                -1,
                address,
                ptr::null::<u8>(),
                8usize,
            )
        };
        io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
    })
}
