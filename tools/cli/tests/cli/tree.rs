// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A host's files, and the program's verdict on them. In a path, `RELEASE` is the kernel's.

use crate::fake_module::Module;
use crate::record;
use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_rs-peermem");
pub const GPU: &str = "0000:03:00.0";
pub const NIC: &str = "0000:04:00.0";
/// The root port, the switch, and the switch's ports above the GPU and the NIC.
pub const BRIDGES: [&str; 4] = [
    "0000:00:01.0",
    "0000:01:00.0",
    "0000:02:00.0",
    "0000:02:01.0",
];
pub const CORE_SYMVERS: &str = "\
0x00000001\tib_register_peer_memory_client\tib_uverbs\tEXPORT_SYMBOL\t
0x00000002\tib_unregister_peer_memory_client\tib_uverbs\tEXPORT_SYMBOL\t
";
pub const STUB: Module = Module {
    imports: &[],
    ..Module::CLIENT
};

pub struct Tree {
    dir: TempDir,
    pub release: &'static str,
}

pub fn stdout(output: &Output) -> String {
    String::from_utf8(output.stdout.clone()).unwrap()
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}

impl Tree {
    /// With no device, and no module loaded.
    pub fn bare(os_release: &str, release: &'static str) -> Self {
        let tree = Self {
            dir: TempDir::new().unwrap(),
            release,
        };
        for dir in [
            "sys/bus/pci/devices",
            "sys/class",
            "usr/src",
            "usr/bin",
            "lib/modules/RELEASE/kernel",
        ] {
            fs::create_dir_all(tree.path(dir)).unwrap();
        }
        tree.write("etc/os-release", os_release);
        tree.write("proc/sys/kernel/osrelease", &format!("{release}\n"));
        tree.write("proc/sys/kernel/arch", "x86_64\n");
        tree.write("proc/modules", "");
        tree.write("proc/kallsyms", "ffffffff81000000 T _text\n");
        tree.write(
            "proc/self/limits",
            "Max locked memory         unlimited            unlimited            bytes\n",
        );
        tree.write("sys/kernel/mm/ksm/run", "0");
        tree
    }

    /// A GPU and a NIC under one switch, with the kernel's own RDMA stack.
    pub fn stock(os_release: &str, release: &'static str, is_open: bool) -> Self {
        let tree = Self::bare(os_release, release);
        let [port, switch, left, right] = BRIDGES;
        tree.add_gpu(
            &["pci0000:00", port, switch, left, GPU],
            0x2330,
            "NVIDIA H100",
        );
        tree.add_nic(
            &["pci0000:00", port, switch, right, NIC],
            "mlx5_0",
            "mlx5_core",
        );
        let (taint, licence) = if is_open {
            ("(OE)", "Dual MIT/GPL")
        } else {
            ("(POE)", "NVIDIA")
        };
        tree.load("nvidia", "-", taint);
        tree.write("sys/module/nvidia/version", "550.1\n");
        tree.add_module(
            "updates/dkms/nvidia.ko.xz",
            Module {
                licence,
                ..Module::DRIVER
            },
        );
        tree.load("ib_uverbs", "mlx5_ib,", "");
        tree.load("ib_core", "mlx5_ib,ib_uverbs,", "");
        tree.append(
            "proc/kallsyms",
            "ffffffffc0a00000 T ib_umem_dmabuf_get\t[ib_uverbs]\n",
        );
        tree
    }

    pub fn debian() -> Self {
        Self::stock("ID=debian\nVERSION_ID=\"13\"\n", "6.12.0-amd64", true)
    }

    /// The same with OFED running, and rs_peermem installed but not loaded.
    pub fn idle() -> Self {
        Self::debian().with_ofed()
    }

    pub fn with_ofed(self) -> Self {
        let tree = self;
        tree.install_ofed();
        tree.append(
            "proc/kallsyms",
            "ffffffffc0a00100 T ib_register_peer_memory_client\t[ib_uverbs]\n",
        );
        tree.add_module("updates/dkms/rs_peermem.ko.xz", Module::CLIENT);
        tree
    }

    pub fn healthy() -> Self {
        Self::idle().with_client()
    }

