// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checks on `make` and its result, which need a host but no boot.

use crate::host::{Host, Scratch};
use crate::prebuilt_checks::*;
use crate::spec::{Driver, Spec};
use crate::testbeds::Testbed;
use crate::variant::Variant;
use anyhow::{ensure, Result};
use check::command::{expect_all, run};
use check::Check;
use rs_peermem_host::imports::{Mismatch, Providers};
use rs_peermem_host::module_file::ModuleFile;
use rs_peermem_host::symvers;
use std::collections::BTreeMap;
use xshell::{cmd, Shell};

/// The kernel's own limit on a frame is 1 KiB or 2 KiB.
const MAX_FRAME_BYTES: u64 = 640;

struct BuildCheck {
    name: &'static str,
    applies_to: fn(&Spec) -> bool,
    run: fn(&Spec) -> Result<()>,
}

/// The checks for the hosts of `testbeds`.
pub fn on(testbeds: &[Testbed]) -> Vec<Check> {
    let hosts: BTreeMap<_, _> = testbeds
        .iter()
        .map(|it| (it.host.name(), it.host))
        .collect();
    let mut checks = Vec::new();
    for (host, spec) in hosts {
        for check in ALL.iter().filter(|check| (check.applies_to)(&spec)) {
            let name = format!("{host}/build/{}", check.name);
            checks.push(Check::new(name, move || (check.run)(&spec)));
        }
    }
    checks
}

macro_rules! checks {
    ($($check:ident: $applies_to:expr,)*) => {
        const ALL: &[BuildCheck] =
            &[$(BuildCheck { name: stringify!($check), applies_to: $applies_to, run: $check }),*];
    };
}

checks! {
    the_kernel_code_passes_clippy:
        |spec| is_a_new_build(spec) || spec.variant == Variant::Driver470,
    the_code_suits_the_kernels_configuration: is_a_new_build,
    make_chooses_the_runtime_and_gives_no_warning: |_| true,
    the_rust_object_imports_only_from_the_modules_own_c:
        |spec| is_a_new_build(spec) && spec.runtime == "freestanding",
    the_module_has_no_path_to_a_panic: is_a_new_build,
    stack_frames_are_small: is_a_new_build,
    the_licence_check_tells_the_builds_apart:
        |spec| spec.series == "7.3" && spec.variant == Variant::Debian,
    make_says_all_that_is_missing: is_first,
    a_kernel_that_carries_the_core_needs_no_ofed: is_first,
    a_driver_of_the_515_kind_is_refused: is_first,
    the_proprietary_driver_has_no_backend_without_ofed:
        |spec| spec.series == "7.3" && spec.driver == Driver::Proprietary,
    a_missing_or_old_tool_is_named: is_first,
    versioned_tools_are_found_beside_old_ones: is_first,
    an_installed_source_builds_with_no_rust: is_first,
    an_installed_source_takes_the_kernel_crate_only_with_its_toolchain:
        |spec| is_open(spec) && spec.runtime == "kernel-crate",
    the_probes_are_read_in_any_language: |spec| spec.variant == Variant::Ofed49,
    the_rust_code_is_instrumented: |spec| spec.has_kasan() && !spec.real_driver,
    the_kernel_crate_is_refused_beside_the_proprietary_driver:
        |spec| spec.series == "7.3" && spec.driver == Driver::Proprietary,
}

fn is_plain(spec: &Spec) -> bool {
    !spec.debug && !spec.real_driver
}

fn is_open(spec: &Spec) -> bool {
    spec.driver == Driver::Open && spec.variant == Variant::Debian && is_plain(spec)
}

/// One host for each runtime, backend and nv-p2p.
fn is_a_new_build(spec: &Spec) -> bool {
    let is_dma_buf = spec.variant == Variant::NoOfed && spec.series != "6.1" && is_plain(spec);
    is_open(spec) || is_dma_buf || spec.variant == Variant::Tegra
}

fn is_first(spec: &Spec) -> bool {
    spec.series == "6.12" && is_open(spec)
}

pub fn expect_refusal(host: &Scratch, arguments: &[&str], phrases: &[&str]) -> Result<()> {
    let (succeeded, output) = host.try_make(arguments)?;
    ensure!(
        !succeeded && !host.module().exists(),
        "make left a module:\n{output}"
    );
    expect_all(&output, phrases)
}

fn the_kernel_code_passes_clippy(spec: &Spec) -> Result<()> {
    let output = Host::built(spec, &["CLIPPY=1", "KRUSTFLAGS=-Dwarnings"])?.make_log()?;
    expect_all(&output, &[&format!("runtime     {}", spec.runtime)])
}

