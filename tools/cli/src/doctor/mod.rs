// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem doctor`. It goes by [`Facts`] alone, so a snapshot gives what its host gave.

mod client;
mod devices;
mod distro;
mod finding;
mod ofed;
mod routes;
mod tuning;
mod upkeep;

pub use finding::Severity;
pub use routes::RouteName;

use crate::arguments;
use crate::facts::Facts;
use crate::output::{self, quote, Page};
use anstyle::{AnsiColor, Style};
use anyhow::Result;
use finding::Finding;
use routes::{Routes, State};
use serde::Serialize;
use std::process::ExitCode;

#[derive(Serialize)]
struct Report {
    schema: u32,
    routes: Routes,
    /// Root cause first.
    findings: Vec<Finding>,
    not_checked: Vec<&'static str>,
    /// A command that shows a working route at work.
    #[serde(rename = "try")]
    trial: Option<String>,
}

pub fn run(facts: &Facts, options: &arguments::Doctor) -> Result<ExitCode> {
    let routes = Routes::of(facts);
    let report = Report {
        schema: 1,
        findings: findings(facts, &routes),
        not_checked: not_checked(facts),
        trial: trial(facts, &routes),
        routes,
    };
    match options.json {
        true => output::json(&report)?,
        false => report.page().print()?,
    }
    Ok(report.exit_status(options).into())
}

/// Each stage is reached only if those before it leave its advice of any use.
fn findings(facts: &Facts, routes: &Routes) -> Vec<Finding> {
    if let Some(findings) = devices::hopeless_platform(facts) {
        return findings;
    }
    let ofed =
        ofed::check(facts).filter(|_| facts.pci.is_none() || facts.gpus().any(routes::is_capable));
    let has_a_gpu = facts.pci.is_none() || facts.gpus().any(routes::is_usable);
    let has_a_nic = facts.rdma.is_none() || facts.nics().next().is_some();
    let goes_on = has_a_gpu && has_a_nic && ofed.is_none();

    // A broken OFED can be why there is no RDMA device.
    let mut findings = devices::missing_gpus(facts);
    findings.extend(ofed.into_iter().chain(devices::no_rdma_device(facts)));
    if goes_on {
        let unsupported = devices::unsupported_nics(facts);
        let has_a_hope = unsupported.len() < facts.nics().count().max(1);
        findings.extend(unsupported);
        if has_a_hope {
            findings.extend(client::check(facts, routes));
        }
    }
    if routes.any_works() {
        findings.extend(upkeep::check(facts).into_iter().chain(tuning::check(facts)));
    }
    findings
}

fn not_checked(facts: &Facts) -> Vec<&'static str> {
    let (running, pairs) = (&facts.running, tuning::pairs(facts));
    let mut bridges = pairs.iter().flat_map(|(gpu, _, nic)| gpu.bridges_to(nic));
    let client = facts
        .clients
        .first()
        .filter(|_| running.clients().is_empty() && running.has_peer_core == Some(true));
    let unknowns = [
        (
            facts.pci.is_none(),
            "the PCI devices (/sys/bus/pci/devices)",
        ),
        (
            facts.rdma.is_none(),
            "the RDMA devices (/sys/class/infiniband)",
        ),
        (
            running.modules.is_none(),
            "the loaded modules (/proc/modules)",
        ),
        (
            running.has_peer_core.is_none(),
            "the RDMA core's abilities (/proc/kallsyms)",
        ),
        (
            facts
                .installed
                .kernel(facts.system.kernel.as_ref())
                .is_none(),
            "the running kernel's installed modules (/lib/modules)",
        ),
        (
            facts.clients.iter().any(|it| it.is_unreadable),
            "a peer-memory client whose file is damaged or unreadable",
        ),
        (
            facts.system.memlock.is_none(),
            "memlock limits (/proc/PID/limits)",
        ),
        (
            bridges.any(|it| {
                facts
                    .device(it)
                    .is_none_or(|bridge| bridge.redirects.is_none())
            }),
            "ACS (needs root)",
        ),
        (
            facts.system.enforces_signatures && client.is_some_and(|it| it.is_trusted.is_none()),
            "whether the module's signer is trusted (needs root)",
        ),
    ];
    unknowns
        .into_iter()
        .filter_map(|(is_unknown, what)| is_unknown.then_some(what))
        .collect()
}

