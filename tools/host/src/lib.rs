// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What conftest, `setup`, the doctor and the preload library know of a host and its distribution.
//!
//! This library only reads files. [`Survey`] finds the kernel, the GPU driver and the peer-memory
//! core for a build. [`Distro`] knows the commands that change them. Every problem is reported as
//! a [`Diagnostic`].

#![forbid(unsafe_code)]

mod diagnostic;
mod distro;
mod driver_packages;
mod gpu_driver;
mod gpu_source;
mod host;
mod imports;
mod iommu;
mod kallsyms;
mod kernel;
mod machine;
mod modprobe;
mod module_file;
mod module_source;
mod modules;
mod operators;
mod options;
mod pci;
mod peer_core;
mod route;
mod rust_tools;
mod settings;
mod survey;
mod symvers;
mod trust;
mod units;

pub use diagnostic::{quote, Diagnostic, Severity, Step};
pub use distro::{version_numbers, Distro, Family, RustTool};
pub use driver_packages::DriverPackages;
pub use gpu_driver::{is_nv_p2p, GpuDriver, NoDriver};
pub use gpu_source::{find_gpu_source, has_any_gpu_source, unpack_source, WORKING_DRIVERS};
pub use host::{file_name, Host};
pub use imports::{check_imports, Mismatch, Providers};
pub use iommu::{driver_maps_bar1, iommu_blocks_cuda_export, is_translating, Blocked};
pub use kallsyms::exporters;
pub use kernel::Kernel;
pub use machine::{cpu_field, first_cpu, is_virtual};
pub use modprobe::{allow_unsupported, configuration_files, refuses_unsupported, Rules};
pub use module_file::ModuleFile;
pub use module_source::{checksum, PREBUILT_DIR, SOURCES};
pub use modules::{is_gpu_driver, is_peer_client, module_name, Modules};
pub use operators::Operator;
pub use options::{Backend, Options, Runtime};
pub use pci::{
    acs_redirects, bridges_between, device_dir, devices_above, enclosing_device, gpu_model,
    is_coherent_gpu, is_pci_address, PCI_DEVICES,
};
pub use peer_core::{ofed_builds, CoreModule, OfedBuild, Origin, PeerCore, PEER_SYMBOLS};
pub use route::Route;
pub use rust_tools::{candidates, core_source, is_too_old, locate, SYSTEM_PATH};
pub use settings::{Settings, SETTINGS_FILE};
pub use survey::Survey;
pub use symvers::Export;
pub use trust::Trust;
pub use units::bytes;
