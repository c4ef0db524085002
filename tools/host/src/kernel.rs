// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The kernel that the module is for.

use crate::distro::Distro;
use crate::modules::Modules;
use crate::operators::Operator;
use crate::options::Options;
use crate::symvers::{self, Export};
use crate::{file_name, Diagnostic, Host};
use std::env;
use std::path::{Path, PathBuf};

const GNU_TOOLS: [&str; 3] = ["gcc", "as", "ld"];
const LLVM_TOOLS: [&str; 6] = [
    "clang",
    "ld.lld",
    "llvm-ar",
    "llvm-nm",
    "llvm-objcopy",
    "llvm-strip",
];

#[derive(Debug)]
pub struct Kernel {
    /// As `uname -r` gives it.
    pub release: String,
    /// The headers, where Kbuild starts.
    pub dir: PathBuf,
    pub exports: Vec<Export>,
    pub(crate) config: String,
}

impl Kernel {
    pub(crate) fn find(host: &Host, options: &Options) -> Result<Self, Diagnostic> {
        let kernel = match &options.kdir {
            Some(dir) => Self::read(host, dir).map_err(|evidence| {
                let remedy = "set KDIR to a directory like /lib/modules/RELEASE/build";
                Diagnostic::new("KDIR holds no kernel headers", [evidence], remedy)
            })?,
            None => Self::installed(host, options.kver.clone())?,
        };
        match &options.kver {
            Some(wanted) if *wanted != kernel.release => Err(Diagnostic::new(
                format!("the kernel headers are not those of {wanted}"),
                [format!(
                    "{} is for {}",
                    kernel.dir.display(),
                    kernel.release
                )],
                "give only one of KVER and KDIR",
            )),
            _ => Ok(kernel),
        }
    }

    /// Whether `CONFIG_<option>` is `y`.
    pub fn has(&self, option: &str) -> bool {
        self.value(option) == Some("y")
    }

    /// The value of `CONFIG_<option>`.
    pub fn value(&self, option: &str) -> Option<&str> {
        let key = format!("CONFIG_{option}=");
        let value = self
            .config
            .lines()
            .find_map(|line| line.strip_prefix(&key))?;
        Some(value.trim_matches('"'))
    }

