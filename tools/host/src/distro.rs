// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands and the package names of each family of distributions.

use crate::{quote, version_numbers, Host, Step};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Debian,
    Ubuntu,
    /// Also Fedora and Amazon Linux.
    RedHat,
    Suse,
    Arch,
    Other,
}

/// What a build of the Rust code needs.
#[derive(Clone, Copy)]
pub enum RustTool {
    Rustc,
    CoreSource,
    Bindgen,
}

pub struct Distro {
    /// `ID` and then the words of `ID_LIKE`, from `os-release`.
    pub ids: Vec<String>,
    /// `VERSION_ID`
    pub version: String,
}

impl Distro {
    pub fn of(host: &Host) -> Self {
        let text = host.text("/etc/os-release");
        let text = text.or_else(|_| host.text("/usr/lib/os-release"));
        let text = text.unwrap_or_default();
        let field = |key: &str| {
            let mut lines = text.lines();
            let value = lines.find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
            value.unwrap_or_default().trim().trim_matches(['"', '\''])
        };
        let ids = [field("ID"), field("ID_LIKE")].join(" ");
        Self {
            ids: ids.split_whitespace().map(Into::into).collect(),
            version: field("VERSION_ID").into(),
        }
    }

    pub fn family(&self) -> Family {
        let families = [
            ("ubuntu", Family::Ubuntu),
            ("debian", Family::Debian),
            ("rhel", Family::RedHat),
            ("fedora", Family::RedHat),
            ("suse", Family::Suse),
            ("sles", Family::Suse),
            ("arch", Family::Arch),
        ];
        let found = families.into_iter().find(|(id, _)| self.is_like(id));
        found.map_or(Family::Other, |(_, family)| family)
    }

    fn is_like(&self, wanted: &str) -> bool {
        self.ids.iter().any(|id| id == wanted)
    }

    fn major_version(&self) -> u64 {
        version_numbers(&self.version).first().copied().unwrap_or(0)
    }

    fn uses_apt(&self) -> bool {
        matches!(self.family(), Family::Debian | Family::Ubuntu)
    }

    /// Amazon Linux 2 and EL 7 have no dnf.
    pub(crate) fn uses_yum(&self) -> bool {
        self.family() == Family::RedHat && matches!(self.major_version(), 2 | 7)
    }

    /// Whether NVIDIA's repository offers the driver in dnf's module streams.
    pub(crate) fn has_module_streams(&self) -> bool {
        self.family() == Family::RedHat && matches!(self.major_version(), 8 | 9 | 2023)
    }

    /// `packages` goes into the command unquoted.
    pub fn install(&self, packages: &str) -> Step {
        let command = match self.family() {
            Family::Debian | Family::Ubuntu => "apt install",
            Family::RedHat if self.uses_yum() => "yum install",
            Family::RedHat => "dnf install",
            Family::Suse => "zypper install",
            Family::Arch => "pacman -S",
            Family::Other => return Step::note(format!("install {packages}")),
        };
        Step::run(format!("sudo {command} {packages}"))
    }

    /// For the kernel `release`, whose flavour decides the package's name.
    pub fn install_headers(&self, release: &str) -> Step {
        let last_word = release.rsplit('-').next().unwrap_or_default();
        self.install(&quote(&match self.family() {
            Family::RedHat => rpm_headers(release),
            Family::Suse => format!("kernel-{last_word}-devel"),
            Family::Arch if ["lts", "zen", "hardened"].contains(&last_word) => {
                format!("linux-{last_word}-headers")
            }
            Family::Arch => "linux-headers".into(),
            _ if last_word == "pve" => format!("proxmox-headers-{release}"),
            _ => format!("linux-headers-{release}"),
        }))
    }

    /// The package is in NVIDIA's DOCA repository. `release` is that of the OFED that is installed.
    pub fn install_ofed_modules(&self, release: Option<&str>) -> Vec<Step> {
        /// DOCA 3.2 has this OFED, and no prebuilt modules.
        const FIRST_WITH_DKMS_RPM: [u64; 2] = [25, 10];
        let prebuilt = self.install(match self.family() {
            Family::RedHat => "kmod-mlnx-ofa_kernel",
            Family::Suse => "mlnx-ofa_kernel-kmp-default",
            _ => return vec![self.install("mlnx-ofed-kernel-dkms")],
        });
        let dkms = self.install("mlnx-ofa_kernel-dkms");
        match release.map(|release| version_numbers(release)[..] >= FIRST_WITH_DKMS_RPM[..]) {
            Some(true) => vec![dkms],
            Some(false) => vec![prebuilt],
            None => vec![
                dkms,
                Step::note("Or, before DOCA 3.2, and only for the stock kernel:"),
                prebuilt,
            ],
        }
    }

