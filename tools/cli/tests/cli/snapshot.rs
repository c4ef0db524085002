// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a snapshot leaves out, and which snapshots are refused. `Tree::expect` checks the rest.

use crate::record;
use crate::tree::{assert_says, stdout, Tree, GPU, NIC, PROGRAM};
use flate2::{read::GzDecoder, write::GzEncoder, Compression};
use serde_json::Value;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

const VERSION: &str = "rs-peermem-snapshot/version";
const FACTS: &str = "rs-peermem-snapshot/facts.json";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// The snapshot of `host`, gunzipped.
pub fn contents(host: &Tree) -> String {
    io::read_to_string(GzDecoder::new(&host.snapshot()[..])).unwrap()
}

fn run_on(root: &Path, arguments: &[&str]) -> Output {
    let mut command = Command::new(PROGRAM);
    command.args(arguments).arg("--root").arg(root);
    record::add(arguments, command.output().unwrap())
}

/// A path that ends in `@` is a link.
fn archive(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, text) in entries {
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_entry_type(if path.ends_with('@') {
            tar::EntryType::Symlink
        } else {
            tar::EntryType::Regular
        });
        header.set_size(text.len() as u64);
        header.set_cksum();
        builder.append(&header, text.as_bytes()).unwrap();
    }
    gzip(&builder.into_inner().unwrap())
}

#[test]
fn nothing_that_identifies_a_host_or_a_user_is_recorded() {
    let host = Tree::healthy();
    for path in [
        "etc/hostname",
        "proc/sys/kernel/hostname",
        "sys/class/dmi/id/product_name",
    ] {
        host.write(path, "secret-node");
    }
    host.write(
        "proc/version",
        "Linux version 6.12.0-amd64 (root@secret-node)",
    );
    host.write(
        "proc/driver/nvidia/version",
        "NVRM version: NVIDIA UNIX Open Kernel Module 550.1 (root@secret-node)",
    );
    host.append("etc/os-release", "PRETTY_NAME=secret-node\n");
    host.write("etc/rs-peermem.conf", "RUSTC=/home/secret-user/rustc\n");
    host.write("usr/src/rs-peermem-0.1.0/dkms.conf", "");
    host.write("sys/class/dmi/id/product_serial", "secret-serial");
    host.set(GPU, "vpd", "secret-serial");
    host.write(
        "sys/class/infiniband/mlx5_0/node_guid",
        "0002:c903:00a1:b2c3",
    );
    for name in [
        "ibx0002c90300a1b2c3",
        "rocex0002090300112233",
        "secret-node-ib",
    ] {
        host.link(
            &format!("sys/class/infiniband/{name}/device"),
            &format!("/sys/bus/pci/devices/{NIC}"),
        );
    }
    host.write("proc/31337/comm", "secret-job\n");
    host.write("proc/31337/limits", "Max locked memory 65536 65536 bytes\n");
    host.write(
        "proc/driver/rs_peermem/regions",
        "pid=31337 uid=1000 comm=secret-job\n",
    );
    host.load("secret_module", "-", "");
    host.write(
        "proc/driver/nvidia/params",
        "DeviceFileUID: 31337\nTemporaryFilePath: \"/secret\"\nExcludedGpus: \"GPU-5ecre7\"\n",
    );

    let text = contents(&host);
    assert_says(&text, &["mlx5_0", "NVIDIA H100", GPU]);
    for planted in ["secret", "5ecre7", "c903", "112233", "ffffffff", "31337"] {
        assert!(!text.contains(planted), "{planted} is in:\n{text}");
    }
    assert!(host.snapshot().len() < 4096);
}

#[test]
fn a_snapshot_overwrites_nothing() {
    record!();
    let host = Tree::healthy();
    let output = host.run(&[
        "snapshot",
        "-o",
        host.path("etc/os-release").to_str().unwrap(),
    ]);
    assert_eq!(output.status.code(), Some(2));
    assert_says(
        &fs::read_to_string(host.path("etc/os-release")).unwrap(),
        &["ID=debian"],
    );
}

#[test]
fn a_snapshot_that_cannot_be_finished_leaves_no_file() {
    let (host, dir) = (Tree::healthy(), tempfile::tempdir().unwrap());
    let script = r#"ulimit -f 0; exec "$0" snapshot --root "$1""#;
    let mut command = Command::new("sh");
    let output = command
        .args(["-c", script, PROGRAM])
        .arg(host.root())
        .current_dir(&dir)
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(2), "{output:?}");
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

