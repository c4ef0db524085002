// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Just enough of a host for discovery. In a path, `RELEASE` stands for the kernel's.

use conftest::{Host, Options, Refusal, Survey};
use std::fs;
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;

pub const RELEASE: &str = "6.12.0-amd64";
pub const CORE_SYMVERS: &str = "\
0x00000001\tib_register_peer_memory_client\tcore/ib_uverbs\tEXPORT_SYMBOL\t
0x00000002\tib_unregister_peer_memory_client\tcore/ib_uverbs\tEXPORT_SYMBOL\t
";

pub const DMA_BUF_SYMVERS: &str = "\
0x00000003\tdma_buf_export\tvmlinux\tEXPORT_SYMBOL_GPL\tDMA_BUF
0x00000004\tib_umem_dmabuf_get\tcore/ib_uverbs\tEXPORT_SYMBOL\t
";

pub struct FakeHost(TempDir);

pub fn options(variables: &[(&str, &str)]) -> Result<Options, Refusal> {
    Options::from_variables(|name| {
        variables
            .iter()
            .find(|(key, _)| *key == name)
            .map(|(_, value)| value.into())
    })
}

impl FakeHost {
    /// With the open driver and OFED.
    pub fn debian() -> Self {
        let host = Self(TempDir::new().unwrap());
        host.write("proc/sys/kernel/osrelease", &format!("{RELEASE}\n"));
        host.write("lib/modules/RELEASE/build/.config", "CONFIG_X86_64=y\n");
        host.write("lib/modules/RELEASE/build/Module.symvers", "");
        let header = format!("#define UTS_RELEASE \"{RELEASE}\"\n");
        host.write(
            "lib/modules/RELEASE/build/include/generated/utsrelease.h",
            &header,
        );
        host.add_driver("nvidia-current-open", "Dual MIT/GPL", RELEASE);
        host.add_source("nvidia-current-open-550.1", "550.1");
        host.add_ofed("ofa_kernel/x86_64/RELEASE");
        host
    }

    pub fn survey(&self, variables: &[(&str, &str)]) -> Result<Survey, Refusal> {
        Survey::of(&Host::new(self.0.path()), &options(variables)?)
    }

    pub fn path(&self, path: &str) -> String {
        format!(
            "{}/{}",
            self.0.path().display(),
            path.replace("RELEASE", RELEASE)
        )
    }

    pub fn write(&self, path: &str, content: &str) {
        let path = self.path(path);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn remove(&self, dir: &str) {
        fs::remove_dir_all(self.path(dir)).unwrap();
    }

    /// Assembles a module with two exports, of which one is nv-p2p's. Returns its path.
    pub fn add_driver(&self, name: &str, licence: &str, release: &str) -> String {
        let source = format!(
            r#"
            .section .modinfo, "a"
            .asciz "name=nvidia", "version=550.1", "license={licence}", "vermagic={release} SMP"
            .section __ksymtab_strings, "a"
            first: .asciz "nvidia_get_rm_ops"
            second: .asciz "nvidia_p2p_get_pages"
            .section __ksymtab_gpl, "a"
            .long 0, first - ., 0, 0, second - ., 0
            .section __kcrctab_gpl, "a"
            .long 0xffffffff, 0x12345678
            "#
        );
        let module = format!("lib/modules/RELEASE/updates/dkms/{name}.ko");
        self.write("driver.s", &source);
        self.write(&module, "");
        run("as", &[&self.path("driver.s"), "-o", &self.path(&module)]);
        self.path(&module)
    }

    pub fn compress_driver(&self, program: &str) {
        let module = self.path("lib/modules/RELEASE/updates/dkms/nvidia-current-open.ko");
        run(program, &["--keep", &module]);
        fs::remove_file(module).unwrap();
    }

    pub fn add_source(&self, name: &str, version: &str) -> String {
        let kbuild = format!("ccflags-y += -DNV_VERSION_STRING=\\\"{version}\\\"\n");
        self.write(&format!("usr/src/{name}/Kbuild"), &kbuild);
        self.write(&format!("usr/src/{name}/nvidia/nv-p2p.h"), "");
        self.write(&format!("usr/src/{name}/nvidia-peermem/peer_mem.h"), "");
        self.path(&format!("usr/src/{name}"))
    }

    pub fn add_ofed(&self, place: &str) -> String {
        self.write(&format!("usr/src/{place}/Module.symvers"), CORE_SYMVERS);
        self.path(&format!("usr/src/{place}"))
    }
}

fn run(program: &str, arguments: &[&str]) {
    assert!(Command::new(program)
        .args(arguments)
        .status()
        .expect(program)
        .success());
}
