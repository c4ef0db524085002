// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The one kind of error: what is wrong, the evidence, and what to do.

use std::path::Path;
use std::{fmt, io};

/// Why the work cannot go on.
#[derive(Debug)]
pub struct Refusal {
    pub problem: String,
    pub evidence: Vec<String>,
    pub remedy: String,
    /// Another, unrelated problem, so that one run shows both.
    pub next: Option<Box<Refusal>>,
}

impl Refusal {
    pub fn new(
        problem: impl Into<String>,
        evidence: impl IntoIterator<Item = String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self {
            problem: problem.into(),
            evidence: evidence.into_iter().collect(),
            remedy: remedy.into(),
            next: None,
        }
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

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "error: {}", self.problem)?;
        for line in &self.evidence {
            writeln!(f, "     | {line}")?;
        }
        write!(f, " help: {}", self.remedy)?;
        self.next
            .iter()
            .try_for_each(|next| write!(f, "\n\n{next}"))
    }
}

impl std::error::Error for Refusal {}
