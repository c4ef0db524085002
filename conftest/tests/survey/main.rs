// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Discovery, on trees of files that are laid out like hosts.

mod fake_host;
mod fake_module;
mod imports;
mod layouts;
mod settings;
mod toolchains;

use fake_host::{FakeHost, RELEASE};
use fake_module::Module;
use rs_peermem_host::options::Backend;
use std::path::Path;

#[test]
fn a_debian_host_needs_no_variable() {
    let host = FakeHost::debian();
    let survey = host.survey(&[]).unwrap();
    assert_eq!(survey.kernel.release, RELEASE);
    assert_eq!(
        (&*survey.gpu_driver.version, survey.gpu_driver.proprietary),
        ("550.1", false)
    );
    assert!(survey
        .gpu_source
        .ends_with("usr/src/nvidia-current-open-550.1"));
    let lines: Vec<String> = survey
        .gpu_driver
        .exports
        .iter()
        .map(ToString::to_string)
        .collect();
    assert_eq!(
        lines,
        ["0x12345678\tnvidia_p2p_get_pages\tnvidia\tEXPORT_SYMBOL_GPL\t"]
    );
    assert_eq!(survey.plan.peer_core().unwrap().exports[1].crc, 2);
}

#[test]
fn the_default_kind_of_pin_is_that_of_the_drivers_nvidia_peermem() {
    let with_parameter = "module_param(persistent_api_support, int, S_IRUGO);\n";
    for (version, code, expected) in [
        ("555.58.02", None, false),
        ("560.28.03", None, true),
        ("535.300", Some(with_parameter), true),
        (
            "560.1",
            Some("module_param(peerdirect_support, int, S_IRUGO);\n"),
            false,
        ),
    ] {
        let host = FakeHost::debian();
        let driver = Module {
            version,
            ..Module::DRIVER
        };
        host.add_module(
            "lib/modules/RELEASE/updates/dkms/nvidia-current-open.ko",
            &driver,
        );
        host.add_source("nvidia-new", version);
        if let Some(code) = code {
            host.write("usr/src/nvidia-new/nvidia-peermem/nvidia-peermem.c", code);
        }
        assert_eq!(
            host.survey(&[]).unwrap().prefers_persistent_pins,
            expected,
            "{version}"
        );
    }
}

#[test]
fn a_damaged_driver_is_named() {
    let host = FakeHost::debian();
    host.remove("lib/modules/RELEASE/updates");
    host.write("lib/modules/RELEASE/updates/nvidia.ko", "text");
    host.write("lib/modules/RELEASE/updates/nvidia-current.ko.xz", "text");
    host.assert_refused(
        &[],
        &["nvidia.ko: not a kernel module", "nvidia-current.ko.xz: "],
    );
}

#[test]
fn two_drivers_leave_the_choice_to_the_user() {
    let host = FakeHost::debian();
    let other = host.add_driver("nvidia-current", "NVIDIA", RELEASE);
    host.assert_refused(
        &[],
        &["more than one", "nvidia-current.ko", "set NVIDIA_KO"],
    );
    assert!(
        host.survey(&[("NVIDIA_KO", &other)])
            .unwrap()
            .gpu_driver
            .proprietary
    );
}

#[test]
fn a_driver_for_another_kernel_is_refused() {
    let host = FakeHost::debian();
    host.add_driver("nvidia-current-open", "GPL", "5.10.0");
    host.assert_refused(&[], &["it is for kernel 5.10.0"]);
}

#[test]
fn only_the_source_of_the_installed_version_will_do() {
    let host = FakeHost::debian();
    let older = host.add_source("nvidia-470.2", "470.2");
    assert!(host
        .survey(&[])
        .unwrap()
        .gpu_source
        .ends_with("nvidia-current-open-550.1"));
    host.assert_refused(
        &[("NVIDIA_SRC", &older)],
        &["version 550.1", "it is version 470.2"],
    );
}

#[test]
fn an_ofed_for_another_kernel_is_not_taken() {
    let host = FakeHost::debian();
    host.remove("usr/src/ofa_kernel");
    host.add_ofed("ofa_kernel/x86_64/5.10.0");
    host.add_ofed("ofa_kernel/default");
    host.write(
        "usr/src/ofa_kernel/default/configure.mk.kernel",
        "KVERSION=5.4.0\n",
    );
    host.assert_refused(
        &[],
        &[
            "no backend",
            "is for kernel 5.10.0",
            "default is for kernel 5.4.0",
        ],
    );

    host.write(
        "usr/src/ofa_kernel/default/configure.mk.kernel",
        &format!("KVERSION={RELEASE}\n"),
    );
    assert!(host
        .survey(&[])
        .unwrap()
        .plan
        .ofed_dir()
        .unwrap()
        .ends_with("default"));
}

