// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A whole Debian system, to be administered through chroot and booted with systemd.
//!
//! dpkg, DKMS and the compilers run at the host's speed. Only the boots are emulated, and they
//! have the system's files over 9p.

use crate::arch::{Arch, Iommu};
use crate::cache::{cached, CACHE};
use crate::doubles::Doubles;
use crate::initramfs;
use crate::kernel::Kernel;
use crate::programs::Programs;
use crate::vm::{Boot, Guest, Pcie};
use crate::{provision, scenarios};
use anyhow::{ensure, Context, Result};
use check::command::{run, step};
use std::path::{Path, PathBuf};
use xshell::{cmd, Cmd, Shell, TempDir};

/// It has no compiler.
const PACKAGES: &str = "busybox,ca-certificates,ibverbs-providers,iproute2,kmod,libibumad3,\
                        libpci3,librdmacm1,linux-base,systemd-sysv,udev";
const BOOT_SECONDS: usize = 3600;
const SCENARIO: &str = "a_boot_ends_as_the_step_expects";

/// Its changes are in memory, and end with it.
pub struct System {
    pub root: PathBuf,
    /// For each boot, beside the usual ones.
    pub kernel_arguments: &'static str,
    pub qemu_arguments: Vec<String>,
    /// Booted in place of the kernel's own image.
    pub image: Option<PathBuf>,
    sh: Shell,
    _changes: TempDir,
}

impl System {
    pub fn new(suite: &str) -> Result<Self> {
        let title = format!("Making a Debian {suite} system");
        let base = cached(&format!("system-{suite}"), &title, |sh| {
            provision::install(provision::MMDEBSTRAP)?;
            let mirror = provision::mirror()?;
            let mut sources = vec![format!("deb {mirror} {suite} main")];
            sources.extend(
                (suite == "trixie").then(|| format!("deb {mirror} {suite}-backports main")),
            );
            let settings = [
                "APT::Install-Recommends \"false\"",
                "APT::Sandbox::User \"root\"",
            ];
            let settings = settings.map(|it| format!("--aptopt={it}"));
            // Debian 11's installer merges /usr, and mmdebstrap alone does not.
            let merge = (suite == "bullseye").then_some("--include=usrmerge");
            let make = cmd!(
                sh,
                "mmdebstrap --mode=root --variant=apt --include={PACKAGES} {merge...} {settings...}
                 --dpkgopt=force-unsafe-io {suite} root {sources...}"
            );
            run(make).map(drop)
        })?;

        let sh = Shell::new()?;
        let changes = sh.create_temp_dir()?;
        sh.change_dir(changes.path());
        let [root, upper, work] = ["root", "upper", "work"].map(|name| changes.path().join(name));
        run(cmd!(sh, "mkdir {root} {upper} {work}"))?;
        run(cmd!(
            sh,
            "mount -t overlay system -o lowerdir={base}/root,upperdir={upper},workdir={work}
             {root}"
        ))?;
        let system = Self {
            root,
            kernel_arguments: "",
            qemu_arguments: Vec::new(),
            image: None,
            sh,
            _changes: changes,
        };

        let (sh, root) = (&system.sh, &system.root);
        let debs = sh.create_dir(Path::new(CACHE).join("debs/partial"))?;
        sh.create_dir(root.join("cache"))?;
        run(cmd!(
            sh,
            "mount --bind {debs}/.. {root}/var/cache/apt/archives"
        ))?;
        for dir in ["/dev", "/proc", CACHE] {
            run(cmd!(sh, "mount --rbind {dir} {root}{dir}"))?;
        }
        for file in [
            "hosts",
            "resolv.conf",
            "ssl/certs/ca-certificates.crt",
            "apt/apt.conf.d/90host",
        ] {
            run(cmd!(
                sh,
                "cp --remove-destination /etc/{file} {root}/etc/{file}"
            ))?;
        }
        system.run("apt-get update --error-on=any")?;
        Ok(system)
    }

