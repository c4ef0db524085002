// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem doctor`: the diagnosis in each of its forms.

use crate::arguments;
use crate::output::{self, Page};
use anstyle::{AnsiColor, Style};
use anyhow::Result;
use itertools::Itertools;
use rs_peermem_doctor::code::Code;
use rs_peermem_doctor::compare::baseline;
use rs_peermem_doctor::diagnosis::{Demands, Diagnosis, Verdict};
use rs_peermem_doctor::ignore::Ignore;
use rs_peermem_doctor::root;
use rs_peermem_doctor::routes::{Route, RouteStatus, Routes, State};
use rs_peermem_doctor::suggestion::Suggestion;
use rs_peermem_doctor::topology::Topology;
use rs_peermem_host::{group, Severity, Step};
use serde::Serialize;
use std::process::ExitCode;

pub fn run(options: &arguments::Doctor) -> Result<ExitCode> {
    let mut facts = root::facts_of(&options.root)?;
    if options.for_node {
        facts.forget_container();
    }
    let baseline = root::baseline(options.baseline.as_deref())?;
    let (ignore, expected) = (Ignore::parse(&options.ignore, &facts)?, options.expected());
    let ignored = ignore.on(&facts, baseline.as_ref(), expected.gpus);
    let topology = Topology::with_spares(&facts, &ignored.devices);
    let mut deviations = expected.findings(&topology, &ignored)?;
    if let Some(baseline) = &baseline {
        deviations.extend(baseline::deviations(&facts, baseline, &ignore)?);
    }
    let demands = Demands {
        required: options.require.iter().map(|route| route.get()).collect(),
        fail_on: options.fail_on,
        ignored,
        deviations,
    };
    let diagnosis = Diagnosis::of(&topology, demands);

    if options.prometheus {
        metrics(&diagnosis, &topology).print()?;
        return Ok(ExitCode::SUCCESS);
    }
    match (options.json, options.brief) {
        (true, _) => output::json(&json(&diagnosis))?,
        (_, true) => brief(&diagnosis).print()?,
        _ => {
            page(&diagnosis).print()?;
            if let Some(time) = facts.taken_at.filter(|_| options.root.is_file()) {
                let time = output::time(time);
                output::progress(&format!("The snapshot was taken at {time}."));
            }
        }
    }
    Ok(output::exit_status(diagnosis.verdict.is_well()).into())
}

#[derive(Serialize)]
struct Json<'a> {
    schema: u32,
    routes: &'a Routes,
    findings: Vec<FindingJson<'a>>,
    not_checked: &'a [&'static str],
    #[serde(rename = "try")]
    perftest: Option<&'a str>,
}

#[derive(Serialize)]
struct FindingJson<'a> {
    code: &'static str,
    severity: &'static str,
    summary: &'a str,
    devices: &'a [String],
    evidence: &'a [String],
    fix: Vec<String>,
}

fn json(diagnosis: &Diagnosis) -> Json<'_> {
    let findings = diagnosis.findings.iter().map(|finding| FindingJson {
        code: finding.code.name(),
        severity: finding.severity.name(),
        summary: &finding.summary,
        devices: &finding.devices,
        evidence: &finding.evidence,
        fix: finding.fix.iter().map(Step::to_shell).collect(),
    });
    Json {
        schema: 1,
        routes: &diagnosis.routes,
        findings: findings.collect(),
        not_checked: &diagnosis.not_checked,
        perftest: diagnosis.suggestion.as_ref().map(|it| &*it.perftest),
    }
}

/// One line: a code, a colon, and the root cause.
fn brief(diagnosis: &Diagnosis) -> Page {
    let mut page = Page::default();
    page.line(match &diagnosis.verdict {
        Verdict::Sound => {
            let mut titles = diagnosis.routes.working().map(Route::title);
            match diagnosis.routes.working().eq([Route::HostMemory]) {
                true => "ok: RDMA works on host memory".into(),
                false => format!("ok: GPU memory is reached by {}", titles.join(" and by ")),
            }
        }
        Verdict::Finding(index) => {
            let finding = &diagnosis.findings[*index];
            format!("{}: {}", finding.code.name(), finding.headline())
        }
        Verdict::Route(route, reason) => format!(
            "{}: {}: {reason}",
            Code::RouteUnavailable.name(),
            route.title()
        ),
        Verdict::Unknown => format!("not-checked: {}", diagnosis.not_checked.join("; ")),
    });
    page
}

