// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem doctor`: the diagnosis in each of its forms.

use crate::arguments;
use crate::metrics::{Metrics, Sample};
use crate::output::{self, Page};
use anstyle::{AnsiColor, Style};
use anyhow::Result;
use rs_peermem_doctor::code::Code;
use rs_peermem_doctor::compare::baseline;
use rs_peermem_doctor::diagnosis::{Demands, Diagnosis, Verdict};
use rs_peermem_doctor::ignore::Ignore;
use rs_peermem_doctor::root;
use rs_peermem_doctor::routes::{Route, Routes, State};
use rs_peermem_doctor::suggestion::Suggestion;
use rs_peermem_doctor::topology::Topology;
use rs_peermem_host::{Severity, Step};
use serde::Serialize;
use std::collections::BTreeMap;
use std::process::ExitCode;

pub fn run(options: &arguments::Doctor) -> Result<ExitCode> {
    let mut facts = root::facts_of(&options.root)?;
    if options.for_node {
        facts.forget_container();
    }
    let baseline = options
        .baseline
        .as_deref()
        .map(root::comparable_facts_of)
        .transpose()?;
    let (ignore, expected) = (Ignore::parse(&options.ignore, &facts)?, options.expected());
    let ignored = ignore.on(&facts, baseline.as_ref(), expected.gpus);
    let topology = Topology::with_spares(&facts, &ignored.devices);
    let mut deviations = expected.findings(&topology, &ignored)?;
    if let Some(baseline) = &baseline {
        deviations.extend(baseline::deviations(&facts, baseline, &ignore)?);
    }
    let required = options.require.iter().map(|route| route.get()).collect();
    let diagnosis = Diagnosis::of(
        &topology,
        Demands {
            required,
            fail_on: options.fail_on,
            ignored,
            deviations,
        },
    );

    if options.prometheus {
        return metrics(&diagnosis, &topology)
            .print()
            .map(|()| ExitCode::SUCCESS);
    }
    match (options.json, options.brief) {
        (true, _) => output::json(&json(&diagnosis))?,
        (_, true) => brief(&diagnosis).print()?,
        _ => {
            page(&diagnosis).print()?;
            if let Some(time) = facts.taken_at.filter(|_| options.root.is_file()) {
                output::progress(&format!(
                    "The snapshot was taken at {}.",
                    output::time(time)
                ));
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
            let titles: Vec<&str> = diagnosis.routes.working().map(Route::title).collect();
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
        finding.details().for_each(|line| page.line(line));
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
    let mut metrics = Metrics::default();
    let status = output::exit_status(diagnosis.verdict.is_well());
    metrics.gauge(
        "doctor_ok",
        "Whether the doctor would exit with 0",
        [Sample::new(status == 0)],
    );
    metrics.gauge(
        "doctor_status",
        "The doctor's exit status: 1 for a fault, 2 if it could not tell",
        [Sample::new(status)],
    );

    let known = diagnosis
        .routes
        .all()
        .filter(|status| status.state != State::Unknown);
    let routes = known
        .map(|status| Sample::new(status.state == State::Works).with("route", status.route.name()));
    metrics.gauge("doctor_route_up", "Whether the route works", routes);

    let counts = Severity::ALL.map(|severity| {
        let count = diagnosis
            .findings
            .iter()
            .filter(|it| it.severity == severity)
            .count();
        Sample::new(count as u64).with("severity", severity.name())
    });
    metrics.gauge("doctor_findings", "Findings, by severity", counts);
    // Prometheus refuses two samples with the same labels.
    let mut devices: BTreeMap<(Code, Severity), u64> = BTreeMap::new();
    for finding in &diagnosis.findings {
        *devices.entry((finding.code, finding.severity)).or_default() +=
            finding.devices.len().max(1) as u64;
    }
    let findings = devices.into_iter().map(|((code, severity), count)| {
        Sample::new(count)
            .with("code", code.name())
            .with("severity", severity.name())
    });
    metrics.gauge(
        "doctor_finding",
        "Devices that have the finding, or 1 for the host",
        findings,
    );
    let unknowns = [Sample::new(diagnosis.not_checked.len() as u64)];
    metrics.gauge(
        "doctor_not_checked",
        "Kinds of fact that could not be read",
        unknowns,
    );

    let nics = topology.data_cards().flat_map(|card| &card.rdma);
    let ports = nics.flat_map(|nic| nic.ports.iter().map(move |port| (nic, port)));
    let rates = ports.filter_map(|(nic, port)| {
        let megabits = if port.is_down() {
            0
        } else {
            port.megabits_per_second?
        };
        let sample = Sample::new(u64::from(megabits) * 125_000);
        Some(
            sample
                .with("nic", &nic.name)
                .with("port", &port.number.to_string()),
        )
    });
    metrics.gauge(
        "doctor_port_bytes_per_second",
        "The rate of a port for GPU traffic, or 0 if it is down",
        rates,
    );
    metrics.0
}
