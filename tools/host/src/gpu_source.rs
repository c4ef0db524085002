// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The source of the installed GPU driver, for its headers.
//!
//! The tables' layout changes between versions, and a symbol's CRC is copied from the driver and
//! not worked out from the header. So only the driver's own source will do.

use crate::gpu_driver::GpuDriver;
use crate::operators::Operator;
use crate::{file_name, Diagnostic, Host, Step};
use std::path::{Path, PathBuf};

pub const WORKING_DRIVERS: &str = "install NVIDIA driver 535 or later, 525 from 525.105.17, or 470";
const FIRST_WITH_PEER_MEM: u32 = 470;
const FIRST_ON_GITHUB: u32 = 515;
const FIRST_TO_PREFER_PERSISTENT_PINS: u32 = 560;
const TEGRA_SOURCE: &str = "/usr/src/nvidia/nvidia-oot";
const TEGRA_HEADER: &str = "include/linux/nv-p2p.h";
const HEADERS: [&str; 2] = ["nvidia/nv-p2p.h", "nvidia-peermem/peer_mem.h"];

/// Whether it is one of [`WORKING_DRIVERS`]. A build finds that out by compiling.
pub fn is_working_driver(version: &str) -> bool {
    let numbers = crate::version_numbers(version);
    matches!(numbers[..], [470 | 535.., ..])
        || numbers.first() == Some(&525) && numbers[..] >= [525, 105, 17][..]
}

/// The directory that holds `nvidia/` and `nvidia-peermem/`, or on Jetson `include/`.
pub fn find_gpu_source(
    host: &Host,
    driver: &GpuDriver,
    given: Option<&Path>,
) -> Result<PathBuf, Diagnostic> {
    if driver.is_tegra {
        return tegra_source(host, given.unwrap_or(TEGRA_SOURCE.as_ref()));
    }
    let mut evidence = Vec::new();
    if given.is_none() {
        evidence.push(format!("looked for nvidia* in {}", places().join(", ")));
    }
    for tree in trees(host, given) {
        let reason = match source_in(host, &tree, driver.proprietary) {
            Ok((source, version)) if version == driver.version => return Ok(source),
            Ok((_, version)) => format!("it is version {version}"),
            Err(reason) => reason,
        };
        evidence.push(format!("{}: {reason}", tree.display()));
    }
    if branch(&driver.version).is_some_and(|branch| branch < FIRST_WITH_PEER_MEM) {
        let problem = format!("NVIDIA's driver {} is too old", driver.version);
        return Err(Diagnostic::new(problem, evidence, WORKING_DRIVERS));
    }
    let summary = format!(
        "found no source for version {} of the NVIDIA driver",
        driver.version
    );
    Err(Diagnostic::error((), summary)
        .because_all(evidence)
        .steps(how_to_get(driver)))
}

/// Whether there is a source of any version. After an upgrade, the next build is not for the driver
/// that is running.
pub fn has_any_gpu_source(host: &Host, is_tegra: bool, given: Option<&Path>) -> bool {
    match is_tegra {
        true => tegra_source(host, given.unwrap_or(TEGRA_SOURCE.as_ref())).is_ok(),
        false => trees(host, given)
            .iter()
            .any(|tree| source_in(host, tree, false).is_ok()),
    }
}

fn places() -> [String; 3] {
    [
        "/usr/src".into(),
        "/usr/src/kernel-modules".into(),
        format!("{}/usr/src", Operator::Gpu.root()),
    ]
}

