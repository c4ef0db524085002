// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Registration with address checks, for kernels on which the rig has no NIC.

use crate::cuda::GpuBuffer;
use crate::race::Core;
use crate::sim::{self, GPU, MIB, PAGE};
use crate::{bytes, module};

scenarios!(
    fn the_segments_reach_the_right_bytes_with_each_kind_of_pin() {
        for kind in ["persistent_api_support=1", "persistent_api_support=0"] {
            module::load_with(&[kind]).unwrap();
            for (run_pages, map_runs) in [(0, true), (1, false), (3, true)] {
                sim::set(GPU, "run_pages", run_pages);
                sim::map_runs(map_runs);
                let (gpu, range) = (GpuBuffer::new(2 * MIB), PAGE + 4099..9 * PAGE - 77);
                let region =
                    sim::offer(gpu.address + range.start, range.end - range.start).unwrap();
                assert_eq!(module::regions()[0].number("pinned_bytes"), 8 * PAGE);
                // The core cuts the segments down to the host's pages.
                let first_page = range.start / sim::host_page() * sim::host_page();
                bytes::check_with(
                    &gpu,
                    &[range],
                    |offset, bytes| region.write(offset - first_page, bytes),
                    |offset, len| region.read(offset - first_page, len),
                );
                drop(region);
            }
            module::assert_idle();
            module::unload().unwrap();
        }
    }

    fn a_free_revokes_a_region_and_a_refusal_has_its_cause() {
        Core::C.load();
        let gpu = GpuBuffer::new(2 * MIB);
        assert_eq!(
            sim::offer(gpu.address, 2 * gpu.size).unwrap_err(),
            libc::EINVAL
        );
        assert_eq!(&module::failures()[0]["cause"], "spans-allocations");
        let region = sim::offer(gpu.address, gpu.size).unwrap();
        drop(gpu);
        assert_eq!(
            (&module::regions()[0]["state"], sim::count(GPU, "pins")),
            ("revoked", 0)
        );
        drop(region);
        module::assert_idle();
    }
);
