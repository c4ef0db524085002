// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The one type for a problem: what is wrong, the evidence, and what to do.

use std::path::Path;
use std::{fmt, io};

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Severity {
    Info,
    Warning,
    Error,
}

impl Severity {
    pub const ALL: [Self; 3] = [Self::Info, Self::Warning, Self::Error];

    pub fn name(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Error => "error",
        }
    }
}

/// One step of a fix.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Step {
    /// A shell command. Text that came from the host must have passed through [`quote`].
    Run(String),
    /// Prose for the reader.
    Note(String),
}

impl Step {
    pub fn run(command: impl Into<String>) -> Self {
        Self::Run(command.into())
    }

    pub fn note(text: impl Into<String>) -> Self {
        Self::Note(text.into())
    }

    /// A note becomes a comment, which no character in the note can end.
    pub fn to_shell(&self) -> String {
        match self {
            Self::Run(command) => command.clone(),
            Self::Note(text) => format!("# {}", text.replace(char::is_control, " ")),
        }
    }
}

/// `word` as one word of a shell command.
pub fn quote(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| "''".into(), Into::into)
}

/// Spells out control characters, and those that reorder the text around them.
pub fn escape(text: &str) -> String {
    let escape = |c: char| match is_unsafe_to_print(c) {
        true => c.escape_default().collect(),
        false => String::from(c),
    };
    text.chars().map(escape).collect()
}

pub fn is_unsafe_to_print(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `Code` lets scripts tell problems apart. An error that only stops a program has none.
#[derive(Debug)]
pub struct Diagnostic<Code = ()> {
    pub severity: Severity,
    pub code: Code,
    pub summary: String,
    /// The devices that have the problem. Empty if the whole host has it.
    pub devices: Vec<String>,
    pub evidence: Vec<String>,
    pub fix: Vec<Step>,
    /// Another, unrelated problem, so that one run shows both.
    pub next: Option<Box<Self>>,
}

impl<Code> Diagnostic<Code> {
    pub fn coded(severity: Severity, code: Code, summary: impl Into<String>) -> Self {
        Self {
            severity,
            code,
            summary: summary.into(),
            devices: Vec::new(),
            evidence: Vec::new(),
            fix: Vec::new(),
            next: None,
        }
    }

    pub fn error(code: Code, summary: impl Into<String>) -> Self {
        Self::coded(Severity::Error, code, summary)
    }

    pub fn about(mut self, device: &str) -> Self {
        self.devices.push(device.into());
        self
    }

    pub fn because(self, line: impl Into<String>) -> Self {
        self.because_all([line.into()])
    }

    pub fn because_all(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(lines);
        self
    }

    pub fn run(self, command: impl Into<String>) -> Self {
        self.step(Step::run(command))
    }

    pub fn note(self, text: impl Into<String>) -> Self {
        self.step(Step::note(text))
    }

    pub fn step(self, step: Step) -> Self {
        self.steps([step])
    }

    pub fn steps(mut self, steps: impl IntoIterator<Item = Step>) -> Self {
        self.fix.extend(steps);
        self
    }

    /// The summary, with the devices.
    pub fn headline(&self) -> String {
        match self.devices.is_empty() {
            true => self.summary.clone(),
            false => format!("{}: {}", self.summary, self.devices.join(", ")),
        }
    }

    /// The lines under the headline: the evidence, and then the fix as lines of shell.
    pub fn details(&self) -> impl Iterator<Item = String> + '_ {
        let evidence = self.evidence.iter().map(|line| format!("     | {line}"));
        let fix = self.fix.iter().enumerate().map(|(index, step)| {
            let label = if index == 0 { "fix: " } else { "" };
            format!("{label:>7}{}", step.to_shell())
        });
        evidence.chain(fix)
    }

    /// This problem and not the next, as plain lines that start with `label`.
    pub fn text(&self, label: &str) -> String {
        let mut text = format!("{label}: {}", escape(&self.headline()));
        for line in self.details() {
            text.extend(line.lines().map(|part| format!("\n{}", escape(part))));
        }
        text
    }

    /// The same problem, for a program that prints no codes.
    pub fn without_code(self) -> Diagnostic {
        Diagnostic {
            severity: self.severity,
            code: (),
            summary: self.summary,
            devices: self.devices,
            evidence: self.evidence,
            fix: self.fix,
            next: self.next.map(|next| Box::new(next.without_code())),
        }
    }
}

impl Diagnostic {
    /// An error whose fix starts with the note `advice`.
    pub fn new(
        summary: impl Into<String>,
        evidence: impl IntoIterator<Item = String>,
        advice: impl Into<String>,
    ) -> Self {
        Self::error((), summary).because_all(evidence).note(advice)
    }

    pub(crate) fn and(self, next: Self) -> Self {
        Self {
            next: Some(Box::new(next)),
            ..self
        }
    }

    /// For `map_err`, where `verb` says what could not be done to `path`.
    pub fn io<'a>(verb: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> Self + 'a {
        move |error| {
            Self::new(
                format!("cannot {verb} {}", path.display()),
                [error.to_string()],
                "check that path, its permissions, and the free space there",
            )
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text(self.severity.name()))?;
        self.next
            .iter()
            .try_for_each(|next| write!(f, "\n\n{next}"))
    }
}

impl std::error::Error for Diagnostic {}