#[test]
fn ofed_comes_before_a_core_in_the_kernel() {
    let host = FakeHost::debian();
    host.write(
        "lib/modules/RELEASE/build/Module.symvers",
        fake_host::CORE_SYMVERS,
    );
    assert!(host.survey(&[]).unwrap().plan.ofed_dir().is_some());
    host.remove("usr/src/ofa_kernel");
    assert!(host.survey(&[]).unwrap().plan.ofed_dir().is_none());
}

#[test]
fn dma_buf_is_chosen_where_there_is_no_core_and_the_kernel_and_the_licence_allow_it() {
    let host = FakeHost::debian();
    let backend = |variables| host.survey(variables).unwrap().plan.backend();
    let (dma_buf, peer_memory) = (&[("BACKEND", "dma-buf")], &[("BACKEND", "peer-memory")]);
    host.assert_refused(
        dma_buf,
        &["does not export dma_buf_export", "5.12 or later"],
    );

    host.write(
        "lib/modules/RELEASE/build/Module.symvers",
        fake_host::DMA_BUF_SYMVERS,
    );
    assert_eq!(backend(&[]), Backend::PeerMemory);
    assert_eq!(backend(dma_buf), Backend::DmaBuf);

    host.remove("usr/src/ofa_kernel");
    assert_eq!(backend(&[]), Backend::DmaBuf);
    host.assert_refused(peer_memory, &["has no peer-memory core", "DOCA-OFED"]);

    host.add_driver("nvidia-current-open", "NVIDIA", RELEASE);
    host.assert_refused(dma_buf, &["GPL-only", "install the open GPU driver"]);
    host.assert_refused(
        &[],
        &["no backend", "DOCA-OFED", "install the open GPU driver"],
    );
}

#[test]
fn a_damaged_module_symvers_is_named_with_its_line() {
    let host = FakeHost::debian();
    host.write(
        "usr/src/ofa_kernel/x86_64/RELEASE/Module.symvers",
        "\nnonsense\n",
    );
    host.assert_refused(&[], &["Module.symvers: line 2 is not an export"]);
}

#[test]
fn missing_headers_are_named_with_those_that_are_there() {
    let phrases = [
        "install linux-headers-9.9",
        &format!("there are headers for {RELEASE}"),
    ];
    FakeHost::debian().assert_refused(&[("KVER", "9.9")], &phrases);
}

#[test]
fn a_bad_variable_is_named_and_never_replaced_by_discovery() {
    let host = FakeHost::debian();
    for (name, phrase) in [
        ("BACKEND", "auto, peer-memory, dma-buf"),
        ("RUNTIME", "auto, kernel-crate, freestanding"),
        ("DROP_IN", "yes, no"),
        ("KDIR", "holds no kernel headers"),
        ("NVIDIA_KO", "No such file"),
        ("NVIDIA_SRC", "nv-p2p.h"),
        ("OFED_DIR", "No such file"),
    ] {
        host.assert_refused(&[(name, "/no/such")], &[name, "/no/such", phrase]);
        host.survey(&[(name, "")]).unwrap();
    }
    let kdir = host.path("lib/modules/RELEASE/build");
    host.assert_refused(&[("KDIR", &kdir), ("KVER", "9.9")], &["not those of 9.9"]);
}

#[test]
fn kernels_on_which_the_module_would_misbehave_are_refused() {
    let host = FakeHost::debian();
    for (config, phrase) in [
        ("CONFIG_PPC64=y", "only for x86-64"),
        ("CONFIG_ARM64=y\nCONFIG_CPU_BIG_ENDIAN=y", "little-endian"),
        ("CONFIG_ARM64=y\nCONFIG_CFI=y", "CONFIG_CFI"),
        ("CONFIG_X86_64=y\nCONFIG_RANDSTRUCT=y", "CONFIG_RANDSTRUCT"),
        ("CONFIG_X86_64=y\nCONFIG_CFI_CLANG=y", "CONFIG_CFI_CLANG"),
    ] {
        host.write("lib/modules/RELEASE/build/.config", config);
        host.assert_refused(&[], &[phrase]);
    }
}

#[test]
fn a_kernels_programs_include_its_cross_compiler_and_clang() {
    let host = FakeHost::debian();
    let (native, foreign, cross) = match cfg!(target_arch = "aarch64") {
        true => ("ARM64", "X86_64", "x86_64-linux-gnu-gcc"),
        false => ("X86_64", "ARM64", "aarch64-linux-gnu-gcc"),
    };
    for (config, expected) in [
        (format!("CONFIG_{native}=y"), [true, false, false]),
        (format!("CONFIG_{foreign}=y"), [true, true, false]),
        (
            format!("CONFIG_{native}=y\nCONFIG_CC_IS_CLANG=y"),
            [true, false, true],
        ),
    ] {
        host.write("lib/modules/RELEASE/build/.config", &config);
        let programs = host.survey(&[]).unwrap().kernel.programs();
        let found = ["gcc", cross, "clang"].map(|name| programs.contains(&name.into()));
        assert_eq!(found, expected, "{config}");
    }
}

