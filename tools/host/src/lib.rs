// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The one reader of `/sys`, `/proc` and `/lib/modules`. It changes nothing, and runs no program.
//!
//! [`survey`] finds what a build needs, [`facts`] what the doctor judges, and [`clients`] what is
//! loaded. [`distro`] knows the commands that change a host. A problem is a [`Diagnostic`].

#![forbid(unsafe_code)]

pub mod addresses;
pub mod clients;
pub mod devices;
pub mod distro;
pub mod driver_packages;
pub mod facts;
pub mod gpu_driver;
pub mod gpu_source;
pub mod imports;
pub mod iommu;
pub mod kernel;
pub mod modprobe;
pub mod module_file;
pub mod module_source;
pub mod modules;
pub mod names;
pub mod next_build;
pub mod node_list;
pub mod operators;
pub mod options;
pub mod pci;
pub mod peer_core;
pub mod plan;
pub mod prebuilt;
pub mod processes;
pub mod route;
pub mod rust_tools;
pub mod settings;
pub mod survey;
pub mod symvers;
pub mod trust;

mod diagnostic;
mod group;
mod host;
mod kallsyms;
mod machine;
mod sysfs;
mod units;

pub use diagnostic::{escape, is_unsafe_to_print, quote, Diagnostic, Severity, Step};
pub use group::group;
pub use host::{file_name, Host};
pub use units::{bytes, gigabits, version_numbers};