    pub fn with_client(self) -> Self {
        let tree = self;
        tree.load("nvidia_peermem", "-", "(OE)");
        tree.write("proc/driver/rs_peermem/status", "backends=peer-memory\n");
        tree.write("sys/kernel/mm/memory_peers/nv_mem/version", "0.1.0");
        tree.link(
            "usr/lib/systemd/system/multi-user.target.wants/rs-peermem.service",
            "../rs-peermem.service",
        );
        tree
    }

    pub fn install_ofed(&self) {
        self.write("usr/bin/ofed_info", "");
        self.write(
            "usr/src/ofa_kernel/x86_64/RELEASE/Module.symvers",
            CORE_SYMVERS,
        );
        self.add_module("updates/dkms/ib_core.ko", Module::CORE);
    }

    pub fn root(&self) -> &Path {
        self.dir.path()
    }

    pub fn path(&self, path: &str) -> PathBuf {
        let path = self.root().join(path.replace("RELEASE", self.release));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::write(self.path(path), text).unwrap();
    }

    pub fn append(&self, path: &str, text: &str) {
        self.write(path, &(fs::read_to_string(self.path(path)).unwrap() + text));
    }

    pub fn link(&self, path: &str, target: &str) {
        let _ = fs::remove_file(self.path(path));
        std::os::unix::fs::symlink(target, self.path(path)).unwrap();
    }

    pub fn remove(&self, path: &str) {
        fs::remove_file(self.path(path))
            .or_else(|_| fs::remove_dir_all(self.path(path)))
            .unwrap();
    }

    pub fn load(&self, module: &str, users: &str, taint: &str) {
        self.append(
            "proc/modules",
            &format!("{module} 4096 1 {users} Live 0xffffffffc0a00000 {taint}\n"),
        );
    }

    pub fn add_module(&self, file: &str, module: Module) -> PathBuf {
        let path = self.path(&format!("lib/modules/RELEASE/{file}"));
        Module {
            release: self.release,
            ..module
        }
        .write(&path);
        path
    }

    /// `chain` runs from the root complex to the device.
    pub fn add_device(&self, chain: &[&str], files: &[(&str, &str)], driver: &str) {
        for end in 2..=chain.len() {
            let dir = format!("sys/devices/{}", chain[..end].join("/"));
            self.link(
                &format!("sys/bus/pci/devices/{}", chain[end - 1]),
                &format!("../../../../{dir}"),
            );
            let usual = [
                ("vendor", "0x1000"),
                ("class", "0x060400"),
                ("current_link_width", "16"),
                ("max_link_width", "16"),
                ("current_link_speed", "32.0 GT/s PCIe"),
                ("max_link_speed", "32.0 GT/s PCIe"),
                ("numa_node", "0"),
            ];
            usual
                .iter()
                .for_each(|(file, text)| self.write(&format!("{dir}/{file}"), text));
            self.write(&format!("{dir}/config"), &"\0".repeat(4096));
        }
        let address = chain[chain.len() - 1];
        files
            .iter()
            .for_each(|(file, text)| self.set(address, file, text));
        self.link(
            &format!("sys/bus/pci/devices/{address}/driver"),
            &format!("/sys/bus/pci/drivers/{driver}"),
        );
    }

    pub fn set(&self, address: &str, file: &str, text: &str) {
        self.write(
            &format!("sys/bus/pci/devices/{address}/{file}"),
            &format!("{text}\n"),
        );
    }

    pub fn add_gpu(&self, chain: &[&str], id: u32, model: &str) {
        let resource = "0xa0000000 0xa0ffffff 0x200\n0x2000000000 0x3fffffffff 0x20c";
        self.add_device(
            chain,
            &[
                ("vendor", "0x10de"),
                ("class", "0x030200"),
                ("device", &format!("{id:#x}")),
                ("resource", resource),
            ],
            "nvidia",
        );
        let information = format!("Model: \t\t {model}\nGPU UUID: \t GPU-5ecre7-uuid\n");
        self.write(
            &format!(
                "proc/driver/nvidia/gpus/{}/information",
                chain[chain.len() - 1]
            ),
            &information,
        );
    }

