// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Everything that can go wrong with a region, and its explanation for the user.

use crate::runtime::Errno;
use core::fmt;

/// What was being done to a region.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    #[allow(dead_code)] // The peer-memory backend exports nothing.
    Export,
    Pin,
    Map,
    Unmap,
    Unpin,
}

impl Step {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Export => "export",
            Self::Pin => "pin",
            Self::Map => "map",
            Self::Unmap => "unmap",
            Self::Unpin => "unpin",
        }
    }
}

/// Declares [`Cause`] from a table, so that no cause can lack a name, an errno or an explanation.
macro_rules! causes {
    ($($cause:ident, $name:literal, $errno:ident, $explanation:literal;)*) => {
        /// Why a request was refused. Scripts match on the names, which must not change.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(crate) enum Cause {
            $($cause),*
        }

        impl Cause {
            pub(crate) const ALL: &'static [Self] = &[$(Self::$cause),*];

            pub(super) fn name(self) -> &'static str {
                match self { $(Self::$cause => $name),* }
            }

            fn errno(self) -> Errno {
                match self { $(Self::$cause => Errno::$errno),* }
            }

            pub(super) fn explanation(self) -> &'static str {
                match self { $(Self::$cause => $explanation),* }
            }
        }
    };
}

causes! {
    NotGpuMemory, "not-gpu-memory", EFAULT,
        "the GPU driver has no memory of this process there that it can pin; \
         check the pointer, that it is not managed, pool or IPC memory, that VMM memory is \
         RDMA-capable, and that the GPU is neither a GeForce nor in protected mode";
    Unloading, "unloading", EFAULT,
        "rs_peermem was being unloaded; load it again";
    EmptyRange, "empty-range", EINVAL,
        "the length is zero; register at least one byte";
    RangeOverflows, "range-overflows", EOVERFLOW,
        "the range runs past the end of the address space; check the length";
    RangeTooLong, "range-too-long", E2BIG,
        "the range is longer than max_region_bytes; check the length, or register it in parts";
    SpansAllocations, "spans-allocations", EINVAL,
        "the range starts in GPU memory, and runs past its end or into a hole or a piece that is \
         not RDMA-capable; check the length and each cuMemCreate, or with driver 470, MIG before \
         555 or Jetson register each allocation by itself";
    TooManyPieces, "too-many-pieces", E2BIG,
        "the range lies in more than 262144 allocations; register it in parts";
    Killed, "killed", EINTR,
        "the process was killed while the pieces of its buffer were being pinned; \
         nothing was left pinned";
    Bar1Full, "bar1-full", ENOMEM,
        "the GPU driver is out of BAR1 space or of host memory (on Grace, always the latter); \
         see nvidia-smi -q -d MEMORY, and register less at a time";
    PinUnsupported, "pin-unsupported", EOPNOTSUPP,
        "the GPU driver allows no pin of this kind here, as for MIG and vGPU before driver 555 \
         or localised memory on a coherent GPU; if no other kind served, upgrade the driver \
         or use ordinary device memory";
    TooManyOrphans, "too-many-orphans", ENOMEM,
        "this user or container has too many callback pins that outlived their MRs or were \
         freed while being registered, and gets only persistent pins; \
         deregister each MR in the process that made it, before its memory is freed";
    Revoked, "revoked", EFAULT,
        "the GPU memory was freed while it was being registered; free it only afterwards";
    NotPci, "not-pci", ENODEV,
        "the GPU driver maps memory only for PCI devices, and this RDMA device is not one; \
         use a hardware NIC";
    MapUnsupported, "map-unsupported", EOPNOTSUPP,
        "the GPU driver refuses peer-to-peer DMA through this chipset, or cannot map a coherent \
         GPU's driver-managed memory (CDMM); use a NIC under the GPU's PCIe switch, or see \
         NVreg_GrdmaPciTopoCheckOverride";
    DmaMapFailed, "dma-map-failed", ENOMEM,
        "the kernel cannot map the GPU's memory for this NIC, whose IOMMU address space is full or \
         whose DMA mask is too small; register less at a time, or boot with iommu=pt";
    TableVersion, "table-version", EPROTO,
        "the GPU driver's table has a version that this build does not know; \
         rebuild rs_peermem against the running driver";
    PageSize, "page-size", EPROTO,
        "the GPU driver's page-size code is not the one that this build knows; \
         this driver needs a newer rs_peermem";
    PageCount, "page-count", EPROTO,
        "the GPU driver's table does not have one entry for each page; \
         report this, with the driver's version";
    MisalignedDma, "misaligned-dma", EPROTO,
        "a DMA address is no multiple of the GPU's page size, which up to driver 580 means that \
         the IOMMU mapping failed; register less at a time, or boot with iommu=pt";
    NoMemory, "no-memory", ENOMEM,
        "rs_peermem could not allocate kernel memory; free some and try again";
    DriverError, "driver-error", EIO,
        "the GPU driver returned this errno; look for NVRM lines in the kernel log";
    OutOfOrder, "out-of-order", EPROTO,
        "the region was already mapped or unpinned; report this, with the OFED version";
    BadArgument, "bad-argument", EFAULT,
        "the ioctl's argument cannot be read; pass the address of a struct rs_peermem_export";
    ShortArgument, "short-argument", EINVAL,
        "the ioctl's number gives too small a size; use RS_PEERMEM_EXPORT from rs_peermem.h";
    UnknownFields, "unknown-fields", E2BIG,
        "the ioctl's argument has fields that this release does not know; \
         zero them, or upgrade rs_peermem";
    UnknownFlags, "unknown-flags", EINVAL,
        "the ioctl's argument has flags that this release does not know; \
         clear them, or upgrade rs_peermem";
    MisalignedRange, "misaligned-range", EINVAL,
        "the address or the length is no multiple of the host's page size; round the range out";
    MemlockZero, "memlock-zero", EPERM,
        "the process may lock no memory at all; raise ulimit -l, or LimitMEMLOCK for a service";
    MemlockExceeded, "memlock-exceeded", ENOMEM,
        "the process would have more memory pinned than it may lock; \
         raise ulimit -l, or LimitMEMLOCK for a service";
    NoDescriptor, "no-descriptor", EMFILE,
        "the process can open no more files; close each dma-buf once it is registered";
    NoPeerToPeer, "no-peer-to-peer", EOPNOTSUPP,
        "the importer's driver takes only memory that has a struct page; use an RDMA NIC";
}

/// A cause, with its evidence.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Failure {
    pub(crate) cause: Cause,
    pub(super) errno: Errno,
    evidence: Option<Evidence>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Evidence {
    /// The value in the driver's table that was wrong.
    Found(u32),
    /// The address of the piece that could not be pinned.
    At(u64),
}

impl Failure {
    pub(crate) fn with_value(cause: Cause, found: u32) -> Self {
        Self {
            evidence: Some(Evidence::Found(found)),
            ..cause.into()
        }
    }

    pub(crate) fn at(self, address: u64) -> Self {
        Self {
            evidence: self.evidence.or(Some(Evidence::At(address))),
            ..self
        }
    }

    pub(crate) fn of_driver(errno: Errno) -> Self {
        Self {
            errno,
            ..Cause::DriverError.into()
        }
    }
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        Self {
            cause,
            errno: cause.errno(),
            evidence: None,
        }
    }
}

/// The explanation, for people.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.cause.explanation())?;
        match self.evidence {
            Some(Evidence::Found(found)) => write!(f, " (found {found:#x})"),
            Some(Evidence::At(address)) => write!(f, " (at {address:#x})"),
            None => Ok(()),
        }
    }
}
