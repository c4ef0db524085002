// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The kinds of finding.

use rs_peermem_host::Diagnostic;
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
    DiffersFromBaseline,
    DmaBufOnly,
    FarNic,
    FirmwareDiffers,
    GpuUnsupported,
    IommuTranslating,
    LicenceConflict,
    LinkDegraded,
    MemlockLow,
    MemoryPeersAbsent,
    ModuleUnsupported,
    NcclNeedsSetting,
    NextKernelUnready,
    NicDown,
    NicSlow,
    NicUnbound,
    NicUnsupported,
    NoDeviceNode,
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
    VirtualMachine,
}

impl Code {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether the finding's fix also holds inside a container. The others change the host, whose
    /// distribution a container does not show.
    pub fn is_fixed_in_a_container(self) -> bool {
        use Code::*;
        matches!(
            self,
            DmaBufOnly
                | GpuUnsupported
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
