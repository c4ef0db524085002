// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The tables in the manual that `make matrix` and `make bench` write.

use crate::provision;
use anyhow::{Context, Result};
use check::command::{attempt, run};
use std::fs;
use std::path::{Path, PathBuf};
use xshell::{cmd, Shell};

/// The checkout's own `Documentation`, which the Makefile mounts for writing.
const DIR: &str = "/manual";
const END: &str = "<!-- end -->";

/// What stands between `<!-- COMMAND -->` and the next end mark of a page.
pub struct Section {
    path: PathBuf,
    before: String,
    pub text: String,
    after: String,
}

impl Section {
    pub fn of(page: &str, command: &str) -> Result<Self> {
        let (path, start) = (path(page), format!("<!-- {command} -->\n"));
        let page = fs::read_to_string(&path)?;
        let parts = page
            .split_once(&start)
            .and_then(|(before, rest)| Some((before, rest.split_once(END)?)));
        let (before, (text, after)) =
            parts.with_context(|| format!("{} has no section for {command}", path.display()))?;
        Ok(Self {
            before: [before, &start].concat(),
            text: text.into(),
            after: after.into(),
            path,
        })
    }

    pub fn replace(self, text: &str) -> Result<()> {
        Ok(fs::write(
            self.path,
            format!("{}\n{}\n\n{END}{}", self.before, text.trim(), self.after),
        )?)
    }
}

pub fn path(file: &str) -> PathBuf {
    Path::new(DIR).join(file)
}

/// Abbreviated, with a `+` if anything but the manual has been changed since.
pub fn commit() -> Result<String> {
    provision::install("git")?;
    let sh = Shell::new()?;
    let git = || cmd!(sh, "git -c safe.directory=/src -C /src");
    let Ok(commit) = run(git().args(["rev-parse", "--short=7", "HEAD"])) else {
        return Ok("unknown".into());
    };
    let (is_clean, _) =
        attempt(git().args(["diff", "--quiet", "HEAD", "--", ":!*.md", ":!*.svg"]))?;
    Ok(format!(
        "{}{}",
        commit.trim(),
        if is_clean { "" } else { "+" }
    ))
}
