// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which routes give an MR that the NIC's IOMMU lets through. From Linux 6.12, most GPU drivers do
//! not map CUDA's own dma-buf there, and report no error.

use crate::command::Device;
use crate::cuda::DeviceMemory;
use rs_peermem_host::clients::ModuleStatus;
use rs_peermem_host::iommu::{iommu_blocks_cuda_export, Blocked};
use rs_peermem_host::Host;
use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::os::unix::fs::MetadataExt;

pub const CUDA_IS_BLOCKED: &str =
    "CUDA's dma-buf would lose every write, since this GPU driver does not map it in the NIC's \
     IOMMU; use the module's route, or boot with iommu=pt (on arm64, iommu.passthrough=1), or \
     install driver 615 or later";
pub const MODULE_IS_BLOCKED: &str =
    "the loaded rs_peermem is older than 0.3.0, and maps nothing in the IOMMU; reload it";

pub fn blocks_cuda(nic: Device, memory: &DeviceMemory) -> Blocked {
    // SAFETY: The program's call has the descriptor open, and the file is never closed.
    let file = ManuallyDrop::new(unsafe { File::from_raw_fd(nic.fd) });
    let node = file.metadata().map_or(0, |it| it.rdev());
    let verbs_device = format!("/sys/dev/char/{}:{}", libc::major(node), libc::minor(node));
    iommu_blocks_cuda_export(&Host::new("/"), verbs_device.as_ref(), || {
        memory.pci_address()
    })
}

/// Whether a module is loaded that leaves the IOMMU to the GPU driver.
pub fn module_is_too_old() -> bool {
    ModuleStatus::of(&Host::new("/")).is_some_and(|module| !module.maps_through_iommu())
}
