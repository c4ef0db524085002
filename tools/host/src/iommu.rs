// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whether the addresses that NVIDIA's driver gives a NIC get past the IOMMU.

use crate::gpu_driver::DriverParameters;
use crate::machine::is_virtual;
use crate::pci::{self, acs_redirects, bridges_between, devices_above};
use crate::{version_numbers, Host};
use std::path::Path;

/// From this kernel on, the driver takes an IOMMU for direct DMA, and skips the DMA API.
const FIRST_KERNEL_UNMAPPED: [u64; 2] = [6, 12];
const LAST_DRIVER_UNMAPPED: u64 = 595;
const FIRST_DRIVER_TO_MAP_AGAIN: u64 = 615;

/// Whether the GPU driver maps a PCIe GPU's memory in a translating IOMMU, for nv-p2p and for
/// CUDA's dma-bufs. `None` for a driver of which that is not known.
pub fn driver_maps_bar1(
    kernel_release: &str,
    driver_version: &str,
    is_told_not_to: bool,
) -> Option<bool> {
    if is_told_not_to {
        return Some(false);
    }
    if version_numbers(kernel_release)[..] < FIRST_KERNEL_UNMAPPED[..] {
        return Some(true);
    }
    match version_numbers(driver_version).first()? {
        ..=LAST_DRIVER_UNMAPPED => Some(false),
        FIRST_DRIVER_TO_MAP_AGAIN.. => Some(true),
        _ => None,
    }
}

/// For the type of an IOMMU domain, which is then `DMA` or `DMA-FQ`.
pub fn is_translating(domain: &str) -> bool {
    domain.starts_with("DMA")
}

/// Whether the IOMMU would block a NIC's accesses to CUDA's own dma-buf. The text is the reason.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blocked {
    No,
    Possibly(&'static str),
    Certainly,
}

/// `verbs_device` is the NIC's verbs device in sysfs. `gpu_address` is called only if it matters.
pub fn iommu_blocks_cuda_export(
    host: &Host,
    verbs_device: &Path,
    gpu_address: impl FnOnce() -> Option<String>,
) -> Blocked {
    let Ok(verbs_device) = host.resolve(verbs_device) else {
        return Blocked::Possibly("the NIC is not to be found in sysfs");
    };
    let Some(nic) = pci::enclosing_device(&verbs_device) else {
        return Blocked::No;
    };
    match host.checked(|| host.text(nic.join("iommu_group/type"))) {
        Some(Ok(domain)) if is_translating(&domain) => {}
        Some(_) => return Blocked::No,
        None => return Blocked::Possibly("the NIC's IOMMU domain cannot be read in sysfs"),
    }
    let Ok(kernel) = host.running_kernel() else {
        return Blocked::Possibly("the kernel's release cannot be read in /proc");
    };
    let driver = host.text("/sys/module/nvidia/version").unwrap_or_default();
    let is_told_not_to = DriverParameters::of(host).is_some_and(|all| all.skips_iommu());
    let driver_maps = driver_maps_bar1(&kernel, &driver, is_told_not_to);
    if driver_maps == Some(true) {
        return Blocked::No;
    }
    let Some(gpu) = gpu_address().filter(|gpu| host.is_dir(pci::device_dir(gpu))) else {
        return Blocked::Possibly("the GPU is not to be found in sysfs");
    };
    if pci::is_coherent_gpu_at(host, &gpu) {
        return Blocked::No;
    }
    match traffic_reaches_iommu(host, nic, &pci::device_dir(&gpu)) {
        Blocked::Certainly if driver_maps.is_none() => {
            Blocked::Possibly("it is not known whether this GPU driver maps its memory there")
        }
        other => other,
    }
}