fn make_chooses_the_runtime_and_gives_no_warning(spec: &Spec) -> Result<()> {
    let runtime = format!("runtime     {}, because", spec.runtime);
    let driver = match spec.variant {
        Variant::Tegra => "(Jetson)".into(),
        _ => format!("({})", spec.driver.name()),
    };
    let backend = match spec.variant {
        Variant::NoOfed => "dma-buf, because neither this kernel nor an OFED",
        _ => "peer-memory, because OFED in",
    };
    expect_all(
        &Host::built(spec, &[])?.make_log()?,
        &[&runtime, &driver, backend],
    )
}

fn the_code_suits_the_kernels_configuration(spec: &Spec) -> Result<()> {
    let host = &Host::built(spec, &[])?;
    crate::codegen::check(host).map(drop)
}

/// What the Rust code alone imports.
fn rust_imports(spec: &Spec) -> Result<String> {
    let (sh, checkout) = (Shell::new()?, Host::built(spec, &[])?.checkout);
    let imports = run(cmd!(
        sh,
        "nm --undefined-only --demangle {checkout}/build/rust/rs_peermem.o"
    ))?;
    expect_all(&imports, &["rs_p2p_map"]).map(|()| imports)
}

/// With the kernel crate, a panic would be an import from `core`. Freestanding, it would keep the
/// handler, and so the call to `BUG()`, from being optimised away.
fn the_module_has_no_path_to_a_panic(spec: &Spec) -> Result<()> {
    let imports = rust_imports(spec)?;
    let is_panic = |line: &&str| {
        ["panic", "_fail", "rs_bug"]
            .iter()
            .any(|word| line.contains(word))
    };
    let panics: Vec<&str> = imports.lines().filter(is_panic).collect();
    ensure!(panics.is_empty(), "it imports:\n{}", panics.join("\n"));
    Ok(())
}

/// The compiler itself calls the few others, which are the same in every kernel.
fn the_rust_object_imports_only_from_the_modules_own_c(spec: &Spec) -> Result<()> {
    let imports = rust_imports(spec)?;
    let is_foreign = |name: &&str| {
        let allowed = [
            "memcpy",
            "memmove",
            "memset",
            "__x86_indirect_thunk_r11",
            "__x86_return_thunk",
        ];
        !name.starts_with("rs_") && !allowed.contains(name)
    };
    let names = imports
        .lines()
        .filter_map(|line| line.split_whitespace().last());
    let foreign: Vec<&str> = names.filter(is_foreign).collect();
    ensure!(foreign.is_empty(), "it imports {foreign:?}");
    Ok(())
}

fn the_rust_code_is_instrumented(spec: &Spec) -> Result<()> {
    expect_all(&rust_imports(spec)?, &["__asan_load8", "__asan_store8"])
}

fn stack_frames_are_small(spec: &Spec) -> Result<()> {
    let host = &Host::built(spec, &[])?;
    let (sh, module) = (Shell::new()?, host.module());
    let code = run(cmd!(sh, "objdump --disassemble --demangle {module}"))?;
    let (mut function, mut largest) = ("", (0, ""));
    for line in code.lines() {
        if line.ends_with(">:") {
            function = line;
        } else if let Some((_, bytes)) = line
            .strip_suffix(",%rsp")
            .and_then(|line| line.split_once("sub    $0x"))
        {
            largest = largest.max((u64::from_str_radix(bytes, 16)?, function));
        }
    }
    let (bytes, function) = largest;
    ensure!(
        (1..=MAX_FRAME_BYTES).contains(&bytes),
        "the largest is {bytes} bytes, in {function}"
    );
    Ok(())
}

fn the_licence_check_tells_the_builds_apart(spec: &Spec) -> Result<()> {
    let host = &Host::built(spec, &[])?;
    let machine = rs_peermem_host::Host::new("/");
    let exports = symvers::read(&machine, &host.kernel.modules().join("build"))?;
    let mut providers = Providers::new(Some(&exports), None, None);
    providers.proprietary = true;
    let mut gpl_only = providers.mismatches(&ModuleFile::read(&machine, &host.module())?);
    gpl_only.retain(|mismatch| matches!(mismatch, Mismatch::GplOnly { .. }));
    ensure!(
        gpl_only.is_empty() == (spec.runtime == "freestanding"),
        "{gpl_only:?}"
    );
    let driver = ModuleFile::read(&machine, &host.doubles.gpu)?;
    let is_open = spec.driver == Driver::Open;
    ensure!(driver.exports.iter().all(|it| it.gpl_only == is_open));
    Ok(())
}

