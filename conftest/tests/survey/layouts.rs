// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Each way in which distributions and vendors lay out the GPU driver and OFED.

use crate::fake_host::{FakeHost, CORE_SYMVERS, DMA_BUF_SYMVERS, RELEASE};
use crate::fake_module::{Format, Module};
use rs_peermem_host::options::Backend;
use rs_peermem_host::peer_core::Origin;
use std::fs;
use std::path::PathBuf;

const UNPACK: &str = "-C /usr/src/nvidia-source-550.1";

/// The packager, its module under `/lib/modules/RELEASE`, its source under `/usr/src`, and how to
/// get that where that is missing. A packager in capitals has the proprietary driver.
#[rustfmt::skip]
const DRIVERS: [(&str, &str, &str, &str); 17] = [
    ("DEBIAN", "updates/dkms/nvidia-current.ko", "nvidia-current-550.1", UNPACK),
    ("Debian open", "updates/dkms/nvidia-current-open.ko.xz", "nvidia-current-open-550.1", UNPACK),
    ("DEBIAN TESLA", "updates/dkms/nvidia-tesla-535.ko", "nvidia-tesla-535-550.1", UNPACK),
    ("Ubuntu DKMS", "updates/dkms/nvidia.ko.zst", "nvidia-550.1", UNPACK),
    ("Ubuntu precompiled", "kernel/nvidia-580-open/nvidia.ko", "nvidia-550.1", "nvidia-kernel-source-580-open "),
    ("UBUNTU SERVER", "kernel/nvidia-580srv/nvidia.ko", "nvidia-550.1", "nvidia-kernel-source-580-server "),
    ("NVIDIA'S RPM", "extra/nvidia.ko.xz", "nvidia-550.1", UNPACK),
    ("NVIDIA's open RPM", "extra/nvidia.ko.xz", "nvidia-open-550.1/kernel-open", UNPACK),
    ("NVIDIA's precompiled RPM", "extra/drivers/video/nvidia/nvidia.ko", "nvidia-550.1", UNPACK),
    ("negativo17", "extra/nvidia.ko.xz", "nvidia-550.1/kernel-open", UNPACK),
    ("ELREPO", "weak-updates/nvidia/nvidia.ko", "nvidia-550.1/kernel", UNPACK),
    ("RPM Fusion", "extra/nvidia/nvidia.ko.xz", "nvidia-550.1/kernel-open", UNPACK),
    (".run", "kernel/drivers/video/nvidia.ko", "nvidia-550.1", UNPACK),
    ("SUSE", "updates/nvidia.ko", "kernel-modules/nvidia-550.1-default", UNPACK),
    ("Arch prebuilt", "extramodules/nvidia.ko.zst", "nvidia-550.1/kernel-open", UNPACK),
    ("Arch DKMS", "updates/dkms/nvidia.ko.zst", "nvidia-550.1/kernel-open", UNPACK),
    ("gzip", "updates/dkms/nvidia.ko.gz", "nvidia-550.1", UNPACK),
];

fn without_a_driver() -> FakeHost {
    let host = FakeHost::debian();
    host.remove("lib/modules/RELEASE/updates");
    host.remove("usr/src/nvidia-current-open-550.1");
    host
}

fn without_ofed() -> FakeHost {
    let host = FakeHost::debian();
    host.remove("usr/src/ofa_kernel");
    host.write("lib/modules/RELEASE/build/Module.symvers", DMA_BUF_SYMVERS);
    host
}

fn driver_of(host: &FakeHost) -> (PathBuf, PathBuf) {
    let survey = host.survey(&[]).unwrap();
    assert_eq!(survey.gpu_driver.exports[0].crc, 0x12345678);
    (survey.gpu_driver.module, survey.gpu_source)
}

fn core_of(host: &FakeHost) -> (Origin, u32) {
    let rs_peermem_host::plan::BuildPlan::PeerMemory(core) = host.survey(&[]).unwrap().plan else {
        panic!("no core was found");
    };
    (core.origin, core.exports[1].crc)
}