fn traffic_reaches_iommu(host: &Host, nic: &Path, gpu: &Path) -> Blocked {
    let [above_nic, above_gpu] = [nic, gpu].map(|device| devices_above(host, device));
    let Some(bridges) = bridges_between(&above_nic, &above_gpu) else {
        return Blocked::Certainly;
    };
    let redirects = |bridge: &&String| acs_redirects(host, &pci::device_dir(bridge));
    let settings: Vec<Option<bool>> = bridges.iter().map(redirects).collect();
    if settings.contains(&Some(true)) {
        Blocked::Certainly
    } else if settings.contains(&None) {
        Blocked::Possibly("only root can read whether the PCIe switch has ACS redirection on")
    } else if pci::has_ats_enabled(host, nic) != Some(false) {
        Blocked::Possibly("the NIC may use ATS, whose requests always reach the IOMMU")
    } else if is_virtual(host) {
        Blocked::Possibly("a guest cannot see the real PCIe switches")
    } else {
        Blocked::No
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;
    use std::os::unix::fs::symlink;

    const GPU: &str = "0000:03:00.0";
    const NIC_DOMAIN: &str = "sys/bus/pci/devices/0000:04:00.0/iommu_group/type";
    const NIC_PORT: &str = "sys/bus/pci/devices/0000:02:01.0/config";

    /// A host on which CUDA's dma-buf is blocked, but for the files in `changes`. The NIC is a
    /// subfunction.
    fn verdict(nic_is_under_the_switch: bool, changes: &[(&str, &[u8])]) -> Blocked {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            path
        };
        let switch = "pci0000:00/0000:00:01.0/0000:01:00.0";
        let nic_port = match nic_is_under_the_switch {
            true => format!("{switch}/0000:02:01.0"),
            false => "pci0000:00/0000:00:02.0".into(),
        };
        let (nic, gpu_port) = (
            format!("{nic_port}/0000:04:00.0"),
            format!("{switch}/0000:02:00.0"),
        );
        for path in [&nic_port, &nic, &gpu_port, &format!("{gpu_port}/{GPU}")] {
            fs::write(at(&format!("sys/devices/{path}/config")), [0; 4096]).unwrap();
            let link = format!("sys/bus/pci/devices/{}", crate::file_name(path.as_ref()));
            symlink(format!("/sys/devices/{path}"), at(&link)).unwrap();
        }
        let verbs_device = format!("sys/devices/{nic}/mlx5_core.sf.2/infiniband_verbs/uverbs0");
        fs::write(at(&format!("{verbs_device}/dev")), "").unwrap();
        symlink(format!("/{verbs_device}"), at("uverbs0")).unwrap();
        let files: [(&str, &[u8]); 3] = [
            (NIC_DOMAIN, b"DMA-FQ\n"),
            ("proc/sys/kernel/osrelease", b"6.12.0-1-amd64\n"),
            ("sys/module/nvidia/version", b"595.45.04\n"),
        ];
        let host = Host::new(root.path());
        for (path, content) in files.iter().chain(changes) {
            let (dir, rest) = path.split_at(path.find("/iommu_group").or(path.rfind('/')).unwrap());
            let dir = host
                .resolve(dir)
                .map_or(dir.into(), |dir| dir.display().to_string());
            fs::write(
                at(&format!("{}{rest}", dir.trim_start_matches('/'))),
                content,
            )
            .unwrap();
        }
        iommu_blocks_cuda_export(&host, "/uverbs0".as_ref(), || Some(GPU.into()))
    }

    #[test]
    fn traffic_through_the_root_complex_is_blocked_only_where_the_driver_maps_nothing() {
        assert_eq!(verdict(false, &[]), Blocked::Certainly);
        for change in [
            (NIC_DOMAIN, &b"identity\n"[..]),
            ("proc/sys/kernel/osrelease", b"6.11.9\n"),
            ("sys/module/nvidia/version", b"615.71.09\n"),
            ("sys/bus/pci/devices/0000:03:00.0/device", b"0x2342\n"),
        ] {
            assert_eq!(verdict(false, &[change]), Blocked::No, "{}", change.0);
        }
        let told_not_to_map = [
            ("proc/sys/kernel/osrelease", &b"6.8.0\n"[..]),
            ("proc/driver/nvidia/params", b"DmaRemapPeerMmio: 0\n"),
        ];
        assert_eq!(verdict(false, &told_not_to_map), Blocked::Certainly);
        let unknown = verdict(false, &[("sys/module/nvidia/version", b"610.43.02\n")]);
        assert!(matches!(unknown, Blocked::Possibly(_)));
    }

    #[test]
    fn traffic_under_a_switch_is_safe_only_if_no_redirection_can_be_seen_on_a_real_one() {
        assert_eq!(verdict(true, &[]), Blocked::No);
        let mut redirecting = [0; 4096];
        (redirecting[256], redirecting[262]) = (0xd, 0x1d);
        assert_eq!(
            verdict(true, &[(NIC_PORT, &redirecting)]),
            Blocked::Certainly
        );
        let mut with_ats = [0; 4096];
        (with_ats[256], with_ats[263]) = (0xf, 0x80);
        for change in [
            ("sys/bus/pci/devices/0000:04:00.0/config", &with_ats[..]),
            (NIC_PORT, &[0; 64][..]),
            ("proc/cpuinfo", b"flags : fpu hypervisor\n"),
        ] {
            assert!(
                matches!(verdict(true, &[change]), Blocked::Possibly(_)),
                "{}",
                change.0
            );
        }
    }

    #[test]
    fn a_nic_that_sysfs_does_not_show_is_not_taken_for_safe() {
        let root = tempfile::tempdir().unwrap();
        let verdict =
            iommu_blocks_cuda_export(&Host::new(root.path()), "/uverbs0".as_ref(), || None);
        assert!(matches!(verdict, Blocked::Possibly(_)));
    }
}