fn page(diagnosis: &Diagnosis) -> Page {
    let (mut page, plain, bold) = (Page::default(), Style::new(), Style::new().bold());
    let colour = |colour: AnsiColor| colour.on_default().bold();
    for status in diagnosis.routes.all() {
        let (style, verdict) = match status.state {
            State::Works => (colour(AnsiColor::Green), "works"),
            State::Unavailable => (colour(AnsiColor::Red), "unavailable"),
            State::Unknown => (bold, "not checked"),
        };
        let name = format!("{:<13}", status.route.title());
        page.styled(&[
            (bold, &name),
            (style, verdict),
            (plain, ": "),
            (plain, &status.reason),
        ]);
    }
    for finding in &diagnosis.findings {
        let style = match finding.severity {
            Severity::Error => colour(AnsiColor::Red),
            Severity::Warning => colour(AnsiColor::Yellow),
            Severity::Info => bold,
        };
        let label = finding.code.label(finding.severity);
        page.line("");
        page.styled(&[(style, &label), (bold, ": "), (bold, &finding.headline())]);
        page.lines(finding.details());
    }
    if !diagnosis.not_checked.is_empty() || diagnosis.suggestion.is_some() {
        page.line("");
    }
    for what in &diagnosis.not_checked {
        page.line(format!("Not checked: {what}"));
    }
    if let Some(Suggestion { selftest, perftest }) = &diagnosis.suggestion {
        let perftest = format!("{perftest} & sleep 3; {perftest} localhost");
        match selftest {
            Some(selftest) => {
                page.line(format!("Try: {selftest}"));
                page.line(format!("Or, if perftest is built with CUDA: {perftest}"));
            }
            None => page.line(format!("Try: {perftest}  # if perftest is built with CUDA")),
        }
    }
    page
}

fn metrics(diagnosis: &Diagnosis, topology: &Topology<'_>) -> Page {
    let (mut page, findings) = (Page::default(), &diagnosis.findings);
    let status = output::exit_status(diagnosis.verdict.is_well());
    let help = "Whether the doctor would exit with 0";
    page.gauge("doctor_ok", help).set(status == 0);
    let help = "The doctor's exit status: 1 for a fault, 2 if it could not tell";
    page.gauge("doctor_status", help).set(status);

    let mut metric = page.gauge("doctor_route_up", "Whether the route works");
    for RouteStatus { route, state, .. } in diagnosis.routes.all() {
        if *state != State::Unknown {
            metric.add(&[("route", route.name())], *state == State::Works);
        }
    }
    let mut metric = page.gauge("doctor_findings", "Findings, by severity");
    for severity in Severity::ALL {
        let count = findings.iter().filter(|it| it.severity == severity).count();
        metric.add(&[("severity", severity.name())], count as u64);
    }
    // Prometheus refuses two samples with the same labels.
    let devices = findings
        .iter()
        .map(|it| ((it.code, it.severity), it.devices.len().max(1) as u64));
    let help = "Devices that have the finding, or 1 for the host";
    let mut metric = page.gauge("doctor_finding", help);
    for ((code, severity), counts) in group(devices) {
        let labels = [("code", code.name()), ("severity", severity.name())];
        metric.add(&labels, counts.iter().sum::<u64>());
    }
    let metric = page.gauge("doctor_not_checked", "Kinds of fact that could not be read");
    metric.set(diagnosis.not_checked.len() as u64);

    let help = "The rate of a port for GPU traffic, or 0 if it is down";
    let mut metric = page.gauge("doctor_port_bytes_per_second", help);
    for nic in topology.data_cards().flat_map(|card| &card.rdma) {
        for port in &nic.ports {
            if let Some(megabits) = port.is_down().then_some(0).or(port.megabits_per_second) {
                let labels = [("nic", &*nic.name), ("port", &port.number.to_string())];
                metric.add(&labels, u64::from(megabits) * 125_000);
            }
        }
    }
    page
}
