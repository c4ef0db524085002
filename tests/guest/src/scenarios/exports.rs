// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The dma-buf backend's exports, with no NIC in the way.

use crate::cuda::GpuBuffer;
use crate::dma_buf::{self, export, with_each_importer, Import, DEVICE};
use crate::harness::setting;
use crate::log::Log;
use crate::placed::{self, Gpu};
use crate::sim::{self, host_page, BUS, GIB, GPU, MIB, PAGE};
use crate::{bytes, child, module, process, race};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;
use std::{fs, thread};

/// Checks `windows` of `gpu` through an import that starts at `start` in it.
fn check(gpu: &GpuBuffer, import: &Import, start: u64, windows: &[Range<u64>]) {
    bytes::check_with(
        gpu,
        windows,
        |offset, bytes| import.write(offset - start, bytes),
        |offset, len| import.read(offset - start, len),
    );
}

fn check_range(gpu: &GpuBuffer, range: Range<u64>) {
    let buffer = export(gpu.address + range.start, range.end - range.start).unwrap();
    assert_eq!(dma_buf::size(&buffer), range.end - range.start);
    check(gpu, &Import::new(&buffer).unwrap(), range.start, &[range]);
}

scenarios!(
    fn the_module_has_its_own_name_and_a_device_that_all_may_open() {
        let symbols = fs::read_to_string("/proc/kallsyms").unwrap();
        assert!(!symbols.contains(" T ib_register_peer_memory_client"));
        let mut log = Log::from_now();
        module::load_with(&["persistent_api_support=0"]).unwrap();
        let [line] = log.module_lines().try_into().unwrap();
        let identity = format!(
            "dma-buf backend, persistent pins, {} runtime",
            setting("RUNTIME")
        );
        assert!(
            line.contains(&identity) && line.contains("=0 is ignored"),
            "{line}"
        );
        assert_eq!(&module::status()["backends"], "dma-buf");
        assert!(!Path::new("/sys/module/nvidia_peermem").exists());
        assert_eq!(
            fs::metadata(DEVICE).unwrap().permissions().mode() & 0o777,
            0o666
        );
        module::unload().unwrap();
        assert!(!Path::new(DEVICE).exists());
    }

    fn an_export_is_exactly_its_range_for_both_kinds_of_importer() {
        module::load();
        with_each_importer(|| {
            for (run_pages, map_runs) in [(0, true), (1, false), (3, true)] {
                sim::set(GPU, "run_pages", run_pages);
                sim::map_runs(map_runs);
                let gpu = GpuBuffer::new(2 * MIB);
                check_range(&gpu, PAGE + host_page()..9 * PAGE - 3 * host_page());
                check_range(&gpu, 5 * PAGE + host_page()..5 * PAGE + 2 * host_page());
                check_range(&gpu, gpu.size - PAGE..gpu.size);
            }
        });
    }

    fn an_export_over_4_gib_is_right_to_the_byte() {
        module::load();
        sim::map_runs(true);
        let gpu = GpuBuffer::new(4 * GIB + 64 * MIB);
        let (start, end) = (host_page(), gpu.size - host_page());
        let import = Import::new(&export(gpu.address + start, end - start).unwrap()).unwrap();
        let windows = [start..2 * PAGE, 4 * GIB - 5..4 * GIB + 5, end - PAGE..end];
        check(&gpu, &import, start, &windows);
        assert_eq!(module::regions()[0].number("segments"), 5);
    }

    fn an_export_is_listed_charged_and_close_on_exec_and_costs_four_calls() {
        module::load();
        let (gpu, before) = (GpuBuffer::new(2 * MIB), sim::calls());
        let buffer = export(gpu.address + host_page(), PAGE).unwrap();
        let pinned = (host_page() % PAGE + PAGE).next_multiple_of(PAGE);
        // SAFETY: The descriptor is open.
        let flags = unsafe { libc::fcntl(buffer.as_raw_fd(), libc::F_GETFD) };
        assert_eq!(flags, libc::FD_CLOEXEC);
        let listing = || {
            let [region] = module::regions().try_into().unwrap();
            ["pin", "state", "pinned_bytes", "device"]
                .map(|key| &region[key])
                .join(" ")
        };
        assert_eq!(listing(), format!("persistent pinned {pinned} none"));

        let import = Import::new(&buffer).unwrap();
        drop(buffer);
        assert_eq!(
            listing(),
            format!("persistent mapped {pinned} 0000:00:05.0")
        );
        assert_eq!(
            (
                process::pinned_bytes(),
                module::status().number("registered")
            ),
            (PAGE, 1)
        );
        assert!(module::unload().unwrap_err().contains("is in use"));

        drop(import);
        assert_eq!(
            (process::pinned_bytes(), sim::calls_since(before)),
            (0, [1; 4])
        );
        module::assert_idle();
    }

    /// The importer logs a violation if two maps share a table.
    fn the_attachments_of_a_device_share_one_mapping_and_each_map_has_its_own_table() {
        module::load();
        sim::map_runs(true);
        let gpu = GpuBuffer::new(2 * MIB);
        let buffer = export(gpu.address, gpu.size).unwrap();
        let [(first, a), (second, b)] =
            [(); 2].map(|()| Import::attach(&buffer, Default::default()).unwrap());
        assert_eq!((a.len(), a[0].size, b[0].size), (1, gpu.size, gpu.size));
        assert_eq!(a[0].address, b[0].address);

        let third = Import::new(&buffer).unwrap();
        assert_eq!(
            (sim::count(GPU, "pins"), sim::count(GPU, "mappings")),
            (1, 1)
        );
        drop((first, second));
        check(&gpu, &third, 0, &[0..PAGE, MIB..MIB + 1]);
        assert_eq!(&module::regions()[0]["state"], "mapped");
        drop(third);
        assert_eq!(
            (&module::regions()[0]["state"], sim::count(GPU, "mappings")),
            ("pinned", 0)
        );
    }

    /// The importer logs a violation for a segment that is too long.
    fn segments_are_cut_at_the_importers_largest_size() {
        module::load();
        sim::map_runs(true);
        let gpu = GpuBuffer::new(2 * MIB);
        let range = host_page()..6 * PAGE;
        for limit in [host_page(), PAGE, 3 * PAGE - 1, 6 * PAGE] {
            sim::set(BUS, "max_segment_bytes", limit);
            check_range(&gpu, range.clone());
        }
        let buffer = export(gpu.address, gpu.size).unwrap();
        for (limit, segments) in [(MIB / 4, 8), (2 * MIB, 1)] {
            sim::set(BUS, "max_segment_bytes", limit);
            let _import = Import::new(&buffer).unwrap();
            assert_eq!(module::regions()[0].number("segments"), segments);
        }
    }

    fn an_export_outlives_the_free_of_its_memory() {
        module::load();
        with_each_importer(|| {
            let gpu = GpuBuffer::new(2 * MIB);
            let buffer = export(gpu.address, gpu.size).unwrap();
            let early = Import::new(&buffer).unwrap();
            drop(gpu);

            let (successor, content) = (GpuBuffer::new(2 * MIB), bytes::noise(PAGE));
            successor.write(0, &content);
            early.write(0, &bytes::noise(PAGE));
            Import::new(&buffer).unwrap().write(0, &bytes::noise(PAGE));
            assert_eq!(successor.read(0, PAGE), content);
        });
    }

    fn another_process_may_import_and_end_an_export() {
        module::load();
        let gpu = GpuBuffer::new(2 * MIB);
        let mut heir = child::in_role("import")
            .stdin(Stdio::piped())
            .stdout(export(gpu.address, gpu.size).unwrap())
            .spawn()
            .unwrap();
        assert_eq!(process::pinned_bytes(), gpu.size);
        assert!(heir.wait().unwrap().success());
        assert_eq!(
            (gpu.read(0, 4), process::pinned_bytes()),
            (b"heir".to_vec(), 0)
        );
        module::assert_idle();
    }

    fn an_export_may_outlive_the_process_that_made_it() {
        module::load();
        let mut parent = child::in_role("export-and-fork")
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let leash = parent.stdin.take();
        assert!(parent.wait().unwrap().success());
        assert_eq!(module::regions().len(), 1);
        drop(leash);
        race::wait_until("the child is gone", || module::sysfs("refcnt") == "0");
        module::assert_idle();
    }

    /// The NIC's attach waits for the RM lock, which the GPU driver holds across its own attach.
    fn the_gpu_driver_may_import_an_export_while_a_nic_attaches() {
        module::load();
        let gpu = Gpu::new();
        let buffer = export(placed::ADDRESS, PAGE).unwrap();
        let by_nic = || drop(Import::new(&buffer).unwrap());
        let by_gpu = race::at("gpu-importing", || gpu.import(&buffer), by_nic);
        assert_eq!(by_gpu, Err(libc::EOPNOTSUPP));
        assert_eq!(&module::failures()[0]["cause"], "no-peer-to-peer");
    }

    fn threads_attach_to_one_export_at_once() {
        module::load();
        let gpu = GpuBuffer::new(2 * MIB);
        let buffer = export(gpu.address, PAGE).unwrap();
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    (0..30)
                        .map(|_| Import::new(&buffer).unwrap())
                        .collect::<Vec<_>>()
                        .clear()
                });
            }
        });
        assert_eq!(
            (
                module::status().number("registered"),
                sim::count(GPU, "mappings")
            ),
            (90, 0)
        );
    }
);
