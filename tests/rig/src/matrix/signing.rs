// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Secure Boot beside a precompiled GPU driver, with real firmware, shim and signatures.

use super::system::System;
use super::{providers, release, Cell};
use crate::cache::cached;
use crate::kernel::Kernel;
use crate::provision::{self, NvidiaSource};
use crate::spec::Driver;
use crate::variant::Variant;
use anyhow::{ensure, Result};
use check::command::{expect_all, run};
use std::path::PathBuf;
use xshell::{cmd, Shell};

const OVMF: &str = "/usr/share/OVMF";
/// The owner of the keys that are enrolled. Any will do.
const GUID: &str = "00000000-0000-4000-8000-000000000001";

pub fn cells() -> Vec<Cell> {
    let title = "Secure Boot, with a precompiled driver";
    vec![Cell::new("release_under_secure_boot", title, secure_boot)]
}

fn secure_boot() -> Result<String> {
    provision::install("ovmf python3-virt-firmware sbsigntool systemd-ukify")?;
    let shim = cached("shim", "Fetching shim", |sh| {
        provision::unpack(sh, "shim-signed")
    })?;
    let (sh, kernel) = (Shell::new()?, Kernel::install("6.12")?);
    let mut system = with_a_precompiled_driver(&kernel)?;

    let variables = system.path("root/variables.fd");
    let enrol = |keys: &[&str], system: &System| {
        let keys = keys
            .iter()
            .map(|key| system.path(key).display().to_string());
        let keys = keys.flat_map(|key| ["--add-mok".into(), GUID.into(), key]);
        run(cmd!(
            sh,
            "virt-fw-vars --input {OVMF}/OVMF_VARS_4M.ms.fd --output {variables} {keys...}"
        ))
    };
    let firmware = format!(
        "-machine smm=on -global driver=cfi.pflash01,property=secure,value=on \
         -drive if=pflash,format=raw,readonly=on,file={OVMF}/OVMF_CODE_4M.secboot.fd \
         -drive if=pflash,format=raw,file={} -shim {}/usr/lib/shim/shimx64.efi.signed",
        variables.display(),
        shim.display()
    );
    system.qemu_arguments = firmware.split(' ').map(Into::into).collect();
    system.kernel_arguments = "module.sig_enforce=1";
    system.image = Some(image_for_shim(&system, &kernel)?);

    let module = system.run(&format!("modinfo -k {} -n rs_peermem", kernel.release))?;
    let module = module.trim();
    // strip drops the signature.
    system.run(&format!(
        "cd /root; cp {module} signed; xz -dc signed >unsigned; strip -g unsigned
         xz --check=crc32 --lzma2=dict=1MiB -c unsigned >{module}"
    ))?;
    enrol(&["root/vendor.der"], &system)?;
    system.boot("unsigned", &kernel, "nvidias-by-the-unit", " is not signed")?;

    system.run(&format!("cp /root/signed {module}"))?;
    let reason = "is not enrolled";
    system.boot(
        "signed by a key that is not enrolled",
        &kernel,
        "nvidias-by-the-unit",
        reason,
    )?;

    enrol(&["root/vendor.der", "var/lib/dkms/mok.pub"], &system)?;
    system.boot("signed by an enrolled key", &kernel, "peer-memory", "")?;
    Ok(
        "Fell back on NVIDIA's module until DKMS's key was enrolled; ran perftest | OVMF, \
         shim and Debian 13's kernel"
            .into(),
    )
}

/// Shim starts only an image with an SBAT section. GRUB has one, but QEMU boots without GRUB. So
/// the kernel is given the section, and is signed again by the vendor's key.
fn image_for_shim(system: &System, kernel: &Kernel) -> Result<PathBuf> {
    let sh = Shell::new()?;
    sh.change_dir(system.path("root"));
    sh.copy_file(kernel.image()?, "vmlinuz")?;
    run(cmd!(sh, "sbattach --remove vmlinuz"))?;
    run(cmd!(
        sh,
        "openssl x509 -inform DER -in vendor.der -out vendor.pem"
    ))?;
    let sbat = "sbat,1,SBAT Version,sbat,1,none";
    run(cmd!(
        sh,
        "ukify build --stub vmlinuz --sbat {sbat} --output vmlinuz.signed
         --secureboot-private-key vendor.key --secureboot-certificate vendor.pem"
    ))?;
    Ok(system.path("root/vmlinuz.signed"))
}

/// The doubles are signed by a vendor's key, and rs_peermem is built by DKMS.
fn with_a_precompiled_driver(kernel: &Kernel) -> Result<System> {
    let (system, release) = (System::new("trixie")?, &kernel.release);
    system.apt(&format!("install {} openssl xz-utils", kernel.packages()?))?;
    let doubles = providers::doubles(kernel, Driver::Open, Variant::Debian)?;
    system.add_hardware(kernel, &doubles)?;
    let dir = format!("/lib/modules/{release}/updates");
    let control = doubles.control.display();
    let (gpu, core) = (doubles.gpu.display(), doubles.core());
    system.run(&format!(
        "cp {gpu} {} {control} {dir}; cd /root
         openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=vendor -keyout vendor.key \
             -outform DER -out vendor.der
         for it in $(find {dir} -name '*.ko'); do
             /lib/modules/{release}/build/scripts/sign-file sha256 vendor.key vendor.der $it
         done
         depmod {release}",
        core.display()
    ))?;

    let said = system.apt(&format!("install {}", release::paths("_amd64.deb")?))?;
    let source = NvidiaSource::fetch()?;
    let place = format!("/usr/src/nvidia-source-{}", source.version);
    expect_all(&said, &["found no source", &place])?;
    ensure!(!said.contains("kernel-dkms"), "{said}");
    let said = system.run(&format!(
        "mkdir {place}; cp -R {} {place}/kernel-open; /usr/libexec/rs-peermem/setup sync",
        source.dir.display()
    ))?;
    expect_all(&said, &["installed for kernel"]).map(|()| system)
}
