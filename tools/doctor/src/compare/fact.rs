// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The facts by which nodes are compared, and their values.

use crate::code::Code;
use rs_peermem_host::{bytes, gigabits, version_numbers};
use std::fmt;

/// A GPU by its number in the order of addresses, or a NIC by its name.
#[derive(Clone, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum DeviceName {
    Gpu(usize),
    Nic(String),
}

#[derive(Clone, Eq, Hash, PartialEq)]
pub enum Fact {
    Kernel,
    GpuDriver,
    GpuDriverFlavour,
    Ofed,
    Module,
    Backend,
    Clients,
    Pins,
    ClientParameter(String),
    DriverParameter(String),
    Gpus,
    Nics,
    Finding(Code),
    Device(DeviceName, DeviceFact),
}

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub enum DeviceFact {
    Presence,
    Name,
    Model,
    Driver,
    Firmware,
    Bar1,
    PcieWidth,
    PcieSpeed,
    PcieErrors,
    /// These have the port's number.
    PortState(u32),
    PortRate(u32),
    PortErrors(u32),
    PortMtu(u32),
    PortLinkLayer(u32),
}

#[derive(Clone, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Value {
    NotLoaded,
    /// A version or a name.
    Text(String),
    Count(usize),
    Bytes(u64),
    Mtu(u32),
    Present(bool),
    /// The driver that a GPU is bound to.
    Driver(Option<String>),
    Lanes(u32),
    Megatransfers(u32),
    Megabits(u32),
    PortState {
        is_active: bool,
        name: String,
    },
    /// The counters that are high.
    Errors(Vec<&'static str>),
    /// Whether the doctor gives a finding.
    Given(bool),
}

impl Value {
    /// Whether it says that a counter or a finding gives no cause for concern.
    pub fn is_clear(&self) -> bool {
        matches!(self, Self::Given(false)) || matches!(self, Self::Errors(high) if high.is_empty())
    }

    /// Of one fact's values, a greater one is sounder. `None` if none is better than another.
    pub fn soundness(&self) -> Option<u64> {
        Some(match self {
            Self::NotLoaded | Self::Text(_) | Self::Count(_) => return None,
            Self::Bytes(bytes) => *bytes,
            Self::Mtu(more)
            | Self::Lanes(more)
            | Self::Megatransfers(more)
            | Self::Megabits(more) => (*more).into(),
            Self::Present(is_sound)
            | Self::PortState {
                is_active: is_sound,
                ..
            } => (*is_sound).into(),
            Self::Driver(driver) => (driver.as_deref() == Some("nvidia")).into(),
            Self::Errors(_) | Self::Given(_) => self.is_clear().into(),
        })
    }

    /// Of versions that are equally common, the highest is taken for the usual one.
    pub fn version(&self) -> Vec<u64> {
        match self {
            Self::Text(version) => version_numbers(version),
            _ => Vec::new(),
        }
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gpu(number) => write!(f, "GPU{number}"),
            Self::Nic(name) => f.write_str(name),
        }
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kernel => "kernel",
            Self::GpuDriver => "GPU driver",
            Self::GpuDriverFlavour => "GPU driver flavour",
            Self::Ofed => "OFED",
            Self::Module => "rs_peermem",
            Self::Backend => "rs_peermem backend",
            Self::Clients => "peer-memory client",
            Self::Pins => "kinds of pin",
            Self::ClientParameter(name) => name,
            Self::DriverParameter(name) => return write!(f, "NVreg_{name}"),
            Self::Gpus => "GPUs",
            Self::Nics => "NICs",
            Self::Finding(code) => return write!(f, "finding {}", code.name()),
            Self::Device(name, fact) => return write!(f, "{name}{fact}"),
        })
    }
}

impl DeviceName {
    pub fn counted_by(&self) -> Fact {
        match self {
            Self::Gpu(_) => Fact::Gpus,
            Self::Nic(_) => Fact::Nics,
        }
    }
}

impl Fact {
    pub fn device(&self) -> Option<&DeviceName> {
        match self {
            Self::Device(name, _) => Some(name),
            _ => None,
        }
    }

    /// Whether a node that has it loaded is sounder than one that has not.
    pub fn is_needed_module(&self) -> bool {
        matches!(self, Self::GpuDriver | Self::Clients)
    }
}

/// What follows the device's name.
impl fmt::Display for DeviceFact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Presence => Ok(()),
            Self::Name => write!(f, " name"),
            Self::Bar1 => write!(f, " BAR1"),
            Self::Model => write!(f, " model"),
            Self::Driver => write!(f, " driver"),
            Self::Firmware => write!(f, " firmware"),
            Self::PcieWidth => write!(f, " PCIe width"),
            Self::PcieSpeed => write!(f, " PCIe speed"),
            Self::PcieErrors => write!(f, " PCIe errors"),
            Self::PortState(port) => write!(f, ":{port} state"),
            Self::PortRate(port) => write!(f, ":{port} rate"),
            Self::PortLinkLayer(port) => write!(f, ":{port} link layer"),
            Self::PortMtu(port) => write!(f, ":{port} MTU"),
            Self::PortErrors(port) => write!(f, ":{port} errors"),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotLoaded => f.write_str("not loaded"),
            Self::Text(text) | Self::PortState { name: text, .. } => f.write_str(text),
            Self::Count(count) => write!(f, "{count}"),
            Self::Mtu(bytes) => write!(f, "{bytes}"),
            Self::Bytes(count) => f.write_str(&bytes(*count)),
            Self::Present(is_present) => {
                f.write_str(if *is_present { "present" } else { "missing" })
            }
            Self::Driver(driver) => f.write_str(driver.as_deref().unwrap_or("unbound")),
            Self::Lanes(lanes) => write!(f, "x{lanes}"),
            Self::Megatransfers(speed) => write!(f, "{} GT/s", f64::from(*speed) / 1000.0),
            Self::Megabits(rate) => f.write_str(&gigabits(*rate)),
            Self::Errors(high) if !high.is_empty() => f.write_str(&high.join(", ")),
            Self::Given(true) => f.write_str("given"),
            Self::Errors(_) | Self::Given(false) => f.write_str("none"),
        }
    }
}
