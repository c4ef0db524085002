// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How the GPU driver was installed, so that advice keeps its branch and its packaging.
//!
//! Ubuntu's `-server` packages conflict with the others, and a DKMS package displaces a precompiled
//! one. A wrong name would replace the whole driver, so an unknown packaging gets no command.

use crate::distro::{Distro, Family};
use crate::{file_name, Host, Step};
use itertools::Itertools;

/// The Debian packages that select the proprietary modules, most inclusive first.
const SELECTORS: [&str; 7] = [
    "cuda-drivers",
    "linux-modules-nvidia",
    "nvidia-kernel-dkms",
    "nvidia-driver",
    "nvidia-headless-no-dkms",
    "nvidia-headless",
    "nvidia-dkms",
];

#[derive(Default)]
pub struct DriverPackages {
    /// The installed Debian packages that start with one of `SELECTORS`.
    pub names: Vec<String>,
    /// `Some(false)` for a precompiled driver.
    pub is_from_dkms: Option<bool>,
}

impl DriverPackages {
    pub fn of(host: &Host) -> Self {
        let status = host.text("/var/lib/dpkg/status").unwrap_or_default();
        let installed = status.split("\n\n").filter_map(|stanza| {
            let field = |key| stanza.lines().find_map(|line| line.strip_prefix(key));
            field("Package: ").filter(|name| {
                SELECTORS.iter().any(|start| name.starts_with(start))
                    && field("Status: ").is_some_and(|state| state.ends_with(" installed"))
            })
        });
        let in_dkms = || host.entries("/var/lib/dkms");
        let in_dkms = host.checked(in_dkms).filter(|_| host.is_dir("/var/lib"));
        Self {
            names: installed.map(Into::into).collect(),
            is_from_dkms: in_dkms
                .map(|dirs| dirs.iter().any(|dir| file_name(dir).starts_with("nvidia"))),
        }
    }

    /// Changes from the proprietary kernel modules to the open ones of the driver `version`.
    pub fn switch_to_open(&self, distro: &Distro, version: &str) -> Step {
        let branch = crate::version_numbers(version).first().copied();
        let is_precompiled = self.is_from_dkms == Some(false);
        let command = match distro.family() {
            Family::Debian | Family::Ubuntu => self.open_debs(distro).map(|it| distro.install(&it)),
            Family::RedHat if is_precompiled || distro.uses_yum() => None,
            Family::RedHat if distro.has_module_streams() => branch.map(|branch| {
                let stream = format!("nvidia-driver:{branch}-open");
                Step::run(format!("sudo dnf module switch-to {stream} --allowerasing"))
            }),
            Family::RedHat => Some(distro.install("--allowerasing kmod-nvidia-open-dkms")),
            Family::Arch if is_precompiled => Some(distro.install("nvidia-open")),
            Family::Arch => Some(distro.install("nvidia-open-dkms")),
            Family::Suse | Family::Other => None,
        };
        command.unwrap_or(Step::note(
            "Install the open kernel modules of the same driver version, from the source that the \
             present ones came from.",
        ))
    }

    fn open_debs(&self, distro: &Distro) -> Option<String> {
        let is_plain = |name: &&String| {
            name.bytes()
                .all(|it| it.is_ascii_alphanumeric() || b"-.".contains(&it))
        };
        let counterparts = |selector: &&str| {
            let rests = self.names.iter().filter(is_plain);
            let rests = rests.filter_map(|name| name.strip_prefix(selector));
            let mut names =
                rests.filter_map(|rest| open_counterpart(distro.family(), selector, rest));
            Some(names.join(" ")).filter(|names| !names.is_empty())
        };
        SELECTORS.iter().find_map(counterparts)
    }
}

