// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What holds for any host: the exit status, the JSON, and care with what was read.

use crate::record;
use crate::tree::{stdout, Tree, GPU, NIC, PROGRAM};
use serde_json::{json, Value};
use std::fs;
use std::process::{Command, Stdio};

#[test]
fn require_and_fail_on_make_the_exit_status_stricter() {
    record!();
    let host = Tree::debian();
    for (arguments, status) in [
        ("", 0),
        ("--require dma-buf --fail-on error", 0),
        ("--require peer-memory", 1),
        ("--require dma-buf --require peer-memory", 1),
        ("--fail-on warning", 1),
        ("--fail-on info", 1),
        ("--require rdma", 2),
    ] {
        let arguments: Vec<&str> = ["doctor"]
            .into_iter()
            .chain(arguments.split_whitespace())
            .collect();
        assert_eq!(
            host.run(&arguments).status.code(),
            Some(status),
            "{arguments:?}"
        );
    }
    let output = Command::new(PROGRAM)
        .args(["doctor", "--root", "/no/such"])
        .output()
        .unwrap();
    assert_eq!(record::add(&["doctor"], output).status.code(), Some(2));
}

#[test]
fn the_json_has_its_documented_shape() {
    record!();
    let report: Value =
        serde_json::from_slice(&Tree::debian().run(&["doctor", "--json"]).stdout).unwrap();
    let states = ["peer-memory", "dma-buf"].map(|route| &report["routes"][route]["state"]);
    assert_eq!(
        (&report["schema"], states),
        (&json!(1), [&json!("shut"), &json!("works")])
    );
    let finding = report["findings"][0].as_object().unwrap();
    assert_eq!(
        finding.keys().collect::<Vec<_>>(),
        ["code", "devices", "evidence", "fix", "severity", "summary"]
    );
    assert_eq!(finding["severity"], "warning");
}

#[test]
fn what_is_unrecorded_is_not_checked_and_is_no_finding() {
    record!();
    for path in ["sys/bus", "sys/class"] {
        let host = Tree::healthy();
        host.remove(path);
        host.expect(&[], 2);
    }
    for path in [
        "proc/kallsyms",
        "proc/modules",
        "proc/self",
        "lib",
        "usr",
        "etc",
        "sys/kernel",
        "proc/sys",
    ] {
        let host = Tree::healthy();
        host.remove("etc/os-release");
        host.remove(path);
        // With /usr gone and /etc there, nothing loads the module.
        host.expect(
            if path == "usr" {
                &["not-loaded-at-boot"]
            } else {
                &[]
            },
            0,
        );
    }
    let host = Tree::healthy();
    fs::read_dir(host.root())
        .unwrap()
        .for_each(|entry| fs::remove_dir_all(entry.unwrap().path()).unwrap());
    host.expect(&[], 2);
}

#[test]
fn no_link_leads_out_of_the_root() {
    record!();
    let (inside, outside) = (Tree::healthy(), Tree::healthy());
    outside.write("proc/cpuinfo", "flags: hypervisor");
    let target = outside.path("proc/cpuinfo").display().to_string();
    for link in [
        target.clone(),
        format!("../../../../../..{target}"),
        "cpuinfo".into(),
        "/dev/zero".into(),
    ] {
        inside.link("proc/cpuinfo", &link);
        inside.expect(&[], 0);
    }
    inside.write(&target[1..], "flags: hypervisor");
    inside.link("proc/cpuinfo", &target);
    inside.expect(&["virtual-machine"], 0);
}

#[test]
fn the_gpu_drivers_file_is_opened_only_when_a_check_needs_it() {
    for (host, is_needed) in [
        (Tree::healthy(), false),
        (Tree::debian(), false),
        (Tree::idle(), true),
    ] {
        let path = host.path("lib/modules/RELEASE/updates/dkms/nvidia.ko.xz");
        // SAFETY: The path is a C string, and the descriptor is new and so ours.
        let mut events = unsafe {
            let watch = libc::inotify_init1(libc::IN_NONBLOCK);
            let path = std::ffi::CString::new(path.to_str().unwrap()).unwrap();
            assert!(libc::inotify_add_watch(watch, path.as_ptr(), libc::IN_OPEN) > 0);
            <fs::File as std::os::fd::FromRawFd>::from_raw_fd(watch)
        };
        host.run(&["doctor"]);
        assert_eq!(
            std::io::Read::read(&mut events, &mut [0; 256]).is_ok(),
            is_needed
        );
    }
}