    pub fn add_nic(&self, chain: &[&str], name: &str, driver: &str) {
        self.add_device(
            chain,
            &[
                ("vendor", "0x15b3"),
                ("device", "0x1021"),
                ("class", "0x020700"),
                ("iommu_group/type", "identity"),
            ],
            driver,
        );
        self.link(
            &format!("sys/class/infiniband/{name}/device"),
            &format!("/sys/devices/{}", chain.join("/")),
        );
        self.write(
            &format!("sys/class/infiniband/{name}/fw_ver"),
            "28.43.1014\n",
        );
        self.set_port(name, "state", "4: ACTIVE");
        self.set_port(name, "rate", "400 Gb/sec (4X NDR)");
    }

    /// Writes a file of the NIC's first port.
    pub fn set_port(&self, nic: &str, file: &str, text: &str) {
        self.write(
            &format!("sys/class/infiniband/{nic}/ports/1/{file}"),
            &format!("{text}\n"),
        );
    }

    /// Makes the file unreadable, even to root.
    pub fn spoil(&self, path: &str) {
        let _ = fs::remove_dir_all(self.path(path));
        self.link(path, &format!("/{}", path.replace("RELEASE", self.release)));
    }

    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_slice(&self.run(&[arguments, &["--json"]].concat()).stdout).unwrap()
    }

    /// Each GPU's best NIC, or `-`.
    pub fn best(&self) -> String {
        let topo: Value =
            serde_json::from_slice(&self.run_unrecorded(&["topo", "--json"]).stdout).unwrap();
        let gpus = topo["gpus"].as_array().unwrap().iter();
        gpus.map(|gpu| gpu["best"].as_str().unwrap_or("-"))
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// Gives the bridge two extended capabilities, of which ACS is the second.
    pub fn set_acs(&self, address: &str, control: u8) {
        let mut config = vec![0; 4096];
        config[0x100..0x104].copy_from_slice(&[0x01, 0, 0x01, 0x22]);
        config[0x220..0x228].copy_from_slice(&[0x0d, 0, 0x01, 0, 0x5f, 0, control, 0]);
        fs::write(
            self.path(&format!("sys/bus/pci/devices/{address}/config")),
            config,
        )
        .unwrap();
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        record::add(arguments, self.run_unrecorded(arguments))
    }

    pub fn snapshot(&self) -> Vec<u8> {
        self.run_unrecorded(&["snapshot", "-"]).stdout
    }

    pub fn run_unrecorded(&self, arguments: &[&str]) -> Output {
        Command::new(PROGRAM)
            .args(arguments)
            .arg("--root")
            .arg(self.root())
            .output()
            .unwrap()
    }

    /// Asserts the findings' codes, in order, and the exit status; that each line of a fix is
    /// valid shell; and that a snapshot gives the same. Returns what a person sees.
    #[track_caller]
    pub fn expect(&self, codes: &[&str], status: i32) -> String {
        let (text, json) = (
            self.run(&["doctor"]),
            self.run_unrecorded(&["doctor", "--json"]),
        );
        let report: Value = serde_json::from_slice(&json.stdout).unwrap();
        let findings = report["findings"].as_array().unwrap();
        let found: Vec<&str> = findings
            .iter()
            .map(|it| it["code"].as_str().unwrap())
            .collect();
        assert_eq!(
            (&found[..], text.status.code(), json.status.code()),
            (codes, Some(status), Some(status)),
            "\n{}",
            stdout(&text)
        );
        for finding in findings {
            let fix: Vec<&str> = finding["fix"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it.as_str().unwrap())
                .collect();
            assert!(
                !fix.is_empty() && !finding["evidence"].as_array().unwrap().is_empty(),
                "{finding}"
            );
            for line in fix {
                let parsed = Command::new("sh").args(["-nc", line]).status().unwrap();
                assert!(parsed.success(), "{finding}");
            }
        }

        let dir = TempDir::new().unwrap();
        let file = dir.path().join("snapshot");
        assert!(self
            .run_unrecorded(&["snapshot", file.to_str().unwrap()])
            .status
            .success());
        let again = Command::new(PROGRAM)
            .args(["doctor", "--json", "--root"])
            .arg(file)
            .output()
            .unwrap();
        assert_eq!(stdout(&again), stdout(&json));
        stdout(&text)
    }
}
