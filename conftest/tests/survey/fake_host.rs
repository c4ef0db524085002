// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Just enough of a host for discovery. In a path, `RELEASE` stands for the kernel's.

use crate::fake_module::Module;
use rs_peermem_host::options::Options;
use rs_peermem_host::survey::Survey;
use rs_peermem_host::{Diagnostic, Host};
use std::fs;
use std::path::Path;
use tempfile::TempDir;

pub use crate::fake_module::RELEASE;
pub const CORE_SYMVERS: &str = "\
0x00000001\tib_register_peer_memory_client\tcore/ib_uverbs\tEXPORT_SYMBOL\t
0x00000002\tib_unregister_peer_memory_client\tcore/ib_uverbs\tEXPORT_SYMBOL\t
";

pub const DMA_BUF_SYMVERS: &str = "\
0x00000003\tdma_buf_export\tvmlinux\tEXPORT_SYMBOL_GPL\tDMA_BUF
0x00000004\tib_umem_dmabuf_get\tcore/ib_uverbs\tEXPORT_SYMBOL\t
";

pub struct FakeHost(TempDir);

pub fn options(variables: &[(&str, &str)]) -> Result<Options, Diagnostic> {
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

    pub fn host(&self) -> Host {
        Host::new(self.0.path())
    }

    pub fn survey(&self, variables: &[(&str, &str)]) -> Result<Survey, Diagnostic> {
        Survey::of(&self.host(), &options(variables)?)
    }

    /// As the host itself knows it.
    pub fn path(&self, path: &str) -> String {
        format!("/{}", path.replace("RELEASE", RELEASE))
    }

    /// As the test knows it. Its directory is made.
    pub fn outer(&self, path: &str) -> String {
        let path = format!("{}{}", self.0.path().display(), self.path(path));
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        path
    }

    pub fn link(&self, path: &str, target: &str) {
        std::os::unix::fs::symlink(target.replace("RELEASE", RELEASE), self.outer(path)).unwrap();
    }

    pub fn write(&self, path: &str, content: &str) {
        fs::write(self.outer(path), content).unwrap();
    }

    pub fn remove(&self, dir: &str) {
        fs::remove_dir_all(self.outer(dir)).unwrap();
    }

    /// Returns its path.
    pub fn add_driver(&self, name: &str, licence: &str, release: &str) -> String {
        let module = Module {
            licence,
            release,
            ..Module::DRIVER
        };
        self.add_module(
            &format!("lib/modules/RELEASE/updates/dkms/{name}.ko"),
            &module,
        )
    }

    pub fn add_module(&self, path: &str, module: &Module) -> String {
        module.write(Path::new(&self.outer(path)));
        self.path(path)
    }

    pub fn add_source(&self, name: &str, version: &str) -> String {
        self.add_source_at(&format!("usr/src/{name}"), version)
    }

    pub fn add_source_at(&self, dir: &str, version: &str) -> String {
        let kbuild = format!("ccflags-y += -DNV_VERSION_STRING=\\\"{version}\\\"\n");
        self.write(&format!("{dir}/Kbuild"), &kbuild);
        self.write(&format!("{dir}/nvidia/nv-p2p.h"), "");
        self.write(&format!("{dir}/nvidia-peermem/peer_mem.h"), "");
        self.path(dir)
    }

    pub fn add_ofed(&self, place: &str) -> String {
        self.write(&format!("usr/src/{place}/Module.symvers"), CORE_SYMVERS);
        self.path(&format!("usr/src/{place}"))
    }

    #[track_caller]
    pub fn assert_refused(&self, variables: &[(&str, &str)], phrases: &[&str]) {
        assert_says(&self.survey(variables).unwrap_err(), phrases);
    }
}

#[track_caller]
pub fn assert_says(refusal: &Diagnostic, phrases: &[&str]) {
    let text = refusal.to_string();
    assert!(
        text.starts_with("error: ") && text.contains("\n  fix: # "),
        "{text}"
    );
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}