#[test]
fn each_packaging_of_the_driver_is_found_or_its_source_offered_without_replacing_it() {
    for (packager, module, source, package) in DRIVERS {
        println!("{packager}");
        let host = without_a_driver();
        let licence = if packager == packager.to_uppercase() {
            "NVIDIA"
        } else {
            "Dual MIT/GPL"
        };
        let path = format!("lib/modules/RELEASE/{module}");
        let module = host.add_module(
            &path,
            &Module {
                licence,
                ..Module::DRIVER
            },
        );
        host.write(&path.replace(".ko", "-uvm.ko"), "never read");
        host.add_source("nvidia-470.2", "470.2");
        host.assert_refused(&[], &["version 550.1", package, "NVIDIA_SRC"]);
        let remedy = host.survey(&[]).unwrap_err().to_string();
        assert!(
            !remedy.contains("dkms") && !remedy.contains("kmp"),
            "{remedy}"
        );

        let source = host.add_source(source, "550.1");
        assert_eq!(driver_of(&host), (module.into(), source.into()));
    }
}

#[test]
fn links_lead_to_a_driver_without_leaving_the_host() {
    let host = without_a_driver();
    host.add_source("nvidia-550.1", "550.1");
    let older = Module {
        release: "6.11.0",
        ..Module::DRIVER
    };
    let target = host.add_module("lib/modules/6.11.0/extra/nvidia/nvidia.ko", &older);
    host.link("lib/modules/RELEASE/weak-updates/nvidia/nvidia.ko", &target);
    assert!(driver_of(&host)
        .0
        .ends_with("weak-updates/nvidia/nvidia.ko"));

    host.remove("lib/modules/RELEASE/weak-updates");
    host.add_module(
        "lib/modules/extramodules-6.12/nvidia.ko.zst",
        &Module::DRIVER,
    );
    host.link(
        "lib/modules/RELEASE/extramodules",
        "../../../../../lib/modules/extramodules-6.12",
    );
    assert!(driver_of(&host).0.ends_with("extramodules/nvidia.ko.zst"));

    fs::rename(host.outer("lib"), host.outer("usr/lib")).unwrap();
    host.link("lib", "lib");
    host.assert_refused(&[], &["found no NVIDIA driver", "/usr/lib/modules"]);
}

#[test]
fn the_operators_containers_are_looked_into() {
    let host = without_a_driver();
    for in_tree in [
        "perf/arm_cspmu/nvidia_cspmu",
        "perf/nvidia_t410_c2c_pmu",
        "x86/nvidia-wmi-ec-backlight",
    ] {
        let path = format!("lib/modules/RELEASE/kernel/drivers/{in_tree}.ko");
        host.add_module(
            &path,
            &Module {
                exports: &[],
                ..Module::DRIVER
            },
        );
    }
    host.assert_refused(&[], &["found no NVIDIA driver"]);
    host.remove("usr/src/ofa_kernel");
    host.write(
        "run/mellanox/drivers/usr/src/ofa_kernel/x86_64/RELEASE/Module.symvers",
        CORE_SYMVERS,
    );
    host.assert_refused(&[], &["found no NVIDIA driver"]);
    let path = "run/nvidia/driver/lib/modules/RELEASE/kernel/drivers/video/nvidia.ko";
    let module = host.add_module(path, &Module::DRIVER);
    host.assert_refused(&[], &["restart the GPU Operator's driver pod"]);

    host.add_source_at("run/nvidia/driver/usr/src/nvidia-550.1/kernel", "550.1");
    let source = host.add_source_at(
        "run/nvidia/driver/usr/src/nvidia-550.1/kernel-open",
        "550.1",
    );
    assert_eq!(driver_of(&host), (module.into(), source.into()));
    assert!(matches!(core_of(&host).0, Origin::Ofed(dir) if dir.starts_with("/run/mellanox")));
}

#[test]
fn a_jetson_is_told_apart() {
    let host = without_a_driver();
    host.add_module(
        "lib/modules/RELEASE/updates/drivers/nv-p2p/nvidia-p2p.ko",
        &Module::DRIVER,
    );
    host.assert_refused(&[], &["Jetson", "nvidia-l4t-kernel-oot-headers"]);
    host.write("usr/src/nvidia/nvidia-oot/include/linux/nv-p2p.h", "");
    let survey = host.survey(&[]).unwrap();
    assert!(survey.gpu_driver.is_tegra);
    assert!(survey.header_dirs[0].ends_with("nvidia-oot/include/linux"));
    assert!(survey.header_dirs[1].ends_with(format!("{RELEASE}/include/rdma")));

    host.write(
        "lib/modules/RELEASE/build/Module.symvers",
        crate::fake_host::DMA_BUF_SYMVERS,
    );
    host.assert_refused(&[("BACKEND", "dma-buf")], &["several importers"]);
    host.add_driver("nvidia", "Dual MIT/GPL", RELEASE);
    host.assert_refused(&[], &["more than one", "nvidia-p2p.ko", "NVIDIA_KO"]);
}