/// `rest` is what follows `selector` in an installed package's name, such as `-580-server`.
fn open_counterpart(family: Family, selector: &str, rest: &str) -> Option<String> {
    let words: Vec<&str> = rest.split('-').skip(1).collect();
    let has_branch = words
        .first()
        .is_some_and(|word| word.parse::<u32>().is_ok());
    let length = usize::from(has_branch) + usize::from(words.get(1) == Some(&"server"));
    let (branch, tail) = words.split_at_checked(length)?;
    let name = match (selector, tail) {
        (_, ["open", ..]) => return None,
        ("cuda-drivers", []) => [&["nvidia-open"], branch].concat(),
        ("nvidia-kernel-dkms", []) => vec!["nvidia-open-kernel-dkms"],
        // The tail names the kernel.
        ("linux-modules-nvidia", _) if has_branch => {
            [&[selector], branch, &["open"], tail].concat()
        }
        (_, []) if family == Family::Ubuntu => [&[selector], branch, &["open"]].concat(),
        _ => return None,
    };
    Some(name.join("-"))
}

impl Distro {
    /// For a host that has no GPU driver at all.
    pub fn install_gpu_driver(&self, is_open: bool) -> Step {
        let flavour = if is_open { "open" } else { "latest" };
        match self.family() {
            Family::Ubuntu => Step::run("sudo ubuntu-drivers install --gpgpu"),
            Family::Debian if is_open => self.install("nvidia-open-kernel-dkms"),
            Family::Debian => self.install("nvidia-kernel-dkms"),
            Family::RedHat if self.has_module_streams() => Step::run(format!(
                "sudo dnf module install nvidia-driver:{flavour}-dkms"
            )),
            Family::RedHat => self.install(&format!("kmod-nvidia-{flavour}-dkms")),
            _ => Step::note("Install the distribution's package of NVIDIA's driver."),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advice(id: &str, version: &str, names: &str, is_from_dkms: bool) -> Step {
        let distro = Distro {
            ids: vec![id.into()],
            version: version.into(),
        };
        let packages = DriverPackages {
            names: names.split_whitespace().map(Into::into).collect(),
            is_from_dkms: Some(is_from_dkms),
        };
        packages.switch_to_open(&distro, "580.95.05")
    }

    #[test]
    fn the_open_driver_keeps_the_branch_and_the_packaging() {
        for (id, installed, open) in [
            (
                "ubuntu",
                "nvidia-dkms-580 nvidia-driver-580",
                "nvidia-driver-580-open",
            ),
            (
                "ubuntu",
                "nvidia-driver-580-server",
                "nvidia-driver-580-server-open",
            ),
            (
                "ubuntu",
                "nvidia-headless-580-server",
                "nvidia-headless-580-server-open",
            ),
            (
                "ubuntu",
                "linux-modules-nvidia-580-server-aws nvidia-driver-580-server",
                "linux-modules-nvidia-580-server-open-aws",
            ),
            (
                "ubuntu",
                "cuda-drivers-580 cuda-drivers-fabricmanager-580",
                "nvidia-open-580",
            ),
            (
                "ubuntu",
                "nvidia-driver nvidia-driver-pinning-590",
                "nvidia-driver-open",
            ),
            (
                "debian",
                "nvidia-driver nvidia-kernel-dkms",
                "nvidia-open-kernel-dkms",
            ),
        ] {
            let expected = Step::run(format!("sudo apt install {open}"));
            assert_eq!(advice(id, "", installed, true), expected);
        }
        let stream = "sudo dnf module switch-to nvidia-driver:580-open --allowerasing";
        for version in ["8.10", "9.6", "2023"] {
            assert_eq!(advice("rhel", version, "", true), Step::run(stream));
        }
        let package = "sudo dnf install --allowerasing kmod-nvidia-open-dkms";
        assert_eq!(advice("rhel", "10.0", "", true), Step::run(package));
    }

    #[test]
    fn an_unknown_or_precompiled_driver_gets_no_command() {
        for (id, is_from_dkms) in [("ubuntu", true), ("rhel", false), ("sles", false)] {
            assert!(matches!(advice(id, "9", "", is_from_dkms), Step::Note(_)));
        }
    }
}