fn trees(host: &Host, given: Option<&Path>) -> Vec<PathBuf> {
    if let Some(tree) = given {
        return vec![tree.to_owned()];
    }
    let entries = places().into_iter().flat_map(|place| host.entries(place));
    entries
        .filter(|tree| file_name(tree).starts_with("nvidia"))
        .collect()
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

/// Whether the driver's own nvidia-peermem makes persistent pins by default. It does if it has the
/// parameter that turns them off. A build needs only the headers, so `source` may lack that file.
pub(crate) fn prefers_persistent_pins(host: &Host, driver: &GpuDriver, source: &Path) -> bool {
    match host.text(source.join("nvidia-peermem/nvidia-peermem.c")) {
        Ok(code) => code.contains("persistent_api_support"),
        Err(_) => branch(&driver.version) >= Some(FIRST_TO_PREFER_PERSISTENT_PINS),
    }
}

/// Neither that module nor its header has a version to compare.
fn tegra_source(host: &Host, tree: &Path) -> Result<PathBuf, Diagnostic> {
    let header = tree.join(TEGRA_HEADER);
    match host.metadata(&header) {
        Ok(_) => Ok(tree.to_owned()),
        Err(error) => Err(Diagnostic::new(
            "found no header for Jetson's nvidia-p2p.ko",
            [format!("{}: {error}", header.display())],
            "install nvidia-l4t-kernel-oot-headers, or set NVIDIA_SRC to nvidia-oot",
        )),
    }
}

/// The source in `tree`, and its version.
fn source_in(host: &Host, tree: &Path, proprietary: bool) -> Result<(PathBuf, String), String> {
    let mut dirs = [
        tree.to_owned(),
        tree.join("kernel-open"),
        tree.join("kernel"),
    ];
    if proprietary {
        dirs.swap(1, 2);
    }
    let source = dirs
        .into_iter()
        .find(|dir| HEADERS.iter().all(|header| host.is_file(dir.join(header))))
        .ok_or_else(|| format!("it does not have both {}", HEADERS.join(" and ")))?;
    let kbuild = host.text(source.join("Kbuild")).unwrap_or_default();
    let version = kbuild.split_once(r#"NV_VERSION_STRING=\""#);
    match version.and_then(|(_, rest)| rest.split_once('\\')) {
        Some((version, _)) => Ok((source, version.into())),
        None => Err("it has no Kbuild file that states NV_VERSION_STRING".into()),
    }
}

fn branch(version: &str) -> Option<u32> {
    version.split('.').next()?.parse().ok()
}

/// Never a DKMS package, which would replace a precompiled driver.
fn how_to_get(driver: &GpuDriver) -> Vec<Step> {
    let dir = driver.module.parent().unwrap_or(&driver.module);
    if dir.starts_with(Operator::Gpu.root()) || driver.is_known_only_as_loaded() {
        return vec![Step::note(
            "restart the GPU Operator's driver pod, or set NVIDIA_SRC",
        )];
    }
    // Ubuntu's precompiled modules are in a directory such as `kernel/nvidia-580srv-open`.
    let name = file_name(dir);
    let flavour = name
        .strip_prefix("nvidia-")
        .filter(|_| dir.with_file_name("").ends_with("kernel"));
    let package = flavour.map_or(String::new(), |flavour| {
        let flavour = flavour.replace("srv", "-server");
        format!(
            "install nvidia-kernel-source-{flavour} in that version, which has only the source; \
             or "
        )
    });
    let advice = format!(
        "{package}set NVIDIA_SRC to a directory that holds nvidia/nv-p2p.h; or unpack that \
         version's source, which leaves the driver as it is"
    );
    vec![Step::note(advice), unpack_source(&driver.version)]
}

/// A shell command that puts the source of the driver `version` where a build finds it, and changes
/// nothing else. The headers are the same for the open driver and the proprietary one.
pub fn unpack_source(version: &str) -> Step {
    let is_plain = version.chars().all(|c| c.is_ascii_digit() || c == '.');
    let version = if is_plain { version } else { "VERSION" };
    let dir = format!("/usr/src/nvidia-source-{version}");
    if branch(version).is_some_and(|branch| branch < FIRST_ON_GITHUB) {
        return Step::run(format!(
            "sudo sh NVIDIA-Linux-*-{version}.run --extract-only --target {dir}"
        ));
    }
    // The archive's files are writable by their group, which a DKMS build would refuse.
    Step::run(format!(
        "sudo mkdir -p {dir} && curl -fL \
         https://github.com/NVIDIA/open-gpu-kernel-modules/archive/refs/tags/{version}.tar.gz | \
         sudo tar -xz --no-same-owner --no-same-permissions --strip-components=1 -C {dir}"
    ))
}