#[test]
fn of_several_drivers_the_one_that_modprobe_would_load_is_taken() {
    let host = FakeHost::debian();
    let closed = host.add_driver("nvidia-current", "NVIDIA", RELEASE);
    host.write(
        "lib/modules/RELEASE/modules.dep",
        "updates/dkms/nvidia-current.ko:\nupdates/dkms/nvidia-current-open.ko:\n",
    );
    host.assert_refused(&[], &["more than one", "set NVIDIA_KO"]);
    host.write(
        "etc/nvidia/current/nvidia-modprobe.conf",
        "install nvidia modprobe -i nvidia-current $CMDLINE_OPTS\n",
    );
    host.link(
        "etc/modprobe.d/nvidia.conf",
        "/etc/nvidia/current/nvidia-modprobe.conf",
    );
    assert_eq!(driver_of(&host).0, PathBuf::from(closed));

    let host = without_a_driver();
    host.add_source("nvidia-550.1", "550.1");
    let paths = [
        "extra/nvidia.ko",
        "kernel/nvidia-580/nvidia.ko",
        "updates/dkms/nvidia.ko",
    ];
    let modules =
        paths.map(|path| host.add_module(&format!("lib/modules/RELEASE/{path}"), &Module::DRIVER));
    for (path, module) in paths.iter().zip(modules) {
        host.write(
            "lib/modules/RELEASE/modules.dep",
            &format!("{path}: kernel/drm.ko\n"),
        );
        assert_eq!(driver_of(&host).0, PathBuf::from(module));
    }
}

#[test]
fn each_place_of_ofeds_build_is_found() {
    for place in [
        "ofa_kernel/RELEASE",
        "ofa_kernel/x86_64/RELEASE",
        "ofa_kernel/aarch64/RELEASE",
        "ofa_kernel-dkms/x86_64/RELEASE",
    ] {
        let host = without_ofed();
        let dir = host.add_ofed(place);
        let other = host.add_ofed("ofa_kernel/x86_64/5.10.0");
        host.link("usr/src/ofa_kernel/default", &other);
        assert_eq!(core_of(&host), (Origin::Ofed(dir.into()), 2));
    }

    let (host, store) = (
        without_ofed(),
        "nix/store/0a1b-mlnx-ofed/src/ofa_kernel/RELEASE",
    );
    host.write(&format!("{store}/Module.symvers"), CORE_SYMVERS);
    let route = host
        .survey(&[("OFED_DIR", &host.path(store))])
        .unwrap()
        .plan;
    assert!(route.ofed_dir().unwrap().starts_with("/nix/store"));
}

#[test]
fn ofeds_default_counts_only_if_it_is_this_kernels() {
    let peer_memory = &[("BACKEND", "peer-memory")];
    let host = without_ofed();
    host.link(
        "usr/src/ofa_kernel/default",
        "/etc/alternatives/ofa_kernel_headers",
    );
    host.assert_refused(peer_memory, &["default is a link to nothing"]);
    host.write("opt/5.10.0/Module.symvers", CORE_SYMVERS);
    host.link("etc/alternatives/ofa_kernel_headers", "/opt/5.10.0");
    host.assert_refused(peer_memory, &["default is for kernel 5.10.0"]);
    assert_eq!(host.survey(&[]).unwrap().plan.backend(), Backend::DmaBuf);

    let host = without_ofed();
    let dir = host.add_ofed("ofa_kernel/default");
    host.assert_refused(
        &[],
        &["cannot tell", "does not name its kernel", "set OFED_DIR"],
    );
    host.add_module(
        "lib/modules/RELEASE/extra/mlnx-ofa_kernel/ib_core.ko",
        &Module::CORE,
    );
    assert_eq!(core_of(&host), (Origin::Ofed(dir.into()), 2));
}