#[test]
fn the_files_that_gave_the_providers_exports_are_listed() {
    let host = FakeHost::debian();
    let files = || host.survey(&[]).unwrap().export_files();
    let driver = host.path("lib/modules/RELEASE/updates/dkms/nvidia-current-open.ko");
    let symvers = host.path("usr/src/ofa_kernel/x86_64/RELEASE/Module.symvers");
    assert_eq!(files(), [&driver, &symvers].map(Path::new));

    host.remove("usr/src/ofa_kernel");
    let core = host.add_module("lib/modules/RELEASE/updates/ib_uverbs.ko", &Module::CORE);
    assert_eq!(files(), [&driver, &core].map(Path::new));
}

#[test]
fn the_kernel_crate_needs_rust_in_the_kernel_its_metadata_and_an_open_driver() {
    let host = FakeHost::debian();
    let cache = host.path("cache");
    let variables = [("CRATE_CACHE", &*cache)];
    let dir = || {
        host.survey(&variables)
            .unwrap()
            .kernel_crate_dir(&host.host(), &fake_host::options(&variables).unwrap())
    };
    assert!(dir().unwrap_err().summary.contains("no Rust support"));
    let ubuntus = "CONFIG_X86_64=y\nCONFIG_RUST=y\nCONFIG_RUSTC_VERSION_TEXT=\"rustc 1.75.0\"\n";
    host.write("lib/modules/RELEASE/build/.config", ubuntus);
    assert!(dir().unwrap_err().summary.contains("too old"));
    host.write(
        "lib/modules/RELEASE/build/.config",
        "CONFIG_X86_64=y\nCONFIG_RUST=y\n",
    );
    assert!(dir()
        .unwrap_err()
        .to_string()
        .contains("make crate-metadata"));
    host.write("cache/RELEASE/rust/libkernel.rmeta", "");
    assert!(dir().is_err(), "it was made from other headers");
    let config = host.path("lib/modules/RELEASE/build/.config");
    host.link("cache/RELEASE/.config", &config);
    assert!(dir().unwrap().starts_with(&cache));
    host.add_driver("nvidia-current-open", "NVIDIA", RELEASE);
    assert!(dir().unwrap_err().summary.contains("proprietary"));
}

#[test]
fn a_driver_without_nv_p2p_is_skipped_for_that_reason_alone() {
    for exports in [&[][..], &[("nvidia_p2p_get_rsync_registers", 1)]] {
        let host = FakeHost::debian();
        host.remove("usr/src/ofa_kernel");
        let path = "lib/modules/RELEASE/updates/dkms/nvidia-current-open.ko";
        host.add_module(
            path,
            &Module {
                exports,
                ..Module::DRIVER
            },
        );
        host.assert_refused(&[], &["550.1 has no nv-p2p", "preload library"]);
        assert!(host.survey(&[]).unwrap_err().next.is_none());
    }
}

#[test]
fn a_word_may_be_spelt_in_any_usual_way() {
    let read = |name, value| fake_host::options(&[(name, value)]).unwrap();
    for (words, meaning) in [
        (["Yes", "true", "ON", "1"], true),
        (["NO ", "False", "off", "0"], false),
    ] {
        assert_eq!(
            words.map(|word| read("DROP_IN", word).drop_in),
            [meaning; 4]
        );
    }
    for word in ["DMABUF", "dma_buf", "Dma-Buf"] {
        assert_eq!(read("BACKEND", word).backend, Some(Backend::DmaBuf));
    }
    assert_eq!(
        read("BACKEND", "peer_memory").backend,
        Some(Backend::PeerMemory)
    );
    assert_eq!(
        read("RUNTIME", "Kernel_Crate").runtime,
        Some(rs_peermem_host::options::Runtime::KernelCrate)
    );
    assert_eq!(read("RUNTIME", "AUTO").runtime, None);
}

#[test]
fn the_providers_tell_the_backend_the_driver_and_ofed_apart() {
    let host = FakeHost::debian();
    let providers = || host.survey(&[]).unwrap().providers(&host.host());
    assert_eq!(providers(), "peer-memory-open-550.1-ofed-00000001");
    let mlx5 = Module {
        version: "25.10-1.2_2 $(X)",
        exports: &[],
        ..Module::DRIVER
    };
    host.add_module("lib/modules/RELEASE/updates/dkms/mlx5_core.ko", &mlx5);
    host.add_driver("nvidia-current-open", "NVIDIA", RELEASE);
    assert_eq!(
        providers(),
        "peer-memory-proprietary-550.1-ofed-25.10-1.2.2...x."
    );

    host.add_driver("nvidia-current-open", "GPL", RELEASE);
    host.remove("usr/src/ofa_kernel");
    let symvers = "lib/modules/RELEASE/build/Module.symvers";
    host.write(symvers, fake_host::CORE_SYMVERS);
    assert_eq!(providers(), "peer-memory-open-550.1-inbox");
    host.write(symvers, fake_host::DMA_BUF_SYMVERS);
    assert_eq!(providers(), "dma-buf-open-550.1");
}