    fn command(&self, script: &str) -> Cmd<'_> {
        let root = &self.root;
        cmd!(
            self.sh,
            "chroot {root} env -u CARGO_TARGET_DIR HOME=/root INITRD=No sh -ec {script}"
        )
    }

    /// Returns all that `script` printed.
    pub fn run(&self, script: &str) -> Result<String> {
        run(self.command(script))
    }

    /// `apt-get` must succeed. Returns all that it printed.
    pub fn apt(&self, arguments: &str) -> Result<String> {
        let names = arguments
            .split(' ')
            .map(|word| word.rsplit('/').next().unwrap_or(word));
        let title = format!("  apt-get {}", names.collect::<Vec<_>>().join(" "));
        step(&title, || self.run(&format!("apt-get -y {arguments}")))
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    /// The name of the module that is installed for `release`, or `none`.
    pub fn module_name(&self, release: &str) -> Result<String> {
        let script = format!("modinfo -k {release} -F name rs_peermem 2>/dev/null || echo none");
        Ok(self.run(&script)?.trim().into())
    }

    /// A later DKMS keeps here what a build under `dkms autoinstall` prints.
    pub fn make_log(&self, release: &str) -> Result<String> {
        self.run(&format!(
            "cat /var/lib/dkms/rs-peermem/*.*/{release}/*/log/make.log"
        ))
    }

    pub fn expect_no_file_of_ours(&self) -> Result<()> {
        let left = self.run("find /boot /etc /usr /var /run -xdev -name '*rs?peermem*'")?;
        ensure!(left.is_empty(), "these are left:\n{left}");
        Ok(())
    }

    /// Adds what stands for hardware: the bus, the NIC, and the programs that use them.
    pub fn add_hardware(&self, kernel: &Kernel, doubles: &Doubles) -> Result<()> {
        let (sh, release) = (&self.sh, &kernel.release);
        let programs = Programs::get(Arch::X86_64, scenarios::named(SCENARIO)?[0].group.needs)?;
        let modules =
            sh.create_dir(self.path(&format!("usr/lib/modules/{release}/updates/rig")))?;
        doubles
            .others()
            .try_for_each(|module| sh.copy_file(module, &modules))?;
        let bin = sh.create_dir(self.path("usr/local/bin"))?;
        for program in &programs.others {
            sh.copy_file(program, &bin)?;
        }
        self.add_scenarios(&programs)?;
        sh.copy_file("/src/tests/guest/after-boot", &bin)?;
        sh.copy_file(
            "/src/tests/guest/rig.service",
            self.path("etc/systemd/system"),
        )?;
        let libraries = self.path("usr/lib/x86_64-linux-gnu");
        sh.copy_file(programs.libcuda_dir.join("libcuda.so.1"), &libraries)?;
        sh.copy_file(
            programs.provider.as_ref().context("no NIC")?,
            libraries.join("libibverbs/librxe-rdmav34.so"),
        )?;
        self.run(&format!(
            "systemctl enable rig; [ ! -d /lib/modules/{release}/kernel ] || depmod {release}"
        ))
        .map(drop)
    }

    /// They bring their own libraries, since the system's may be older.
    fn add_scenarios(&self, programs: &Programs) -> Result<()> {
        let sh = Shell::new()?;
        sh.change_dir(sh.create_dir(self.path("opt/rig"))?);
        sh.copy_file(&programs.guest, ".")?;
        let files = vec![programs.guest.clone()];
        initramfs::add_libraries(&sh, Arch::X86_64, files, &programs.libcuda_dir)?;
        let (dir, wrapper) = (
            "/opt/rig/usr/lib/x86_64-linux-gnu",
            self.path("usr/local/bin/guest"),
        );
        let script = format!(
            "#!/bin/sh\nexec {dir}/ld-linux-x86-64.so.2 --library-path {dir} /opt/rig/guest \"$@\"\n"
        );
        sh.write_file(&wrapper, script)?;
        run(cmd!(sh, "chmod +x {wrapper}")).map(drop)
    }

    /// Boots, and expects the module to load with `backend`, or else the journal to have `reason`.
    pub fn boot(
        &self,
        step_name: &str,
        kernel: &Kernel,
        backend: &str,
        reason: &str,
    ) -> Result<()> {
        let nic = if kernel.rxe.is_some() { "yes" } else { "no" };
        let settings = format!(
            "RIG_NIC={nic}\nRIG_BACKEND={backend}\nRIG_REASON=\"{reason}\"\nSCENARIO={SCENARIO}\n"
        );
        self.sh.write_file(self.path("etc/rig"), settings)?;
        let guest = Guest {
            name: format!("system/{}", step_name.replace(' ', "_")),
            arch: Arch::X86_64,
            kernel: self.image.clone().map_or_else(|| kernel.image(), Ok)?,
            arguments: format!(
                "systemd.show_status=no systemd.mask=getty.target {}",
                self.kernel_arguments
            ),
            qemu_arguments: [share_as_root(&self.root), self.qemu_arguments.clone()].concat(),
            counts_instructions: false,
            iommu: Iommu::Translating,
            pcie: Pcie::RootBus,
            memory: "2G",
            seconds: BOOT_SECONDS,
            scenarios: vec![SCENARIO.into()],
        };
        let boot = Boot::prepare(guest, |archive| {
            initramfs_for_9p(Arch::X86_64, kernel, archive)
        })?;
        step(
            &format!("  Booting {}, expecting {backend}", kernel.release),
            || {
                boot.run()
                    .pop()
                    .context("no outcome")?
                    .1
                    .context(step_name.to_owned())
                    .map(drop)
            },
        )
    }
}