/// For the nearest pair that the route serves.
fn trial(facts: &Facts, routes: &Routes) -> Option<String> {
    let mut pairs = tuning::pairs(facts);
    let option = match (routes.peer_memory.state, routes.dma_buf.state) {
        (State::Works, _) => "",
        (_, State::Works) => " --use_cuda_dmabuf",
        _ => return None,
    };
    pairs.retain(|(_, nic, _)| match option {
        "" => routes::takes_peer_memory(nic),
        _ => routes::takes_dma_bufs(facts, nic),
    });
    let (gpu, nic, _) = pairs
        .into_iter()
        .min_by_key(|(gpu, nic, device)| (nic.is_down, gpu.distance(device)))?;
    // CUDA numbers GPUs of different kinds in an order of its own.
    let gpu = match facts
        .gpus()
        .all(|other| other.id == gpu.id && routes::is_usable(other))
    {
        true => format!(
            "={}",
            facts.gpus().position(|it| it.address == gpu.address)?
        ),
        false => format!("_bus_id={}", quote(&gpu.address)),
    };
    Some(format!(
        "ib_write_bw -d {} --use_cuda{gpu}{option}",
        quote(&nic.name)
    ))
}

impl Report {
    fn exit_status(&self, options: &arguments::Doctor) -> u8 {
        let has = |severity| {
            self.findings
                .iter()
                .any(|finding| finding.severity >= severity)
        };
        let states = self.routes.all().map(|(_, route)| route.state);
        if !self.routes.any_works() {
            return if states.contains(&State::Unknown) && !has(Severity::Error) {
                crate::COULD_NOT_RUN
            } else {
                1
            };
        }
        let is_lacking = |(name, route): &(RouteName, &routes::Route)| {
            options.require.contains(name) && route.state != State::Works
        };
        u8::from(self.routes.all().iter().any(is_lacking) || options.fail_on.is_some_and(has))
    }

    fn page(&self) -> Page {
        let (mut page, plain, bold) = (Page::default(), Style::new(), Style::new().bold());
        let colour = |colour: AnsiColor| colour.on_default().bold();
        for (name, route) in self.routes.all() {
            let (style, verdict) = match route.state {
                State::Works => (colour(AnsiColor::Green), "works"),
                State::Shut => (colour(AnsiColor::Red), "shut"),
                State::Unknown => (bold, "not checked"),
            };
            let name = format!("{:<13}", name.title());
            page.styled(&[
                (bold, &name),
                (style, verdict),
                (plain, ": "),
                (plain, &route.reason),
            ]);
        }
        for finding in &self.findings {
            let (style, severity) = match finding.severity {
                Severity::Error => (colour(AnsiColor::Red), "error"),
                Severity::Warning => (colour(AnsiColor::Yellow), "warning"),
                Severity::Info => (bold, "info"),
            };
            page.line("");
            page.styled(&[
                (style, &format!("{severity}[{}]", finding.code)),
                (bold, ": "),
                (bold, &finding.summary),
            ]);
            finding
                .evidence
                .iter()
                .for_each(|line| page.line(format!("     | {line}")));
            for (index, line) in finding.fix.iter().enumerate() {
                page.line(format!(
                    "{:>7}{line}",
                    if index == 0 { "fix: " } else { "" }
                ));
            }
        }
        if !self.not_checked.is_empty() || self.trial.is_some() {
            page.line("");
        }
        self.not_checked
            .iter()
            .for_each(|what| page.line(format!("Not checked: {what}")));
        if let Some(command) = &self.trial {
            page.line(format!("Try: {command} & sleep 3; {command} localhost"));
        }
        page
    }
}