#[test]
fn a_bad_archive_is_refused_with_the_limit_that_it_broke() {
    record!();
    let host = Tree::healthy();
    let good = host.snapshot();
    let mut flipped = good.clone();
    flipped[good.len() - 6] ^= 1;
    let crowd = format!(r#"{{"rdma": [{}{{}}]}}"#, "{},".repeat(9000));
    for (bytes, phrase) in [
        (Vec::new(), "it has no rs-peermem-snapshot/version"),
        (b"some text".to_vec(), "no tar archive"),
        (good[..good.len() / 2].to_vec(), "damaged"),
        (flipped, "damaged"),
        (gzip(&[7; 600]), "no tar archive"),
        (
            [good.clone(), vec![0; 2 << 20]].concat(),
            "larger than 1 MiB",
        ),
        (gzip(&vec![0; 32 << 20]), "unpacks to more than 16 MiB"),
        (archive(&[("../x", "")]), "../x leads out"),
        (archive(&[("/etc/x", "")]), "/etc/x leads out"),
        (archive(&[("x@", "")]), "is a link"),
        (archive(&[("x", ""); 17]), "more than 16 entries"),
        (
            archive(&[(FACTS, "{}")]),
            "it has no rs-peermem-snapshot/version",
        ),
        (
            archive(&[(VERSION, "2"), (FACTS, "{}")]),
            "version 2; use a newer",
        ),
        (
            archive(&[(VERSION, "1"), (FACTS, r#"{"pci": 1}"#)]),
            "facts.json is damaged",
        ),
        (
            archive(&[(VERSION, "1"), (FACTS, &crowd.repeat(10))]),
            "more than 65536 objects",
        ),
        (
            archive(&[(VERSION, "1"), (FACTS, &crowd)]),
            "more than 8192",
        ),
    ] {
        fs::write(host.path("bad"), bytes).unwrap();
        let output = run_on(&host.path("bad"), &["doctor"]);
        assert_says(&String::from_utf8_lossy(&output.stderr), &[phrase]);

        assert_eq!(output.status.code(), Some(2));
    }
}

#[test]
fn a_host_that_the_doctor_would_refuse_is_not_recorded() {
    record!();
    let host = Tree::healthy();
    (0..1100).for_each(|index| host.load(&format!("ib_{index}"), "-", ""));
    host.run(&["snapshot", host.path("snapshot").to_str().unwrap()]);

    assert!(!host.path("snapshot").exists());
}

#[test]
fn a_snapshot_has_the_modules_counters_and_is_read_gunzipped_or_unpacked() {
    record!();
    let host = Tree::healthy();
    host.append(
        "proc/driver/rs_peermem/status",
        "version=0.2.0\nfailed=3\ncause.bar1-full=3\n",
    );
    let archive = contents(&host);
    assert_says(
        &archive,
        &[
            r#""version": "0.2.0""#,
            r#""failed": 3"#,
            r#""bar1-full": 3"#,
        ],
    );
    host.write("out/snapshot.tar", &archive);
    tar::Archive::new(archive.as_bytes())
        .unpack(host.path("out"))
        .unwrap();
    for path in ["out/snapshot.tar", "out", "out/rs-peermem-snapshot"] {
        let said = stdout(&run_on(&host.path(path), &["doctor"]));
        assert_eq!(said, stdout(&host.run(&["doctor"])), "{path}");
    }
}

/// Every later release must open these. 0.2.0 wrote the last, and 0.1.0 the others.
const STORED: [(&str, &str); 5] = [
    ("rig", "nic-unsupported"),
    ("h200-vm", "no-rdma-device"),
    ("tree-eight-pairs", ""),
    ("tree-worn", "client-not-loaded acs-redirect link-degraded"),
    ("tree-dead-port", "nic-down acs-redirect"),
];

fn stored(host: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../tests/snapshots/{host}.tar.gz"))
}

fn facts_in(snapshot: &[u8]) -> Value {
    let mut archive = tar::Archive::new(GzDecoder::new(snapshot));
    let mut entries = archive.entries().unwrap().map(Result::unwrap);
    let facts = entries.find(|entry| entry.path().unwrap() == Path::new(FACTS));
    serde_json::from_reader(facts.unwrap()).unwrap()
}

/// The paths of the values in `old` that `new` lacks.
fn lost(old: &Value, new: &Value, path: &str) -> Vec<String> {
    match old {
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, value)| lost(value, &new[key], &format!("{path}.{key}")))
            .collect(),
        Value::Array(items) => (0..items.len())
            .flat_map(|index| lost(&items[index], &new[index], &format!("{path}[{index}]")))
            .collect(),
        _ => Vec::from_iter((old != new).then(|| path.into())),
    }
}

#[test]
fn every_fact_of_a_stored_snapshot_is_read() {
    for (host, _) in STORED {
        let mut copy = Command::new(PROGRAM);
        copy.args(["snapshot", "-", "--root"]).arg(stored(host));
        let old = facts_in(&fs::read(stored(host)).unwrap());
        let new = facts_in(&copy.output().unwrap().stdout);
        assert_eq!(lost(&old, &new, ""), [""; 0], "{host}");
    }
}

#[test]
fn each_recorded_host_has_the_findings_that_it_had() {
    record!();
    for (host, codes) in STORED {
        let run = |subcommand| stdout(&run_on(&stored(host), &[subcommand]));
        let said = run("doctor");
        let found = said
            .lines()
            .filter_map(|line| Some(line.split_once("]: ")?.0.split_once('[')?.1));
        assert_eq!(found.collect::<Vec<_>>().join(" "), codes);

        run("topo");
    }
}
