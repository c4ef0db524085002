// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A directory of nodes' snapshots, and a node to put in it.

use crate::boards::{gpu_of, nic_of};
use crate::record;
use crate::tree::{Tree, PROGRAM};
use serde_json::Value;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};
use tempfile::TempDir;

pub struct Fleet(pub TempDir);

impl Fleet {
    /// With `count` copies of `host`, from `gpu000` on.
    pub fn of(host: &Tree, count: usize) -> Self {
        let fleet = Self(TempDir::new().unwrap());
        fleet.add(host, (0..count).map(|index| format!("gpu{index:03}")));
        fleet
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(format!("{name}.tar.gz"))
    }

    pub fn add(&self, host: &Tree, names: impl IntoIterator<Item = impl AsRef<str>>) {
        let snapshot = host.snapshot();
        for name in names {
            fs::write(self.path(name.as_ref()), &snapshot).unwrap();
        }
    }

    pub fn compare(&self, options: &[&str]) -> Output {
        let mut command = Command::new(PROGRAM);
        command.arg("compare").arg(self.0.path()).args(options);
        record::add(&[&["compare"], options].concat(), command.output().unwrap())
    }

    /// Each as `node: fact: value, not usual`.
    pub fn outliers(&self, options: &[&str]) -> Vec<String> {
        let output = self.compare(&[options, &["--json"]].concat());
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        let line = |it: &Value| {
            let [node, fact, value, usual] =
                ["node", "fact", "value", "usual"].map(|key| it[key].as_str().unwrap());
            format!("{node}: {fact}: {value}, not {usual}")
        };
        let lines: Vec<String> = report["outliers"]
            .as_array()
            .unwrap()
            .iter()
            .map(line)
            .collect();
        let is_faulty = !lines.is_empty() || report["common"] != serde_json::json!([]);
        assert_eq!(output.status.code(), Some(i32::from(is_faulty)));
        lines
    }
}

pub fn node() -> Tree {
    let host = Tree::healthy().with_pairs(4);
    host.write("sys/module/mlx5_core/version", "24.10\n");
    host.append(
        "proc/driver/rs_peermem/status",
        "version=0.2.0\npins=persistent,callback\n",
    );
    host.write(
        "proc/driver/nvidia/params",
        "EnableResizableBar: 1\nExcludedGpus: \"\"\n",
    );
    host
}

pub fn lose_gpu(host: &Tree, switch: u32) {
    host.remove(&format!("sys/bus/pci/devices/{}", gpu_of(switch)));
}

pub fn lose_nic(host: &Tree, switch: u32) {
    host.remove(&format!("sys/class/infiniband/mlx5_{switch}"));
    host.remove(&format!("sys/bus/pci/devices/{}", nic_of(switch)));
}
