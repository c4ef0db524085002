// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Loading and unloading.

use crate::harness::{command, setting};
use crate::log::Log;
use crate::module;
use crate::sim::{self, CORE, HEAP};
use std::path::Path;

/// The load fails with `complaint` from modprobe. Returns the one line that it logs.
fn refused_load(parameters: &[&str], complaint: &str) -> String {
    let mut log = Log::from_now();
    let error = module::load_with(parameters).unwrap_err();
    assert!(error.contains(complaint), "{error}");
    assert!(!Path::new(module::PROC).exists());
    assert_eq!(
        (sim::count(CORE, "clients"), sim::count(HEAP, "blocks")),
        (0, 0)
    );
    let [line] = log.module_lines().try_into().unwrap();
    line
}

scenarios!(
    fn loading_logs_one_line_and_unloading_none() {
        let mut log = Log::from_now();
        module::load();
        let (version, runtime) = (env!("CARGO_PKG_VERSION"), setting("RUNTIME"));
        let pins = "callback,persistent pins";
        let expected =
            format!("version {version} loaded: peer-memory backend, {pins}, {runtime} runtime");
        assert_eq!(log.module_lines(), [expected]);
        assert_eq!(module::status()["runtime"], runtime);

        module::unload().unwrap();
        assert_eq!(log.lines(), [""; 0]);
        assert!(!Path::new(module::PROC).exists());
    }

    fn sysfs_shows_the_version_and_the_parameters() {
        module::load();
        assert_eq!(module::sysfs("version"), env!("CARGO_PKG_VERSION"));
        assert_eq!(module::sysfs("parameters/peerdirect_support"), "0");
        assert_eq!(module::sysfs("parameters/persistent_api_support"), "0");
        assert!(command("modinfo", &["-d", "rs_peermem"])
            .unwrap()
            .starts_with("rs_peermem"));
        module::unload().unwrap();

        module::load_with(&["peerdirect_support=1"]).unwrap();
        assert_eq!(module::sysfs("parameters/peerdirect_support"), "1");
    }

    fn only_a_proprietary_driver_passes_on_its_taint() {
        module::load();
        assert_eq!(
            module::sysfs("taint").contains('P'),
            setting("DRIVER") == "proprietary"
        );
    }

    fn a_bad_parameter_fails_the_load_and_is_named() {
        for (name, value) in [("peerdirect_support", 2), ("persistent_api_support", -1)] {
            let line = refused_load(&[&format!("{name}={value}")], "Invalid argument");
            assert_eq!(
                line,
                format!("not loaded: {name} is {value}; it must be 0 or 1")
            );
        }
    }

    fn a_core_that_refuses_either_client_fails_the_load() {
        for max_clients in [0, 1] {
            sim::set(CORE, "max_clients", max_clients);
            assert!(
                refused_load(&[], "resource busy").contains("already has a client named nv_mem")
            );
        }
    }

    fn each_failed_allocation_fails_the_load_and_leaves_nothing() {
        let mut log = Log::from_now();
        for nth in 1.. {
            sim::set(HEAP, "fail_nth", nth);
            let Err(error) = module::load_with(&[]) else {
                assert!(
                    nth > 10 && sim::count(HEAP, "fail_nth") > 0,
                    "loaded despite failure {nth}"
                );
                assert!(
                    sim::count(HEAP, "blocks") > 0,
                    "the watch on memory is blind"
                );
                return;
            };
            assert!(error.contains("Cannot allocate memory"), "{error}");
            assert!(log.module_lines()[0].starts_with("not loaded: "));
            assert_eq!(
                (sim::count(CORE, "clients"), sim::count(HEAP, "blocks")),
                (0, 0)
            );
            assert!(!Path::new(module::PROC).exists());
        }
    }
);
