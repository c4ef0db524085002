// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The kinds of finding.

use rs_peermem_host::{version_numbers, Diagnostic, Severity};
use strum::{IntoStaticStr, VariantArray};

pub type Finding = Diagnostic<Code>;

/// Scripts match on these names, which must not change.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Code {
    AcsRedirect,
    Bar1Small,
    BlocksOperator,
    ChipsetUnsupported,
    ClientNotLoaded,
    DataDirectIsolated,
    DeviceLost,
    DiffersFromBaseline,
    DmaBufOnly,
    FallbackClient,
    FarNic,
    FirmwareDiffers,
    GpuUnsupported,
    IommuTranslating,
    KexecHandover,
    LibraryMissing,
    LicenceConflict,
    LinkDegraded,
    MemlockLow,
    MemoryPeersAbsent,
    ModuleUnsupported,
    MtuDiffers,
    NcclNeedsSetting,
    NextBootUnready,
    NextKernelUnready,
    NicDown,
    NicHalfDown,
    NicSlow,
    NicUnbound,
    NicUnsupported,
    NoAddress,
    NoDeviceNode,
    NoGid,
    NoGpu,
    NoGpuDriver,
    NoLivePort,
    NoRdmaDevice,
    NoRoute,
    NotLoadedAtBoot,
    OfedModulesMissing,
    OfedNotRunning,
    OfedWrongKernel,
    PcieErrors,
    PlatformTegra,
    PlatformUnsupported,
    PortErrors,
    RouteUnavailable,
    SignatureUntrusted,
    StubPeermem,
    SymbolVersionMismatch,
    ToolchainMissing,
    TwoClients,
    UnexpectedCount,
    VirtualMachine,
}

impl Code {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn finding(self, severity: Severity, summary: impl Into<String>) -> Finding {
        Finding::coded(severity, self, summary)
    }

    pub fn error(self, summary: impl Into<String>) -> Finding {
        self.finding(Severity::Error, summary)
    }

    pub fn warning(self, summary: impl Into<String>) -> Finding {
        self.finding(Severity::Warning, summary)
    }

    pub fn info(self, summary: impl Into<String>) -> Finding {
        self.finding(Severity::Info, summary)
    }

    /// What a finding is printed under, such as `error[no-gpu]`.
    pub fn label(self, severity: Severity) -> String {
        format!("{}[{}]", severity.name(), self.name())
    }

    /// Whether the snapshots of `release` have the facts behind this finding.
    pub fn is_seen_by(self, release: &str) -> bool {
        use Code::*;
        let is_from_0_3 = matches!(
            self,
            DeviceLost
                | FallbackClient
                | KexecHandover
                | LibraryMissing
                | MtuDiffers
                | NextBootUnready
                | NicHalfDown
                | NoAddress
                | NoGid
        );
        !is_from_0_3 || version_numbers(release)[..] >= [0, 3][..]
    }

    /// Whether the warning describes a sound choice of software, which a comparison has as a fact.
    pub fn is_a_choice(self) -> bool {
        matches!(self, Self::DmaBufOnly | Self::MemoryPeersAbsent)
    }

    /// Whether an error of this kind fails a host on which some route still works.
    pub fn fails_the_host(self) -> bool {
        use Code::*;
        matches!(
            self,
            DeviceLost
                | DiffersFromBaseline
                | NicDown
                | NicSlow
                | NicUnbound
                | NoGid
                | UnexpectedCount
        )
    }

    /// Whether the finding's fix also holds inside a container. The others change the host, whose
    /// distribution a container does not show.
    pub fn is_fixed_in_a_container(self) -> bool {
        use Code::*;
        matches!(
            self,
            DmaBufOnly
                | GpuUnsupported
                | FarNic
                | LibraryMissing
                | NoAddress
                | NoGid
                | MtuDiffers
                | MemlockLow
                | MemoryPeersAbsent
                | NcclNeedsSetting
                | NoDeviceNode
                | NoRdmaDevice
                | PlatformUnsupported
                | VirtualMachine
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_a_row_for_every_code_and_for_no_other() {
        let manual = include_str!("../../../Documentation/troubleshooting.md");
        let table = manual.split_once("## Findings").unwrap().1;
        let first_cells = table.lines().filter_map(|row| row.split('|').nth(1));
        let mut listed: Vec<_> = first_cells
            .flat_map(|cell| cell.split('`').skip(1).step_by(2))
            .collect();
        let mut codes: Vec<_> = Code::ALL.iter().map(|code| code.name()).collect();
        listed.sort_unstable();
        codes.sort_unstable();
        assert_eq!(listed, codes);
    }
}
