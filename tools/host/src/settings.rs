// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `/etc/rs-peermem.conf`: the make variables for every DKMS build.
//!
//! It looks like shell or make, but neither reads it, so nothing in it is ever run.

use crate::options::Options;
use crate::{Diagnostic, Host, Step};
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

pub const SETTINGS_FILE: &str = "/etc/rs-peermem.conf";

const WORDS: [&str; 3] = ["BACKEND", "DROP_IN", "RUNTIME"];
const PATHS: [&str; 7] = [
    "BINDGEN",
    "CRATE_CACHE",
    "KDIR",
    "NVIDIA_KO",
    "NVIDIA_SRC",
    "OFED_DIR",
    "RUSTC",
];
const DEFAULT_CRATE_CACHE: &str = "/var/cache/rs-peermem/crate";

#[derive(Debug, Default)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    /// No file means no settings.
    pub fn of(host: &Host) -> Result<Self, Diagnostic> {
        match host.text(SETTINGS_FILE) {
            Ok(text) => Self::parse(&text),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(Diagnostic::io("read", Path::new(SETTINGS_FILE))(error)),
        }
    }

    pub fn parse(text: &str) -> Result<Self, Diagnostic> {
        let problem = format!("{SETTINGS_FILE} has a mistake");
        if text.contains('\0') {
            let evidence = "it has NUL bytes, as a file in UTF-16 has".to_owned();
            return Err(Diagnostic::new(problem, [evidence], "save it as UTF-8"));
        }
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let mut settings = Self::default();
        for (line, number) in text.split(['\n', '\r']).map(str::trim).zip(1..) {
            if !line.is_empty() && !line.starts_with('#') {
                settings.add(line).map_err(|fix| {
                    let evidence = format!("line {number} is {line:?}");
                    Diagnostic::error((), &problem).because(evidence).steps(fix)
                })?;
            }
        }
        Ok(settings)
    }

    /// The error is what to do. Of two lines for one name, the later counts.
    fn add(&mut self, line: &str) -> Result<(), Vec<Step>> {
        let advise = |advice: &str| vec![Step::note(advice)];
        let (name, value) = line
            .split_once('=')
            .ok_or(advise("write it as NAME=value"))?;
        let name = name.trim_end_matches([':', '?']).trim();
        let name = name.strip_prefix("export ").unwrap_or(name).trim();
        let name = &*name.to_uppercase();
        let value = unquote(value.trim()).ok_or(advise(
            "end the value with its quote, and only a comment after",
        ))?;
        if !WORDS.contains(&name) && !PATHS.contains(&name) {
            return Err(advise(&format!(
                "use one of: {}, {}",
                WORDS.join(", "),
                PATHS.join(", ")
            )));
        }
        let expanded = expand(value, "");
        if expanded.contains(['$', '`']) {
            return Err(advise("write the value out; only ${KVER} is replaced"));
        }
        let is_command = ["BINDGEN", "RUSTC"].contains(&name) && !value.contains('/');
        if PATHS.contains(&name) && !(value.is_empty() || value.starts_with('/') || is_command) {
            return Err(advise("give the whole path, from /"));
        }
        Options::from_variables(|wanted| (wanted == name).then(|| value.into()))
            .map_err(|refusal| refusal.fix)?;
        self.0.insert(name.into(), value.into());
        Ok(())
    }

    /// The environment of `make` for the kernel `release`.
    pub fn variables(&self, release: &str) -> BTreeMap<String, String> {
        let fixed = [
            ("CRATE_CACHE", DEFAULT_CRATE_CACHE),
            ("KVER", release),
            ("RS_PEERMEM_FOR_INSTALLATION", "1"),
        ];
        let given = self.0.iter().filter(|(_, value)| !value.is_empty());
        let given = given.map(|(name, value)| (name.clone(), expand(value, release)));
        let fixed = fixed
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()));
        fixed.chain(given).collect()
    }

    pub fn options(&self, release: &str) -> Result<Options, Diagnostic> {
        let variables = self.variables(release);
        Options::from_variables(|name| variables.get(name).map(Into::into))
    }
}

/// Leaves a longer name, such as `$KVERSION` or `$KVER_FULL`, as it is. `$KVER_build` is none.
fn expand(value: &str, release: &str) -> String {
    let value = value
        .replace("${KVER}", release)
        .replace("$(KVER)", release);
    let mut parts = value.split("$KVER");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |done, rest| {
        let is_longer = match rest.strip_prefix('_') {
            Some(rest) => rest.starts_with(|c: char| c.is_ascii_uppercase()),
            None => rest.starts_with(|c: char| c.is_ascii_alphanumeric()),
        };
        [&*done, if is_longer { "$KVER" } else { release }, rest].concat()
    })
}

/// A value, less its quotes and the comment after it.
fn unquote(text: &str) -> Option<&str> {
    let Some(quote) = text.chars().next().filter(|first| "\"'".contains(*first)) else {
        let is_comment = |(index, _): &(usize, &str)| {
            text[..*index]
                .chars()
                .next_back()
                .is_none_or(char::is_whitespace)
        };
        let comment = text.match_indices('#').find(is_comment);
        return Some(comment.map_or(text, |(index, _)| text[..index].trim_end()));
    };
    let (value, rest) = text[1..].split_once(quote)?;
    (rest.is_empty() || rest.trim_start().starts_with('#')).then_some(value)
}
