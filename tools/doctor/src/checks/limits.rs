// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Limits that make large registrations fail.

use super::{Condition, Context, Unread};
use crate::code::{Code, Finding};
use crate::routes::Route;
use crate::topology::Topology;
use rs_peermem_host::facts::{Container, Facts, PciDevice};
use rs_peermem_host::{bytes, quote, Severity, Step};

/// Less than this, of memlock or of BAR1, is soon used up.
const AMPLE: u64 = 1 << 30;

pub fn unread(topology: &Topology<'_>) -> Vec<Unread> {
    let is_unread = topology.facts.system.memlock.is_none();
    vec![(is_unread, "memlock limits (/proc/PID/limits)")]
}

pub fn check(context: &Context<'_>) -> Vec<Finding> {
    let topology = context.topology;
    let mut findings = memlock_low(topology.facts);
    findings.extend(topology.usable_gpus().filter_map(bar1_small));
    findings
}

pub fn can_pin(topology: &Topology<'_>, route: Route) -> Vec<Condition> {
    let is_broken = route == Route::HostMemory && topology.facts.system.has_excess_cma;
    vec![(
        Some(!is_broken),
        "Kexec HandOver keeps host memory from being pinned",
    )]
}

pub fn kexec_handover(context: &Context<'_>) -> Vec<Finding> {
    let facts = context.topology.facts;
    if !facts.system.has_excess_cma {
        return Vec::new();
    }
    let severity =
        match facts.has_only_host_memory() || context.required.contains(&Route::HostMemory) {
            true => Severity::Error,
            false => Severity::Warning,
        };
    let summary = "ibv_reg_mr on host memory may fail with \"Cannot allocate memory\", because of \
                   Kexec HandOver";
    let finding = Code::KexecHandover
        .finding(severity, summary)
        .because("CmaFree exceeds CmaTotal in /proc/meminfo");
    vec![finding
        .note("Boot with kho=off. After this, reboot.")
        .step(facts.distro().add_kernel_argument("kho=off"))]
}

fn memlock_low(facts: &Facts) -> Vec<Finding> {
    let limits = facts.system.memlock.iter().flatten();
    let low = limits.filter(|(_, limit)| **limit < AMPLE);
    let counts = |name: &str| facts.system.container.is_none() || name == "self";
    let finding = |(name, limit): (&String, &u64)| {
        let summary = "a registration beyond the memlock limit fails with \"Cannot allocate \
                       memory\", even for GPU memory";
        let who = if name == "self" { "this shell" } else { name };
        Code::MemlockLow
            .warning(summary)
            .because(format!("{who} may lock {}", bytes(*limit)))
            .steps(raise_memlock(facts.system.container, name))
    };
    low.filter(|(name, _)| counts(name)).map(finding).collect()
}

fn raise_memlock(container: Option<Container>, process: &str) -> Vec<Step> {
    let unit = match (container, process) {
        (Some(container), _) => {
            return vec![Step::note(match container {
                Container::Docker => "Start the container with: --ulimit memlock=-1",
                Container::Kubernetes => {
                    "Set LimitMEMLOCK=infinity for the node's container runtime. A root process \
                     with IPC_LOCK is exempt."
                }
                Container::Other => {
                    "Raise the limit of the job or the shell that starts the container."
                }
            })]
        }
        (None, "self" | "sshd") => {
            return vec![
                Step::note("From the next login on:"),
                Step::run(
                    "printf '%s - memlock unlimited\\n' '*' root | sudo tee \
                     /etc/security/limits.d/rdma.conf",
                ),
            ]
        }
        (None, "dockerd") => "docker",
        (None, "pbs_mom") => "pbs",
        (None, other) => other,
    };
    let file = quote(&format!(
        "/etc/systemd/system/{unit}.service.d/memlock.conf"
    ));
    vec![
        Step::run(format!(
            "printf '[Service]\\nLimitMEMLOCK=infinity\\n' | sudo install -D -m 644 /dev/stdin \
             {file}"
        )),
        Step::run(format!(
            "sudo systemctl daemon-reload && sudo systemctl restart {}",
            quote(unit)
        )),
    ]
}

/// A coherent GPU's pins use no BAR1.
fn bar1_small(gpu: &PciDevice) -> Option<Finding> {
    let size = gpu.bar1_bytes?;
    (size < AMPLE && !gpu.is_coherent()).then(|| {
        Code::Bar1Small
            .warning("a GPU's small BAR1 limits what all processes together can register")
            .about(&gpu.address)
            .because(format!("GPU {}: BAR1 is {}", gpu.address, bytes(size)))
            .note(
                "Register less at a time, or turn on Resizable BAR in the firmware if the GPU has \
                 it. To see its use:",
            )
            .run("nvidia-smi -q -d MEMORY")
    })
}