#[test]
fn the_installed_core_counts_for_more_than_what_ofeds_build_left() {
    for place in [
        "extra/mlnx-ofa_kernel/ib_core.ko",
        "updates/dkms/ib_uverbs.ko.zst",
    ] {
        let host = FakeHost::debian();
        let exports = &[
            ("ib_register_peer_memory_client", 8),
            ("ib_unregister_peer_memory_client", 9),
        ];
        let stock = Module {
            exports: &[],
            ..Module::CORE
        };
        host.add_module("lib/modules/RELEASE/kernel/drivers/ib_uverbs.ko", &stock);
        let module = host.add_module(
            &format!("lib/modules/RELEASE/{place}"),
            &Module { exports, ..stock },
        );
        assert_eq!(core_of(&host), (Origin::Module(module.into()), 9));
    }

    let host = without_ofed();
    let (dir, older) = (
        host.add_ofed("ofa_kernel/x86_64/6.11.0"),
        Module {
            release: "6.11.0",
            ..Module::CORE
        },
    );
    host.add_module(
        "lib/modules/RELEASE/weak-updates/mlnx-ofa_kernel/ib_core.ko",
        &older,
    );
    assert_eq!(core_of(&host), (Origin::Ofed(dir.into()), 2));
}

#[test]
fn a_core_that_depmod_has_not_seen_is_found_by_the_name_that_its_build_gives() {
    let host = without_ofed();
    host.write(
        "usr/src/ofa_kernel/x86_64/RELEASE/Module.symvers",
        &CORE_SYMVERS.replace("ib_uverbs", "ib_peer"),
    );
    host.add_module("lib/modules/RELEASE/updates/dkms/ib_peer.ko", &Module::CORE);
    let survey = host
        .survey(&[("RS_PEERMEM_FOR_INSTALLATION", "1")])
        .unwrap();
    assert!(survey.plan.ofed_dir().is_some());
}

#[test]
fn what_a_removed_ofed_left_behind_does_not_count_for_an_installation() {
    let host = without_ofed();
    host.add_ofed("ofa_kernel/x86_64/RELEASE");
    let survey = host
        .survey(&[("RS_PEERMEM_FOR_INSTALLATION", "1")])
        .unwrap();
    assert_eq!(survey.plan.backend(), Backend::DmaBuf);
}

#[test]
fn ubuntus_own_core_is_found_in_its_kernel() {
    let host = without_ofed();
    host.write("lib/modules/RELEASE/build/Module.symvers", CORE_SYMVERS);
    host.add_module(
        "lib/modules/RELEASE/kernel/drivers/ib_uverbs.ko.zst",
        &Module::CORE,
    );
    host.write(
        "lib/modules/RELEASE/modules.symbols",
        "alias symbol:ib_register_peer_memory_client ib_uverbs\n",
    );
    assert_eq!(core_of(&host), (Origin::Kernel, 2));
}

#[test]
fn symbol_versions_are_read_from_the_modules_of_every_kernel() {
    use Format::*;
    for format in [Stripped, Linux4_18, Linux5_15, Linux6_1, Linux7] {
        for licence in ["NVIDIA", "Dual MIT/GPL"] {
            let host = FakeHost::debian();
            let path = "lib/modules/RELEASE/updates/dkms/nvidia-current-open.ko";
            host.add_module(
                path,
                &Module {
                    format,
                    licence,
                    ..Module::DRIVER
                },
            );
            let [export] = host
                .survey(&[])
                .unwrap()
                .gpu_driver
                .exports
                .try_into()
                .unwrap();
            assert_eq!(
                (export.crc, export.gpl_only),
                (0x12345678, licence != "NVIDIA"),
                "{format:?}"
            );
        }
    }
}

#[test]
fn a_cut_off_or_damaged_file_gives_a_message_and_never_a_panic() {
    for suffix in ["", ".gz", ".xz", ".zst"] {
        let (host, path) = (
            without_a_driver(),
            format!("lib/modules/RELEASE/extra/nvidia.ko{suffix}"),
        );
        host.add_source("nvidia-550.1", "550.1");
        host.add_module(
            &path,
            &Module {
                format: Format::Linux6_1,
                ..Module::DRIVER
            },
        );
        let whole = fs::read(host.outer(&path)).unwrap();
        for index in 0..whole.len() {
            let mut damaged = whole.clone();
            damaged[index] ^= 0xa5;
            fs::write(host.outer(&path), damaged).unwrap();
            let _either_will_do = host.survey(&[]);
        }
        for len in (0..whole.len() - 12).step_by(7) {
            fs::write(host.outer(&path), &whole[..len]).unwrap();
            host.assert_refused(&[], &[&format!("nvidia.ko{suffix}: ")]);
        }
    }

    let host = FakeHost::debian();
    host.write(
        "usr/src/ofa_kernel/x86_64/RELEASE/Module.symvers",
        &CORE_SYMVERS[..60],
    );
    host.assert_refused(&[], &["line 1 is not an export"]);
    let host = without_a_driver();
    let pipe = host.outer("lib/modules/RELEASE/extra/nvidia.ko");
    assert!(std::process::Command::new("mkfifo")
        .arg(pipe)
        .status()
        .unwrap()
        .success());
    host.assert_refused(&[], &["not a regular file"]);
}

