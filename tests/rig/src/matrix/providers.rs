// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The GPU driver and OFED as DKMS packages, laid out as Debian's and NVIDIA's are. Their builds
//! only copy the doubles.

use crate::cache::CACHE;
use crate::doubles::Doubles;
use crate::kernel::Kernel;
use crate::provision::{self, NvidiaSource};
use crate::spec::{Driver, Spec, STOCK};
use crate::variant::Variant;
use anyhow::Result;
use check::command::run;
use std::path::{Path, PathBuf};
use xshell::{cmd, Shell};

pub const OFED: &str = "mlnx-ofed-kernel-dkms";

pub fn doubles(kernel: &Kernel, driver: Driver, variant: Variant) -> Result<Doubles> {
    let series = if kernel.release.starts_with("7.") {
        "7.3"
    } else {
        STOCK.series
    };
    let spec = Spec {
        series,
        driver,
        variant,
        ..STOCK
    };
    Doubles::build(kernel, &spec, &spec.nvidia_source()?)
}

/// Returns the package's file.
pub fn gpu_driver(kernels: &[&Kernel], driver: Driver, variant: Variant) -> Result<String> {
    let (source, name) = (
        variant.nvidia_source(&NvidiaSource::fetch()?)?,
        driver.package(),
    );
    let (package, rival) = match driver {
        Driver::Open => ("nvidia-open-kernel-dkms", "nvidia-kernel-dkms"),
        Driver::Proprietary => ("nvidia-kernel-dkms", "nvidia-open-kernel-dkms"),
    };
    let package = Package::new(package, name, &source.version)?;
    for file in ["Kbuild", "nvidia/nv-p2p.h", "nvidia-peermem/peer_mem.h"] {
        package.add(file, &std::fs::read(source.dir.join(file))?)?;
    }
    for kernel in kernels {
        let module = std::fs::read(doubles(kernel, driver, variant)?.gpu)?;
        package.add(&format!("{}/nvidia.ko", kernel.release), &module)?;
    }
    let rules = package.sh.read_file(provision::debian_rules()?)?;
    package.sh.write_file(
        "etc/modprobe.d/nvidia.conf",
        rules.replace("nvidia-current-open", name),
    )?;
    package.finish(
        "nvidia",
        &format!("DEST_MODULE_NAME[0]={name}"),
        &format!("Conflicts: {rival}\n"),
    )
}

/// Like the real one, it leaves its build's directory behind when it is removed.
pub fn ofed(kernels: &[&Kernel]) -> Result<String> {
    let package = Package::new(OFED, "mlnx-ofed-kernel", "25.10")?;
    let header = Variant::Debian.core_header(&NvidiaSource::fetch()?)?;
    package.add("include/rdma/peer_mem.h", header.as_bytes())?;
    for kernel in kernels {
        let (doubles, release) = (
            doubles(kernel, Driver::Open, Variant::Debian)?,
            &kernel.release,
        );
        package.add(
            &format!("{release}/sim_core.ko"),
            &std::fs::read(doubles.core())?,
        )?;
        package.add(
            &format!("{release}/Module.symvers"),
            doubles.symvers_of("sim_core")?.as_bytes(),
        )?;
    }
    let dir = "/usr/src/ofa_kernel/x86_64/$kernelver";
    let keep = format!("MAKE[0]+=\" && mkdir -p {dir} && cp -r include Module.symvers {dir}\"");
    package.finish("sim_core", &keep, "")
}

struct Package {
    sh: Shell,
    name: &'static str,
    dkms_name: &'static str,
    version: String,
}

impl Package {
    fn new(name: &'static str, dkms_name: &'static str, version: &str) -> Result<Self> {
        let (sh, dir) = (Shell::new()?, Path::new(CACHE).join("providers/stage"));
        sh.remove_path(&dir)?;
        sh.change_dir(sh.create_dir(dir)?);
        Ok(Self {
            sh,
            name,
            dkms_name,
            version: version.into(),
        })
    }

    /// To its source.
    fn add(&self, file: &str, content: &[u8]) -> Result<()> {
        let path: PathBuf = [
            "usr/src",
            &format!("{}-{}", self.dkms_name, self.version),
            file,
        ]
        .iter()
        .collect();
        Ok(self.sh.write_file(path, content)?)
    }

    fn finish(self, module: &str, more_for_dkms: &str, more_for_dpkg: &str) -> Result<String> {
        let Self {
            sh,
            name,
            dkms_name,
            version,
        } = &self;
        let settings = format!(
            "PACKAGE_NAME={dkms_name}\nPACKAGE_VERSION={version}\nAUTOINSTALL=yes\nCLEAN=true\n\
             MAKE[0]=\"cp $kernelver/* .\"\nBUILT_MODULE_NAME[0]={module}\n\
             DEST_MODULE_LOCATION[0]=/updates/dkms\n{more_for_dkms}\n"
        );
        self.add("dkms.conf", settings.as_bytes())?;
        let control = format!(
            "Package: {name}\nVersion: {version}\nArchitecture: amd64\nDepends: dkms\n\
             Maintainer: the rig\nDescription: a double\n{more_for_dpkg}"
        );
        sh.write_file("DEBIAN/control", control)?;
        // What dh_dkms writes comes to this.
        let install = format!(
            "/usr/lib/dkms/common.postinst {dkms_name} {version} /usr/share/{name} '' \"$2\""
        );
        sh.write_file("DEBIAN/postinst", format!("#!/bin/sh -e\n{install}\n"))?;
        sh.write_file(
            "DEBIAN/prerm",
            format!("#!/bin/sh -e\ndkms remove -m {dkms_name} -v {version} --all\n"),
        )?;
        run(cmd!(sh, "chmod 755 DEBIAN DEBIAN/postinst DEBIAN/prerm"))?;
        let file = format!("{CACHE}/providers/{name}_{version}.deb");
        run(cmd!(
            sh,
            "dpkg-deb -Znone --root-owner-group --build . {file}"
        ))
        .map(|_| file)
    }
}
