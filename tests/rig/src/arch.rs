// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The two architectures, and the tools that build and boot each.

use crate::cache::cached;
use crate::provision;
use anyhow::Result;
use check::command::run;
use std::path::PathBuf;
use xshell::{cmd, Cmd};

const CROSS_TOOLS: &str = "gcc-aarch64-linux-gnu libc6-dev-arm64-cross libibverbs-dev:arm64 \
                           libstd-rust-dev:arm64 qemu-system-arm";
/// For the guests, and for a native build in one.
const ARM64_PACKAGES: &str = "base-files,bash,bindgen,binutils,busybox,coreutils,dash,diffutils,\
                              findutils,gcc,grep,libibverbs1,kmod,make,mawk,pahole,rust-src,\
                              rustc,sed";

#[derive(Clone, Copy, PartialEq)]
pub enum Arch {
    X86_64,
    Arm64,
}

/// What the IOMMU does with the NIC's traffic.
#[derive(Clone, Copy, PartialEq)]
pub enum Iommu {
    Off,
    Passthrough,
    Translating,
}

impl Iommu {
    pub fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Passthrough => "passthrough",
            Self::Translating => "translating",
        }
    }
}

impl Arch {
    /// As `uname -m` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    /// Such as `aarch64-linux-gnu-objdump`.
    pub fn tool(self, tool: &str) -> String {
        format!("{}-linux-gnu-{tool}", self.name())
    }

    /// For cargo, if it is not the rig's own.
    pub fn rust_target(self) -> Option<&'static str> {
        (self == Self::Arm64).then_some("aarch64-unknown-linux-gnu")
    }

    /// For the names of directories in the cache.
    pub fn suffix(self) -> &'static str {
        self.rust_target().map_or("", |_| "-arm64")
    }

    /// Gives `command` the variables of a cross build, if this is one.
    pub fn cross(self, command: Cmd<'_>) -> Cmd<'_> {
        let (Some(target), gcc) = (self.rust_target(), self.tool("gcc")) else {
            return command;
        };
        command.envs([
            ("CARGO_BUILD_TARGET", target),
            ("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", &gcc),
            ("CC", &gcc),
        ])
    }

    pub fn libraries(self) -> String {
        format!("usr/lib/{}-linux-gnu", self.name())
    }

    pub fn install_tools(self) -> Result<()> {
        if self == Self::Arm64 {
            cached("apt-arm64", "Adding Debian's packages for arm64", |sh| {
                provision::change_sources(|| {
                    run(cmd!(sh, "dpkg --add-architecture arm64")).map(drop)
                })
            })?;
            provision::install(CROSS_TOOLS)?;
        }
        Ok(())
    }

    /// Debian's programs for it. Those for arm64 are only unpacked, as none can run here.
    pub fn root(self) -> Result<PathBuf> {
        if self == Self::X86_64 {
            return Ok("/".into());
        }
        let dir = cached("system-arm64", "Unpacking Debian for arm64", |sh| {
            provision::install(provision::MMDEBSTRAP)?;
            let source = format!("deb {} trixie main", provision::mirror()?);
            let settings = "--aptopt=APT::Sandbox::User \"root\"";
            run(cmd!(
                sh,
                "mmdebstrap --mode=root --variant=extract --arch=arm64 --include={ARM64_PACKAGES}
                 {settings} trixie root {source}"
            ))
            .map(drop)
        })?;
        Ok(dir.join("root"))
    }

    /// QEMU, and its arguments for a machine with no devices yet.
    pub fn qemu(self, iommu: Iommu) -> &'static str {
        match (self, iommu != Iommu::Off) {
            (Self::X86_64, true) => "qemu-system-x86_64 -machine q35 -device intel-iommu",
            (Self::X86_64, false) => "qemu-system-x86_64 -machine q35",
            (Self::Arm64, true) => "qemu-system-aarch64 -machine virt,iommu=smmuv3",
            (Self::Arm64, false) => "qemu-system-aarch64 -machine virt",
        }
    }

    /// For the kernel. The results go to the serial port after its console.
    pub fn kernel_arguments(self, iommu: Iommu) -> String {
        let platform = match self {
            // On a busy host the timer's first ticks come too late for the kernel's check, which
            // then panics.
            Self::X86_64 => "console=ttyS0 RIG_PORT=/dev/ttyS1 no_timer_check intel_iommu=on",
            Self::Arm64 => "console=ttyAMA0 RIG_PORT=/dev/ttyAMA1",
        };
        let passthrough = u8::from(iommu == Iommu::Passthrough);
        format!("{platform} iommu.passthrough={passthrough}")
    }
}