#[test]
fn the_network_operators_core_counts_while_its_flag_is_set() {
    let host = FakeHost::debian();
    host.remove("usr/src/ofa_kernel");
    let own_core = CORE_SYMVERS.replace("0x0000000", "0x0000009");
    host.write("lib/modules/RELEASE/build/Module.symvers", &own_core);
    let build = "run/mellanox/drivers/usr/src/ofa_kernel/x86_64/RELEASE";
    host.write(&format!("{build}/Module.symvers"), CORE_SYMVERS);
    let client = host.add_module("rs_peermem.ko", &Module::CLIENT);

    let variables = [("RS_PEERMEM_FOR_INSTALLATION", "1")];
    let look = || {
        let (survey, options) = (
            host.survey(&variables).unwrap(),
            crate::fake_host::options(&variables).unwrap(),
        );
        let loads = survey
            .check_module(&host.host(), client.as_ref(), &options)
            .is_ok();
        (survey.plan.ofed_dir().map(ToOwned::to_owned), loads)
    };
    assert_eq!(look(), (None, false));
    host.write("run/mellanox/drivers/.driver-ready", "");
    assert_eq!(look(), (Some(host.path(build).into()), true));

    host.remove("run/mellanox/drivers/usr/src/ofa_kernel");
    let build = "run/mellanox/drivers/usr/src/ofa_kernel-dkms/x86_64/RELEASE";
    host.write(&format!("{build}/Module.symvers"), CORE_SYMVERS);
    assert_eq!(look(), (Some(host.path(build).into()), true));
}

#[test]
fn a_driver_left_on_the_host_does_not_count_while_the_gpu_operators_is_ready() {
    let host = FakeHost::debian();
    let path = "run/nvidia/driver/lib/modules/RELEASE/kernel/drivers/video/nvidia.ko";
    let module = host.add_module(path, &Module::DRIVER);
    host.add_source_at(
        "run/nvidia/driver/usr/src/nvidia-550.1/kernel-open",
        "550.1",
    );
    assert_ne!(driver_of(&host).0, PathBuf::from(&module));
    host.write("run/nvidia/validations/.driver-ctr-ready", "");
    assert_eq!(driver_of(&host).0, PathBuf::from(&module));
}

#[test]
fn a_restarted_driver_pod_serves_with_its_source_its_headers_and_the_loaded_driver() {
    let host = without_a_driver();
    let headers = "run/nvidia/driver/usr/src/linux-headers-RELEASE";
    std::fs::rename(host.outer("lib/modules/RELEASE/build"), host.outer(headers)).unwrap();
    host.write(
        &format!("{headers}/.config"),
        "CONFIG_X86_64=y\nCONFIG_MODVERSIONS=y\n",
    );
    host.add_source_at("run/nvidia/driver/usr/src/nvidia-550.1/kernel", "550.1");
    host.assert_refused(&[], &["found no NVIDIA driver"]);

    host.write(
        "proc/kallsyms",
        "0 T nvidia_p2p_get_pages\t[nvidia]\n0 t nvidia_p2p_get_pages.cold\t[nvidia]\n",
    );
    host.write("sys/module/nvidia/taint", "POE\n");
    host.write("sys/module/nvidia/version", "550.1\n");
    let driver = host.survey(&[]).unwrap().gpu_driver;
    assert!(driver.lacks_versions() && driver.proprietary && driver.exports.len() == 1);

    let record = driver.record_dir(RELEASE).join("Module.symvers");
    let export = "0x12345678\tnvidia_p2p_get_pages\tnvidia\tEXPORT_SYMBOL\t\n";
    host.write(&record.to_str().unwrap()[1..], export);
    let survey = host.survey(&[]).unwrap();
    assert_eq!(survey.gpu_driver.exports[0].crc, 0x1234_5678);
    assert!(!survey.gpu_driver.lacks_versions() && survey.export_files().contains(&record));
    host.write("sys/module/nvidia/version", "580.1\n");
    host.assert_refused(&[], &["no source for version 580.1", "driver pod"]);
}