#[test]
fn the_hosts_text_stays_text_in_a_terminal_and_in_a_shell() {
    record!();
    let host = Tree::healthy();
    host.write(
        &format!("proc/driver/nvidia/gpus/{GPU}/information"),
        "Model: H100\u{1b}]0;x\u{7}\u{9b}\u{202e}\n",
    );
    let name = "x'; touch owned #\u{1b}[2J";
    fs::rename(
        host.path("sys/class/infiniband/mlx5_0"),
        host.path(&format!("sys/class/infiniband/{name}")),
    )
    .unwrap();
    host.set(NIC, "current_link_width", "1");
    for arguments in [&["doctor"][..], &["doctor", "--json"], &["topo"]] {
        let text = stdout(&host.run(arguments));
        assert!(
            text.contains("owned")
                && text
                    .bytes()
                    .all(|it| it == b'\n' || (32..127).contains(&it)),
            "{text:?}"
        );
    }
    let report: Value = serde_json::from_slice(&host.run(&["doctor", "--json"]).stdout).unwrap();
    let script = report["try"]
        .as_str()
        .unwrap()
        .replace("ib_write_bw", "printf '%s\\n'");
    let words = Command::new("sh")
        .args(["-c", &script])
        .current_dir(host.root())
        .output()
        .unwrap();
    assert_eq!(stdout(&words), format!("-d\n{name}\n--use_cuda=0\n"));
}

#[test]
fn no_color_and_a_closed_pipe_are_honoured() {
    let host = Tree::debian();
    let command = |subcommand: &str| {
        let mut command = Command::new(PROGRAM);
        command
            .args([subcommand, "--root"])
            .arg(host.root())
            .env_remove("NO_COLOR")
            .env("CLICOLOR_FORCE", "1");
        command
    };
    assert!(command("doctor").output().unwrap().stdout.contains(&0x1b));
    assert!(!command("doctor")
        .env("NO_COLOR", "1")
        .output()
        .unwrap()
        .stdout
        .contains(&0x1b));

    for subcommand in ["doctor", "topo"] {
        let mut reader = Command::new("true").stdin(Stdio::piped()).spawn().unwrap();
        let pipe = reader.stdin.take().unwrap();
        reader.wait().unwrap();
        let output = command(subcommand).stdout(pipe).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
    }
}

/// The help is the only reference for the options, and the man pages are made from it.
#[test]
fn each_command_has_its_help() {
    record!();
    for command in [
        "doctor", "snapshot", "compare", "topo", "status", "selftest", "run",
    ] {
        let arguments = [command, "--help"];
        let output = Command::new(PROGRAM).args(arguments).output().unwrap();
        assert!(crate::record::add(&arguments, output).status.success());
    }
}

#[test]
fn an_unreadable_file_is_not_checked_and_is_no_finding() {
    record!();
    for path in [
        "etc/modules-load.d/peermem.conf",
        "etc/rs-peermem.conf",
        "usr/src/nvidia-550.1/Kbuild",
        "usr/src/ofa_kernel/default",
        "lib/modules/7.0.0/updates",
        "sys/class/infiniband/mlx5_0/ports/1/state",
        "sys/class/infiniband/mlx5_0/ports/1/counters",
        "sys/bus/pci/devices/0000:04:00.0/current_link_speed",
        "sys/bus/pci/devices/0000:04:00.0/aer_dev_fatal",
    ] {
        let host = crate::advice::with_dkms();
        crate::advice::add_gpu_source(&host, "550.1");
        host.remove("usr/lib/systemd");
        host.write("etc/modules-load.d/peermem.conf", "rs_peermem\n");
        if path.starts_with("lib") {
            host.write("lib/modules/7.0.0/modules.dep", "");
        }
        host.spoil(path);
        host.expect(&[], 0);
    }
}

#[test]
fn a_device_that_cannot_be_read_is_not_taken_for_a_broken_one() {
    record!();
    for path in [
        format!("sys/bus/pci/devices/{GPU}"),
        "sys/class/infiniband/mlx5_0/device".into(),
    ] {
        let host = Tree::healthy().with_pairs(2);
        host.spoil(&path);
        host.expect(&[], 2);
    }
}

#[test]
fn only_a_real_module_name_loads_a_client_at_boot() {
    record!();
    let host = Tree::healthy();
    host.remove("usr/lib/systemd");
    for (line, counts) in [
        ("nvidia-peermem", true),
        ("  rs_peermem\r", true),
        ("nvidia-current-open-peermem", true),
        ("efa_nv_peermem", false),
        ("nvidia-peermem.ko", false),
        ("modprobe nvidia-peermem", false),
        ("ib_umad # before nvidia-peermem", false),
        ("#nvidia-peermem", false),
    ] {
        host.write("etc/modules-load.d/gpu.conf", &format!("{line}\n"));
        host.expect(if counts { &[] } else { &["not-loaded-at-boot"] }, 0);
    }
    host.write("etc/modules-load.d/gpu.conf", "nvidia_peermem\n");
    host.write("etc/modprobe.d/old.conf", "blacklist nvidia-peermem\n");
    host.expect(&["not-loaded-at-boot"], 0);
}