    /// As `uname -m` gives it, if it is one that the module builds for.
    pub fn arch(&self) -> Option<&'static str> {
        let is_arm64 = self.has("ARM64") && !self.has("CPU_BIG_ENDIAN");
        [("x86_64", self.has("X86_64")), ("aarch64", is_arm64)]
            .into_iter()
            .find_map(|(arch, is_it)| is_it.then_some(arch))
    }

    /// The same, if it is not this machine's.
    fn foreign_arch(&self) -> Option<&'static str> {
        self.arch().filter(|arch| *arch != env::consts::ARCH)
    }

    /// The compilers and linkers that Kbuild may run for it, unless the user names others.
    pub fn programs(&self) -> Vec<String> {
        let mut programs = Vec::from(GNU_TOOLS.map(String::from));
        if let Some(prefix) = self.foreign_arch().map(cross_prefix) {
            programs.extend(GNU_TOOLS.map(|tool| format!("{prefix}{tool}")));
        }
        if self.has("CC_IS_CLANG") {
            programs.extend(LLVM_TOOLS.map(String::from));
        }
        programs
    }

    /// The programs of the gcc-toolset that has the kernel's version of gcc, if that is installed.
    /// Oracle builds UEK with one, and the system's older gcc does not know that kernel's flags.
    pub fn gcc_toolset(&self, host: &Host) -> Option<PathBuf> {
        let major = self.value("GCC_VERSION")?.parse::<u32>().ok()? / 10_000;
        let dir = PathBuf::from(format!("/opt/rh/gcc-toolset-{major}/root/usr/bin"));
        host.is_file(dir.join("gcc")).then_some(dir)
    }

    /// What Kbuild needs, to use the kind of compiler that built the kernel. The user's own
    /// variables come first.
    pub fn toolchain(&self) -> Vec<String> {
        let mut variables = Vec::new();
        let is_clangs = self.has("CC_IS_CLANG");
        let is_llvms = is_clangs && self.has("LD_IS_LLD");
        if is_llvms {
            variables.push(("LLVM", "1".to_owned()));
        } else if is_clangs {
            variables.push(("CC", "clang".to_owned()));
        }
        if let Some(arch) = self.foreign_arch() {
            variables.push(("ARCH", arch.replace("aarch64", "arm64")));
            variables.extend((!is_llvms).then(|| ("CROSS_COMPILE", cross_prefix(arch))));
        }
        variables.retain(|(name, _)| env::var_os(name).is_none());
        let words = variables
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        words.collect()
    }

    /// Refuses a kernel on which the module would build and then misbehave.
    pub(crate) fn check_supported(&self) -> Result<(), Diagnostic> {
        let refuse = |problem: &str, evidence: String| {
            let evidence = format!("kernel {} {evidence}", self.release);
            Err(Diagnostic::new(
                problem,
                [evidence],
                "use a distribution's stock kernel for x86-64 or arm64",
            ))
        };
        if self.arch().is_none() {
            return refuse(
                "rs_peermem builds only for x86-64 and little-endian arm64",
                "is for neither".into(),
            );
        }
        let layouts = "rs_peermem does not support randomised struct layouts";
        let calls = "rs_peermem does not support kernel control-flow integrity";
        for (option, problem) in [
            ("RANDSTRUCT", layouts),
            ("GCC_PLUGIN_RANDSTRUCT", layouts),
            ("CFI", calls),
            ("CFI_CLANG", calls),
        ] {
            if self.has(option) {
                return refuse(problem, format!("has CONFIG_{option}"));
            }
        }
        Ok(())
    }

    fn installed(host: &Host, release: Option<String>) -> Result<Self, Diagnostic> {
        let release = &release.map_or_else(|| host.running_kernel(), Ok)?;
        let modules = Modules::parent(host);
        // An Operator's container installs the headers that it builds its driver with.
        let in_containers = [Operator::Gpu, Operator::Network]
            .into_iter()
            .flat_map(|operator| {
                let sources = Path::new(operator.root()).join("usr/src");
                [
                    format!("linux-headers-{release}"),
                    format!("kernels/{release}"),
                ]
                .map(|dir| sources.join(dir))
            });
        let of_host = Self::read(host, &modules.join(release).join("build"));
        let found = in_containers.fold(of_host, |found, dir| {
            found.or_else(|reason| Self::read(host, &dir).or(Err(reason)))
        });
        found.map_err(|evidence| {
            let others = host
                .entries(modules)
                .into_iter()
                .filter(|dir| host.is_file(dir.join("build/.config")) && !dir.ends_with(release))
                .map(|dir| format!("there are headers for {}", file_name(&dir)));
            Diagnostic::new(
                format!("found no headers for kernel {release}"),
                [evidence].into_iter().chain(others),
                "set KVER or KDIR, or install the headers",
            )
            .step(Distro::of(host).install_headers(release))
        })
    }

    fn read(host: &Host, dir: &Path) -> Result<Self, String> {
        let blame = |name: &str, error| format!("{}: {error}", dir.join(name).display());
        let text = |name: &str| host.text(dir.join(name)).map_err(|e| blame(name, e));
        let config = text(".config")?;
        let header = text("include/generated/utsrelease.h")?;
        let release = header
            .split('"')
            .nth(1)
            .ok_or("utsrelease.h names no release")?;
        Ok(Self {
            release: release.to_owned(),
            dir: dir.to_owned(),
            exports: symvers::read(host, dir).map_err(|error| blame("Module.symvers", error))?,
            config,
        })
    }
}

fn cross_prefix(arch: &str) -> String {
    format!("{arch}-linux-gnu-")
}