impl Drop for System {
    /// Or else the directory would be deleted with the cache still inside it.
    fn drop(&mut self) {
        let root = &self.root;
        if let Err(error) = run(cmd!(self.sh, "umount --lazy {root}")) {
            eprintln!("{error}");
            std::process::exit(1);
        }
    }
}

/// For QEMU.
pub fn share_as_root(dir: &Path) -> Vec<String> {
    let options = "mount_tag=root,security_model=passthrough,multidevs=remap";
    vec![
        "-virtfs".into(),
        format!("local,path={},{options}", dir.display()),
    ]
}

/// It mounts that share, and runs its `/sbin/init`.
pub fn initramfs_for_9p(arch: Arch, kernel: &Kernel, archive: &Path) -> Result<()> {
    let sh = Shell::new()?;
    let dir = sh.create_temp_dir()?;
    sh.change_dir(dir.path());
    let busybox = arch.root()?.join("usr/bin/busybox");
    sh.copy_file(&busybox, sh.create_dir("usr/bin")?)?;
    initramfs::add_libraries(&sh, arch, vec![busybox], dir.path())?;

    let release = &kernel.release;
    let needs = run(cmd!(
        sh,
        "modprobe -S {release} --show-depends -a virtio_pci 9pnet_virtio 9p"
    ))?;
    let mut init = String::from("#!/usr/bin/busybox sh\n");
    for module in needs
        .lines()
        .filter_map(|line| line.strip_prefix("insmod "))
    {
        let (module, name) = (
            module.trim(),
            rs_peermem_host::file_name(module.trim().as_ref()),
        );
        if !init.contains(&format!(" /{name}\n")) {
            sh.copy_file(module, &name)?;
            init += &format!("/usr/bin/busybox insmod /{name}\n");
        }
    }
    init += "/usr/bin/busybox mount -t 9p -o trans=virtio,msize=512000,cache=loose root /root\n";
    sh.write_file(
        "init",
        init + "exec /usr/bin/busybox switch_root /root /sbin/init\n",
    )?;
    sh.create_dir("root")?;
    run(cmd!(sh, "chmod +x init"))?;
    initramfs::pack(&sh, archive)
}