    pub fn install_rust_tool(&self, tool: RustTool) -> Step {
        let family = self.family();
        let is_debian_12 = family == Family::Debian && self.major_version() == 12;
        let is_old_ubuntu =
            family == Family::Ubuntu && version_numbers(&self.version) < vec![25, 10];
        self.install(match (tool, family) {
            (RustTool::Rustc, _) if is_old_ubuntu => "rustc-1.85",
            (RustTool::Rustc, _) if is_debian_12 => "rustc-web",
            (RustTool::Rustc, _) if self.uses_apt() => "rustc",
            (RustTool::Rustc, _) => "rust",
            (RustTool::CoreSource, _) if is_old_ubuntu => "rust-1.85-src",
            (RustTool::CoreSource, _) if is_debian_12 => "rust-web-src",
            (RustTool::CoreSource, _) => "rust-src",
            (RustTool::Bindgen, Family::RedHat) => "bindgen-cli",
            (RustTool::Bindgen, Family::Suse | Family::Arch) => "rust-bindgen",
            (RustTool::Bindgen, _) => "bindgen",
        })
    }

    /// libibverbs, with its providers.
    pub fn install_verbs(&self) -> Step {
        self.install(match self.family() {
            Family::Debian | Family::Ubuntu => "libibverbs1 ibverbs-providers",
            Family::RedHat | Family::Suse => "libibverbs",
            _ => "rdma-core",
        })
    }

    pub fn refresh_initramfs_and_reboot(&self) -> Step {
        let refresh = match self.family() {
            Family::Debian | Family::Ubuntu => "update-initramfs -u",
            Family::RedHat | Family::Suse => "dracut --force",
            Family::Arch => "mkinitcpio -P",
            Family::Other => return Step::note("Rebuild the initramfs, and reboot."),
        };
        Step::run(format!("sudo {refresh} && sudo reboot"))
    }

    /// Asks shim to enrol the key with which DKMS signs.
    pub fn enrol_dkms_key(&self) -> Step {
        Step::run(match self.family() {
            Family::Ubuntu => "sudo mokutil --import /var/lib/shim-signed/mok/MOK.der",
            _ => "sudo mokutil --import /var/lib/dkms/mok.pub",
        })
    }

    pub fn add_kernel_argument(&self, argument: &str) -> Step {
        match self.family() {
            Family::RedHat => {
                Step::run(format!("sudo grubby --update-kernel=ALL --args={argument}"))
            }
            Family::Debian | Family::Ubuntu => Step::run(format!(
                "echo 'GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX {argument}\"' | sudo install -D \
                 -m 644 /dev/stdin /etc/default/grub.d/gpudirect-{}.cfg && sudo update-grub",
                argument.split(['.', '=']).next().unwrap_or_default()
            )),
            _ => Step::note(format!("Add {argument} to the kernel's command line.")),
        }
    }
}

fn rpm_headers(release: &str) -> String {
    if let Some((release, flavour)) = release.split_once('+') {
        return format!("kernel-{flavour}-devel-{release}");
    }
    match version_numbers(release)[..] {
        // Only the first series of Amazon Linux 2023 has the plain name.
        [major, minor, ..] if release.contains(".amzn2023") && (major, minor) > (6, 1) => {
            format!("kernel{major}.{minor}-devel-{release}")
        }
        _ if release.contains("uek.") => format!("kernel-uek-devel-{release}"),
        _ => format!("kernel-devel-{release}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_headers_package_follows_the_kernels_flavour() {
        for (id, version, release, command) in [
            (
                "ubuntu",
                "24.04",
                "6.8.0-1-aws",
                "apt install linux-headers-6.8.0-1-aws",
            ),
            (
                "debian",
                "12",
                "6.8.12-4-pve",
                "apt install proxmox-headers-6.8.12-4-pve",
            ),
            (
                "rhel",
                "9.6",
                "5.14.0-5.el9",
                "dnf install kernel-devel-5.14.0-5.el9",
            ),
            (
                "rhel",
                "9.6",
                "5.14.0-5.el9+64k",
                "dnf install kernel-64k-devel-5.14.0-5.el9",
            ),
            (
                "fedora",
                "2",
                "5.10.2.amzn2",
                "yum install kernel-devel-5.10.2.amzn2",
            ),
            (
                "fedora",
                "2023",
                "6.1.2.amzn2023",
                "dnf install kernel-devel-6.1.2.amzn2023",
            ),
            (
                "fedora",
                "2023",
                "6.12.2.amzn2023",
                "dnf install kernel6.12-devel-6.12.2.amzn2023",
            ),
            (
                "sles",
                "15.6",
                "6.4.0-15-azure",
                "zypper install kernel-azure-devel",
            ),
        ] {
            let distro = Distro {
                ids: vec![id.into()],
                version: version.into(),
            };
            assert_eq!(
                distro.install_headers(release),
                Step::run(format!("sudo {command}"))
            );
        }
    }
}
