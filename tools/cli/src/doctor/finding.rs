// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One thing that is wrong: what, the evidence, and the fix.

use clap::ValueEnum;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Worth knowing
    Info,
    /// It is slow or fragile, or works only for some programs
    Warning,
    /// It cannot work, on the host or for the device that is named
    Error,
}

#[derive(Serialize)]
pub struct Finding {
    /// Scripts match on these, which must not change.
    pub code: &'static str,
    pub severity: Severity,
    pub summary: String,
    pub evidence: Vec<String>,
    /// Lines of shell. What is not a command is a comment.
    pub fix: Vec<String>,
}

impl Finding {
    pub fn new(severity: Severity, code: &'static str, summary: impl Into<String>) -> Self {
        Self {
            code,
            severity,
            summary: summary.into(),
            evidence: Vec::new(),
            fix: Vec::new(),
        }
    }

    pub fn error(code: &'static str, summary: impl Into<String>) -> Self {
        Self::new(Severity::Error, code, summary)
    }

    pub fn warning(code: &'static str, summary: impl Into<String>) -> Self {
        Self::new(Severity::Warning, code, summary)
    }

    pub fn because(self, line: impl Into<String>) -> Self {
        self.because_all([line.into()])
    }

    pub fn because_all(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(lines);
        self
    }

    /// Whatever a command has of the host's must be quoted.
    pub fn run(mut self, command: impl Into<String>) -> Self {
        self.fix.push(command.into());
        self
    }

    /// What the host has put in `text` cannot end the comment.
    pub fn note(self, text: impl AsRef<str>) -> Self {
        self.run(format!(
            "# {}",
            text.as_ref().replace(char::is_control, " ")
        ))
    }
}
