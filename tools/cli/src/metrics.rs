// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Prometheus's text format.

use crate::output::Page;
use itertools::Itertools;
use rs_peermem_host::escape;

/// One metric, whose samples come next on its page.
pub struct Metric<'a> {
    page: &'a mut Page,
    name: String,
}

impl Page {
    pub fn gauge(&mut self, name: &str, help: &str) -> Metric<'_> {
        self.metric(format!("rs_peermem_{name}"), "gauge", help)
    }

    pub fn counter(&mut self, name: &str, help: &str) -> Metric<'_> {
        self.metric(format!("rs_peermem_{name}_total"), "counter", help)
    }

    fn metric(&mut self, name: String, kind: &str, help: &str) -> Metric<'_> {
        self.line(format!("# HELP {name} {help}"));
        self.line(format!("# TYPE {name} {kind}"));
        Metric { page: self, name }
    }
}

impl Metric<'_> {
    /// The only sample, with no labels.
    pub fn set(self, value: impl Into<u64>) {
        self.page.line(format!("{} {}", self.name, value.into()));
    }

    pub fn add(&mut self, labels: &[(&str, &str)], value: impl Into<u64>) {
        let label = |(name, text): &(&str, &str)| {
            let text = escape(text).replace('\\', r"\\").replace('"', "\\\"");
            format!("{name}=\"{text}\"")
        };
        let (labels, value) = (labels.iter().map(label).join(","), value.into());
        self.page.line(format!("{}{{{labels}}} {value}", self.name));
    }
}