fn make_says_all_that_is_missing(spec: &Spec) -> Result<()> {
    let host = &Scratch::new(spec)?;
    host.remove_ofed()?;
    host.remove_gpu_driver()?;
    let no_driver = ["found no NVIDIA driver", "fix: # install the driver"];
    let no_core = [
        "has no peer-memory core",
        "there is no OFED in /usr/src/ofa_kernel",
        "fix: # install DOCA-OFED",
    ];
    expect_refusal(
        host,
        &["BACKEND=peer-memory"],
        &[&no_driver[..], &no_core].concat(),
    )
}

fn the_proprietary_driver_has_no_backend_without_ofed(spec: &Spec) -> Result<()> {
    let host = &Scratch::new(spec)?;
    host.remove_ofed()?;
    expect_refusal(
        host,
        &[],
        &["no backend", "GPL-only", "install the open GPU driver"],
    )
}

fn a_kernel_that_carries_the_core_needs_no_ofed(spec: &Spec) -> Result<()> {
    let host = &Scratch::new(spec)?;
    host.remove_ofed()?;
    let sh = Shell::new()?;
    let (stock, patched) = (
        host.kernel.modules().join("build").canonicalize()?,
        sh.create_temp_dir()?,
    );
    sh.change_dir(patched.path());
    let entries = sh.read_dir(&stock)?;
    run(cmd!(sh, "ln -s {entries...} ."))?;
    let symvers = sh.read_file("Module.symvers")? + &host.doubles.symvers_of("sim_core")?;
    sh.remove_path("Module.symvers")?;
    sh.write_file("Module.symvers", symvers)?;

    let output = host.make(&[&format!("KDIR={}", patched.path().display())])?;
    expect_all(&output, &["because the kernel itself has the core"])
}

fn a_driver_of_the_515_kind_is_refused(spec: &Spec) -> Result<()> {
    let host = &Scratch::new(spec)?;
    let given = format!(
        "NVIDIA_SRC={}",
        Variant::Driver515
            .nvidia_source(&host.nvidia)?
            .dir
            .display()
    );
    expect_refusal(
        host,
        &[&given],
        &[
            "cannot be used safely",
            "535 or later, 525 from 525.105.17, or 470",
        ],
    )
}

/// One probe fails on this host, and make is asked to say so in German.
fn the_probes_are_read_in_any_language(spec: &Spec) -> Result<()> {
    let host = &Scratch::new(spec)?;
    let sh = Shell::new()?;
    let dir = sh.create_temp_dir()?;
    let locales = dir.path();
    run(cmd!(
        sh,
        "cp -r /usr/lib/locale/C.utf8 {locales}/de_DE.UTF-8"
    ))?;
    let german = [
        "LANG=de_DE.UTF-8",
        &format!("LOCPATH={}", locales.display()),
    ];
    expect_all(
        &run(cmd!(sh, "env {german...} make --help"))?,
        &["Optionen"],
    )?;
    let output = host.make(&german)?;
    expect_all(
        &output,
        &["persistent and callback, because", "left out, because"],
    )
}

/// This host's `make` has cargo build conftest, as a user's does.
fn a_missing_or_old_tool_is_named(spec: &Spec) -> Result<()> {
    let host = &mut Scratch::new(spec)?;
    host.conftest = None;
    host.make(&[])?;
    expect_refusal(host, &["CARGO=no-cargo"], &["cannot run no-cargo"])?;
    expect_refusal(
        host,
        &["BINDGEN=/no/bindgen"],
        &["cannot run bindgen", "/no/bindgen"],
    )?;

    let sh = Shell::new()?;
    let dir = sh.create_temp_dir()?;
    let old = dir.path().join("bindgen");
    sh.write_file(
        &old,
        "#!/bin/sh\n[ $1 = --version ] && echo bindgen 0.59.2\n",
    )?;
    run(cmd!(sh, "chmod +x {old}"))?;
    let given = format!("BINDGEN={}", old.display());
    expect_refusal(host, &[&given], &["bindgen 0.59.2 cannot", "0.60 or later"])
}

fn the_kernel_crate_is_refused_beside_the_proprietary_driver(spec: &Spec) -> Result<()> {
    let host = &Scratch::new(spec)?;
    expect_refusal(
        host,
        &["RUNTIME=kernel-crate"],
        &["GPL-only", "fix: # install the open driver"],
    )
}
