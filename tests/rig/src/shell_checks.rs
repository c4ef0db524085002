// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The checks on `make shell`, which run this program as `tests/rig/shell` does.

use anyhow::{ensure, Result};
use check::command::{expect_all, run};
use check::{checks, Check};
use std::env;
use std::process::Output;
use xshell::{cmd, Shell};

const GREETER: &str = r#"#include <iostream>
int main() { std::cout << "hello" << std::endl; return 7; }
"#;

/// It leaves a process behind, and has bytes that a terminal would change.
const COMMAND: &str = r#"sleep 1000 &
grep backends /proc/driver/rs_peermem/status >'a result'
cat /sys/class/infiniband/rxe0/device/iommu_group/type >>'a result'
hello >>'a result'
rs-peermem selftest --size=4096 >>'a result'
printf 'preload=%s\0\r\n' "${LD_PRELOAD-none}"
echo "it's an error" >&2
./greeter"#;

fn shell(backend: &str, iommu: &str, packages: &str, command: &str) -> Result<Output> {
    let (sh, rig) = (Shell::new()?, env::current_exe()?);
    let shell = cmd!(
        sh,
        "{rig} shell {backend} {iommu} {packages} /share {command}"
    );
    Ok(shell.ignore_status().quiet().output()?)
}

pub fn all() -> Vec<Check> {
    checks!(
        "shell",
        a_commands_output_files_and_status_come_back,
        an_unknown_backend_iommu_setting_or_package_is_named
    )
}

fn a_commands_output_files_and_status_come_back() -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(sh.create_dir("/share")?);
    run(cmd!(sh, "c++ -x c++ -o greeter -").stdin(GREETER))?;
    sh.remove_path("a result")?;
    let output = shell("DMA_BUF", "Translating", "Hello, ", COMMAND)?;
    let [out, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    ensure!(
        output.status.code() == Some(7)
            && out == "preload=none\0\r\nhello\n"
            && errors.ends_with("\nit's an error\n"),
        "{}: {out:?}\n{errors}",
        output.status
    );
    let result = sh.read_file("a result")?;
    expect_all(
        &result,
        &[
            "backends=dma-buf\nDMA",
            "Hello, world!",
            "dma-buf-module  passed",
        ],
    )
}

fn an_unknown_backend_iommu_setting_or_package_is_named() -> Result<()> {
    for (backend, iommu, packages, complaint) in [
        ("nvlink", "", "", r#"BACKEND is "nvlink""#),
        ("", "strict", "", r#"IOMMU is "strict""#),
        ("", "", "gcc-", r#"PACKAGES has "gcc-""#),
        (
            "",
            "",
            "no-such-package",
            "cannot install no-such-package from PACKAGES",
        ),
    ] {
        let output = shell(backend, iommu, packages, "true")?;
        ensure!(output.status.code() == Some(125), "{}", output.status);
        expect_all(&String::from_utf8_lossy(&output.stderr), &[complaint])?;
    }
    Ok(())
}
