// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What only a reboot undoes. This comes last, and the harness does not unload after it.

use crate::cuda::GpuBuffer;
use crate::module;
use crate::sim::{self, GPU, MIB};

scenarios! {
    fn a_persistent_pin_that_cannot_be_put_stays_listed_and_holds_the_module() {
        module::load();
        let gpu = GpuBuffer::new(2 * MIB);
        let region = sim::offer(gpu.address, gpu.size).unwrap();
        sim::set(GPU, "fail_put", libc::EIO);
        let before = sim::calls();
        drop((region, gpu));
        assert_eq!(
            sim::calls_since(before),
            [0, 0, 1, 1],
            "only ENOMEM allows a second put"
        );
        assert_eq!(sim::count(GPU, "lost_pins"), 1);

        let [f] = module::failures().try_into().unwrap();
        assert_eq!(
            (&f["step"], &f["cause"], &f["errno"]),
            ("unpin", "driver-error", "5")
        );
        assert_eq!(&module::regions()[0]["state"], "orphaned");
        assert_eq!(module::status().number("pinned_bytes"), 2 * MIB);
        assert!(module::unload().unwrap_err().contains("is in use"));
    }
}
