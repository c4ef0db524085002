// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The files in `/proc`, and the log.

use crate::cuda::GpuBuffer;
use crate::harness::command;
use crate::log::Log;
use crate::module::{self, PROC};
use crate::process::as_user;
use crate::sim::{self, MIB, PAGE};
use std::fs::{self, File};
use std::io::{self, Read};

fn owners(records: &[module::Record]) -> Vec<u64> {
    records.iter().map(|record| record.number("uid")).collect()
}

scenarios!(
    fn regions_and_status_describe_what_is_pinned() {
        module::load();
        sim::map_runs(true);
        let gpu = GpuBuffer::new(2 * MIB);
        let region = sim::offer(gpu.address + 100, PAGE).unwrap();
        let (pid, address) = (std::process::id(), gpu.address + 100);
        let expected = format!(
            "id=1 pid={pid} uid=0 comm=guest address={address:#x} length=65536 \
             pin=callback state=mapped pinned_bytes=131072 device=0000:00:05.0 segments=1 \
             gpu=GPU-5a5a5a5a-5a5a-5a5a-5a5a-5a5a5a5a5a5a first_page={:#x} memory={}\n",
            gpu.address,
            &module::regions()[0]["memory"]
        );
        assert_eq!(module::text("regions"), expected);

        let totals =
            || ["regions", "pinned_bytes", "registered"].map(|key| module::status().number(key));
        assert_eq!(totals(), [1, 2 * PAGE, 1]);
        drop(region);
        assert_eq!(totals(), [0, 0, 1]);
    }

    fn a_long_list_of_regions_reads_whole_in_pieces_of_any_size() {
        module::load();
        let gpu = GpuBuffer::new(2 * MIB);
        let mut regions: Vec<_> = (1..=150)
            .map(|size| sim::offer(gpu.address, size).ok())
            .collect();
        regions
            .iter_mut()
            .step_by(3)
            .for_each(|region| *region = None);
        let lengths = module::regions()
            .into_iter()
            .map(|region| region.number("length"));
        assert!(lengths.eq((1..=150).filter(|size| size % 3 != 1)));

        let (mut file, mut text) = (
            File::open(format!("{PROC}/regions")).unwrap(),
            String::new(),
        );
        while file.by_ref().take(37).read_to_string(&mut text).unwrap() > 0 {}
        assert_eq!(text, module::text("regions"));
    }

    fn users_see_only_their_own_records_and_root_sees_all() {
        module::load();
        let gpu = GpuBuffer::new(2 * MIB);
        let _regions = [0, 1000, 1001].map(|uid| {
            as_user(uid, || {
                sim::offer(gpu.address, 0).unwrap_err();
                sim::offer(PAGE, 1).unwrap_err();
                sim::offer(gpu.address, PAGE).unwrap()
            })
        });
        assert_eq!(owners(&module::regions()), [0, 1000, 1001]);
        assert_eq!(owners(&module::failures()), [0, 0, 1000, 1000, 1001, 1001]);
        assert_eq!(owners(&as_user(1000, module::regions)), [1000]);
        assert_eq!(owners(&as_user(1001, module::failures)), [1001, 1001]);

        let opened_by_a_stranger = as_user(1002, || File::open(format!("{PROC}/regions")).unwrap());
        assert_eq!(io::read_to_string(opened_by_a_stranger).unwrap(), "");
    }

    /// Each container is root in a PID namespace of its own, and the kernel may give a later one
    /// the same inode number.
    fn a_container_sees_only_its_own_records_unless_it_has_cap_sys_admin() {
        module::load();
        let gpu = GpuBuffer::new(2 * MIB);
        let _region = sim::offer(gpu.address, PAGE).unwrap();
        sim::offer(gpu.address, 0).unwrap_err();
        for (options, expected) in [
            // Without its capabilities, with them in a user namespace, and with them on the host
            ("-pf guest child tenant-without-capabilities", "1 1\n"),
            ("-pf guest child tenant-without-capabilities", "1 1\n"),
            ("-pfr guest child tenant", "1 1\n"),
            ("-pf guest child tenant", "2 5\n"),
        ] {
            let arguments: Vec<&str> = ["unshare"].into_iter().chain(options.split(' ')).collect();
            assert_eq!(
                command("busybox", &arguments).unwrap(),
                expected,
                "{options}"
            );
        }
        assert_eq!(module::failures().len(), 5);
    }

    fn neither_declines_nor_another_users_failures_push_out_a_failure() {
        module::load();
        let gpu = GpuBuffer::new(2 * MIB);
        as_user(1000, || sim::offer(gpu.address, 2 * gpu.size).unwrap_err());
        for _ in 0..80 {
            as_user(1000, || sim::offer(PAGE, 1).unwrap_err());
            as_user(1001, || sim::offer(gpu.address, 0).unwrap_err());
        }
        let failures = module::failures();
        assert_eq!(&failures[0]["cause"], "spans-allocations");
        assert_eq!((failures.len(), failures[47].number("id")), (32 + 16, 161));
    }

    fn process_names_are_escaped() {
        module::load();
        let (gpu, mut log) = (GpuBuffer::new(2 * MIB), Log::from_now());
        fs::write("/proc/self/comm", b"a b\n=#\\\x1b[%s\xff").unwrap();
        let _region = sim::offer(gpu.address, PAGE).unwrap();
        sim::offer(gpu.address, 0).unwrap_err();

        let escaped = r"a\x20b\x0a\x3d\x23\x5c\x1b\x5b\x25s\xff";
        assert_eq!(&module::regions()[0]["comm"], escaped);
        assert_eq!(&module::failures()[0]["comm"], escaped);
        // /dev/kmsg escapes backslashes once more.
        assert!(log.module_lines()[0].starts_with(&escaped.replace('\\', r"\x5c")));
    }

    fn no_user_can_flood_the_log() {
        module::load();
        let (gpu, mut log) = (GpuBuffer::new(2 * MIB), Log::from_now());
        for _ in 0..50 {
            for (address, size) in [(PAGE, 1), (gpu.address, 0), (gpu.address, 2 * gpu.size)] {
                as_user(1000, || sim::offer(address, size).unwrap_err());
            }
        }
        as_user(1001, || sim::offer(PAGE, 1).unwrap_err());
        let lines = log.lines();
        let ending = |line: &String| line.split_once("]: ").unwrap().1.to_owned();
        let expected = [
            ("pin declined: not-gpu-memory", "(uid 1000, 1 bytes)"),
            ("pin failed: empty-range", "(uid 1000, 0 bytes)"),
            ("pin failed: spans-allocations", "(uid 1000, 4194304 bytes)"),
            ("pin declined: not-gpu-memory", "(uid 1001, 1 bytes)"),
        ];
        // A slow guest may take long enough for a later line, which counts those left out.
        let firsts = lines
            .iter()
            .map(ending)
            .filter(|line| !line.ends_with("not logged)"));
        let firsts: Vec<_> = firsts.collect();
        assert!(
            lines.len() < 30 && firsts.len() == expected.len(),
            "{lines:#?}"
        );
        for (line, (start, end)) in firsts.iter().zip(expected) {
            assert!(line.starts_with(start) && line.ends_with(end), "{line}");
        }
        assert_eq!(module::status().number("failed"), 100);
    }

    fn an_open_file_survives_the_unloading() {
        module::load();
        let mut file = File::open(format!("{PROC}/status")).unwrap();
        file.read_exact(&mut [0; 8]).unwrap();
        module::unload().unwrap();
        assert_eq!(
            file.read(&mut [0; 8]).unwrap_err().raw_os_error(),
            Some(libc::EIO)
        );
    }
);
