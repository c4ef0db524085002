// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Prometheus's text format.

use crate::output::Page;
use rs_peermem_host::escape;

pub struct Sample {
    labels: Vec<String>,
    value: u64,
}

impl Sample {
    pub fn new(value: impl Into<u64>) -> Self {
        Self {
            labels: Vec::new(),
            value: value.into(),
        }
    }

    pub fn with(mut self, label: &str, value: &str) -> Self {
        let value = escape(value).replace('\\', r"\\").replace('"', "\\\"");
        self.labels.push(format!("{label}=\"{value}\""));
        self
    }
}

#[derive(Default)]
pub struct Metrics(pub Page);

impl Metrics {
    pub fn gauge(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = Sample>) {
        self.add(&format!("rs_peermem_{name}"), "gauge", help, samples);
    }

    pub fn counter(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = Sample>) {
        self.add(
            &format!("rs_peermem_{name}_total"),
            "counter",
            help,
            samples,
        );
    }

    fn add(
        &mut self,
        name: &str,
        kind: &str,
        help: &str,
        samples: impl IntoIterator<Item = Sample>,
    ) {
        self.0.line(format!("# HELP {name} {help}"));
        self.0.line(format!("# TYPE {name} {kind}"));
        for Sample { labels, value } in samples {
            self.0.line(match labels.is_empty() {
                true => format!("{name} {value}"),
                false => format!("{name}{{{}}} {value}", labels.join(",")),
            });
        }
    }
}
