// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `setup boot`, which is `rs-peermem.service`. It leaves the node with a client if there can be
//! one.

use crate::dkms::{self, Caller};
use crate::{command, load};
use rs_peermem_doctor::diagnosis::{Demands, Diagnosis};
use rs_peermem_doctor::topology::Topology;
use rs_peermem_host::clients::{Clients, NVIDIAS, OURS};
use rs_peermem_host::facts::Facts;
use rs_peermem_host::gpu_driver::{GpuDriver, NoDriver};
use rs_peermem_host::modules::Modules;
use rs_peermem_host::settings::Client;
use rs_peermem_host::{Diagnostic, Host};
use std::slice;

/// `again` is for a restart of the RDMA modules, which may have unloaded the client.
pub fn run(host: &Host, again: bool) -> Result<(), Diagnostic> {
    let clients = Clients::of(host);
    if again && (clients.ours.is_some() || !clients.others.is_empty()) {
        return Ok(());
    }
    if load::chosen_client(host) == Client::Nvidias {
        return load::load_chosen_nvidias(host, &[]).inspect_err(|_| print_findings(host));
    }
    // This catches a provider that changed behind the package manager's back.
    let release = host.running_kernel()?;
    if let Err(refusal) = dkms::sync(host, Caller::Automatic, slice::from_ref(&release)) {
        eprintln!("{refusal}");
    }
    let installed = load::installed_name();
    if installed.is_none() && lacks_nv_p2p(host, &release) {
        eprintln!("rs_peermem: the GPU driver has no nv-p2p, so there is nothing to load");
        return Ok(());
    }
    if installed.is_some() && clients.others == [NVIDIAS] && is_booting() {
        // An initramfs from before the installation has NVIDIA's module, and not our rules. No job
        // has started yet, and the kernel refuses this if the module has an MR.
        if command::run("rmmod", &[NVIDIAS]).is_ok() {
            eprintln!("rs_peermem: unloaded NVIDIA's module, which was loaded early in the boot");
        }
    }
    let loaded = load::load(host, OURS, &[]).or_else(|refusal| load::fall_back(host, refusal, &[]));
    loaded.inspect_err(|_| print_findings(host))
}

fn lacks_nv_p2p(host: &Host, release: &str) -> bool {
    matches!(
        GpuDriver::find(host, &Modules::of(host, release), None),
        Err(NoDriver::LacksNvP2p(_))
    )
}

fn is_booting() -> bool {
    let state = command::new("systemctl", &["is-system-running"]).output();
    state.is_ok_and(|state| matches!(state.stdout.trim_ascii(), b"initializing" | b"starting"))
}

fn print_findings(host: &Host) {
    findings(host).for_each(|finding| eprintln!("{finding}"));
}

/// For the journal, each with the code by which the manual lists it.
fn findings(host: &Host) -> impl Iterator<Item = String> {
    let facts = Facts::gather(host);
    let findings = Diagnosis::of(&Topology::of(&facts), Demands::default()).findings;
    findings
        .into_iter()
        .map(|finding| finding.text(&finding.code.label(finding.severity)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn the_journal_has_the_code_of_each_finding() {
        let root = tempfile::tempdir().unwrap();
        let bridge = root.path().join("sys/bus/pci/devices/0000:00:00.0");
        fs::create_dir_all(&bridge).unwrap();
        fs::write(bridge.join("vendor"), "0x8086\n").unwrap();
        fs::write(bridge.join("class"), "0x060000\n").unwrap();

        let said: Vec<_> = findings(&Host::new(root.path())).collect();
        let start = "error[no-gpu]: there is no NVIDIA GPU\n     | no PCI device";
        assert!(said.iter().any(|it| it.starts_with(start)), "{said:?}");
    }
}
