// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The source of the installed GPU driver, for its headers.
//!
//! The tables' layout changes between versions, and a symbol's CRC is copied from the driver and
//! not worked out from the header. So only the driver's own source will do.

use crate::host::{file_name, Host};
use crate::modules::{module_name, GPU_CONTAINER};
use crate::{GpuDriver, Refusal};
use std::path::{Path, PathBuf};

pub(crate) const WORKING_DRIVERS: &str =
    "install NVIDIA driver 535 or later, 525 from 525.105.17, or 470";
const FIRST_WITH_PEER_MEM: u32 = 470;
const TEGRA_SOURCE: &str = "/usr/src/nvidia/nvidia-oot";
const TEGRA_HEADER: &str = "include/linux/nv-p2p.h";
const HEADERS: [&str; 2] = ["nvidia/nv-p2p.h", "nvidia-peermem/peer_mem.h"];

/// The directory that holds `nvidia/` and `nvidia-peermem/`, or on Jetson `include/`.
pub fn find_gpu_source(
    host: &Host,
    driver: &GpuDriver,
    given: Option<&Path>,
) -> Result<PathBuf, Refusal> {
    if driver.is_tegra {
        return tegra_source(host, given.unwrap_or(TEGRA_SOURCE.as_ref()));
    }
    let places = [
        "/usr/src".into(),
        "/usr/src/kernel-modules".into(),
        format!("{GPU_CONTAINER}/usr/src"),
    ];
    let (trees, mut evidence) = match given {
        Some(tree) => (vec![tree.to_owned()], Vec::new()),
        None => {
            let trees = places.iter().flat_map(|place| host.entries(place));
            (
                trees
                    .filter(|tree| file_name(tree).starts_with("nvidia"))
                    .collect(),
                vec![format!("looked for nvidia* in {}", places.join(", "))],
            )
        }
    };
    for tree in trees {
        match source_in(host, &tree, driver) {
            Ok(source) => return Ok(source),
            Err(reason) => evidence.push(format!("{}: {reason}", tree.display())),
        }
    }
    let branch = driver
        .version
        .split('.')
        .next()
        .and_then(|it| it.parse::<u32>().ok());
    if branch.is_some_and(|branch| branch < FIRST_WITH_PEER_MEM) {
        let problem = format!("NVIDIA's driver {} is too old", driver.version);
        return Err(Refusal::new(problem, evidence, WORKING_DRIVERS));
    }
    Err(Refusal::new(
        format!(
            "found no source for version {} of the NVIDIA driver",
            driver.version
        ),
        evidence,
        format!(
            "{} in that version, or set NVIDIA_SRC to the directory that holds nvidia/nv-p2p.h",
            how_to_get(driver)
        ),
    ))
}

/// `nv-p2p.h` and `peer_mem.h`. Jetson's driver has no copy of the second, so there it is that of
/// the `core`, whose headers are under this directory.
pub(crate) fn headers(driver: &GpuDriver, source: &Path, core: &Path) -> [PathBuf; 2] {
    match driver.is_tegra {
        true => [
            source.join(TEGRA_HEADER),
            core.join("include/rdma/peer_mem.h"),
        ],
        false => HEADERS.map(|header| source.join(header)),
    }
}

/// Neither that module nor its header has a version to compare.
fn tegra_source(host: &Host, tree: &Path) -> Result<PathBuf, Refusal> {
    let header = tree.join(TEGRA_HEADER);
    match host.metadata(&header) {
        Ok(_) => Ok(tree.to_owned()),
        Err(error) => Err(Refusal::new(
            "found no header for Jetson's nvidia-p2p.ko",
            [format!("{}: {error}", header.display())],
            "install nvidia-l4t-kernel-oot-headers, or set NVIDIA_SRC to nvidia-oot",
        )),
    }
}

fn source_in(host: &Host, tree: &Path, driver: &GpuDriver) -> Result<PathBuf, String> {
    let mut dirs = [
        tree.to_owned(),
        tree.join("kernel-open"),
        tree.join("kernel"),
    ];
    if driver.proprietary {
        dirs.swap(1, 2);
    }
    let source = dirs
        .into_iter()
        .find(|dir| HEADERS.iter().all(|header| host.is_file(dir.join(header))))
        .ok_or_else(|| format!("it does not have both {}", HEADERS.join(" and ")))?;
    let kbuild = host.text(source.join("Kbuild")).unwrap_or_default();
    let version = kbuild.split_once(r#"NV_VERSION_STRING=\""#);
    match version.and_then(|(_, rest)| rest.split_once('\\')) {
        Some((found, _)) if found == driver.version => Ok(source),
        Some((found, _)) => Err(format!("it is version {found}")),
        None => Err("it has no Kbuild file that states NV_VERSION_STRING".into()),
    }
}

/// Each packager puts the module somewhere else, which shows whose it is.
fn how_to_get(driver: &GpuDriver) -> String {
    let dir = driver.module.parent().unwrap_or(&driver.module);
    let is_under = |name: &str| dir.iter().any(|part| part == name);
    let either = |open, closed| if driver.proprietary { closed } else { open };
    let (name, last) = (
        module_name(&driver.module).unwrap_or_default(),
        file_name(dir),
    );
    let package: String = match name.strip_prefix("nvidia_") {
        _ if dir.starts_with(GPU_CONTAINER) => {
            return "restart the GPU Operator's driver pod".into()
        }
        _ if dir.ends_with("kernel/drivers/video") => {
            return "run NVIDIA's installer again, without --no-kernel-module-source,".into()
        }
        Some("current") => "nvidia-kernel-dkms".into(),
        Some("current_open") => "nvidia-open-kernel-dkms".into(),
        Some(flavour) => format!("nvidia-{}-kernel-dkms", flavour.replace('_', "-")),
        None if is_under("weak-updates") => "the source RPM of kmod-nvidia".into(),
        None if is_under("kernel") && last.starts_with("nvidia-") => last
            .replacen("nvidia", "nvidia-kernel-source", 1)
            .replace("srv", "-server"),
        None if dir.ends_with("extra/nvidia") => {
            "xorg-x11-drv-nvidia-kmodsrc, and unpack it,".into()
        }
        None if is_under("extra") => {
            either("kmod-nvidia-open-dkms", "kmod-nvidia-latest-dkms").into()
        }
        None if is_under("extramodules") => either("nvidia-open-dkms", "nvidia-dkms").into(),
        None if last == "updates" => either(
            "nvidia-open-driver-G06-kmp-default",
            "nvidia-driver-G06-kmp-default",
        )
        .into(),
        None => "the driver's DKMS or source package".into(),
    };
    format!("install {package}")
}
