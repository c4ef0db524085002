// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The time and the memory that `doctor` and `compare` take, as tables for the manual.

#![allow(dead_code)]

#[path = "../tests/cli/boards.rs"]
mod boards;
#[path = "../../../conftest/tests/survey/fake_module.rs"]
mod fake_module;
#[path = "../tests/cli/record.rs"]
mod record;
#[path = "../tests/cli/tree.rs"]
mod tree;

use boards::in_domain;
use flate2::{write::GzEncoder, Compression};
use std::fs;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;
use tree::{Tree, PROGRAM};

/// Prints a row with the median of three runs, each of which must exit with `status`.
fn row(case: &str, arguments: &[&str], path: &Path, status: i32) {
    let run = || {
        let start = Instant::now();
        let mut command = Command::new(PROGRAM);
        command
            .args(arguments)
            .arg(path)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let pid = command.spawn().map(|child| child.id()).unwrap();
        let mut result = 0;
        // SAFETY: Zero is a valid `rusage`, which the call fills in.
        let kibibytes = unsafe {
            let mut usage = std::mem::zeroed();
            libc::wait4(pid as i32, &mut result, 0, &mut usage);
            usage.ru_maxrss
        };
        assert_eq!(libc::WEXITSTATUS(result), status, "{case}");
        (start.elapsed(), kibibytes)
    };
    let mut runs = [run(), run(), run()];
    runs.sort();
    let (time, kibibytes) = runs[1];
    println!(
        "| `{}` | {case} | {} ms | {} MiB |",
        arguments[0],
        time.as_millis(),
        kibibytes / 1024
    );
}

fn doctor(case: &str, root: &Path, status: i32) {
    row(case, &["doctor", "--root"], root, status);
}

fn by_nics() {
    let host = Tree::healthy().with_pairs(8);
    let mut nics = 8;
    for count in [8, 80, 1000] {
        for index in nics..count {
            host.nic_at(&in_domain(index), &format!("mlx5_{index}"));
        }
        nics = count;
        doctor(&format!("8 GPUs and {count} NICs"), host.root(), 0);
    }
}

/// Debian's kernel has about 4,000 modules.
fn by_kernels() {
    let host = Tree::healthy().with_pairs(8);
    let mut kernels = 0;
    for count in [3, 30] {
        for kernel in kernels..count {
            let files = (0..4000).map(|index| format!("kernel/drivers/{}/m{index}.ko", index / 8));
            let write = |file: &str, text: &str| {
                host.write(&format!("lib/modules/6.1.{kernel}/{file}"), text)
            };
            files.clone().for_each(|file| write(&file, ""));
            write(
                "modules.dep",
                &files.map(|file| file + ":\n").collect::<String>(),
            );
        }
        kernels = count;
        doctor(
            &format!("8 GPUs, 8 NICs and {count} more kernels of 4,000 modules"),
            host.root(),
            0,
        );
    }
}

/// A few kilobytes that would unpack to millions of devices.
fn by_oversized_snapshots(dir: &Path) {
    for megabytes in [15, 150] {
        let file = dir.join("oversized.tar.gz");
        let mut archive = tar::Builder::new(GzEncoder::new(
            fs::File::create(&file).unwrap(),
            Compression::best(),
        ));
        let start = br#"{"pci":["#;
        let block = "{},".repeat(1_000_000 / 3);
        let blocks = (0..megabytes).fold(Box::new(&start[..]) as Box<dyn Read>, |text, _| {
            Box::new(text.chain(block.as_bytes()))
        });
        let mut header = tar::Header::new_ustar();
        header.set_size((start.len() + megabytes * block.len()) as u64);
        archive
            .append_data(&mut header, "rs-peermem-snapshot/facts.json", blocks)
            .unwrap();
        archive.into_inner().and_then(GzEncoder::finish).unwrap();
        doctor(
            &format!("Refusing a snapshot with {megabytes} MB of empty devices"),
            &file,
            2,
        );
    }
}

/// One node in a hundred has a dead port.
fn by_nodes(dir: &Path) -> io::Result<()> {
    let host = Tree::healthy().with_pairs(8);
    let sound = host.snapshot();
    host.take_down("mlx5_3");
    let sick = host.snapshot();
    for nodes in [500, 5000] {
        for index in 0..nodes {
            fs::write(
                dir.join(format!("gpu{index:05}.tar.gz")),
                if index % 100 == 0 { &sick } else { &sound },
            )?;
        }
        row(
            &format!("{nodes} nodes of 8 GPUs and 8 NICs"),
            &["compare"],
            dir,
            1,
        );
    }
    Ok(())
}

fn main() -> io::Result<()> {
    println!("| Command | Case | Time | Peak memory |\n|---|---|---|---|");
    by_nics();
    by_kernels();
    by_oversized_snapshots(tempfile::tempdir()?.path());
    by_nodes(tempfile::tempdir()?.path())
}
