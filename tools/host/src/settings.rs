// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `/etc/rs-peermem.conf`: the make variables for every DKMS build, and which client to load.
//!
//! It looks like shell or make, but neither reads it, so nothing in it is ever run.

use crate::options::{choose, Options};
use crate::{Diagnostic, Host, Step};
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

pub const SETTINGS_FILE: &str = "/etc/rs-peermem.conf";

const WORDS: [&str; 4] = ["BACKEND", "DROP_IN", "RUNTIME", "CLIENT"];
const PATHS: [&str; 8] = [
    "BINDGEN",
    "CC",
    "CRATE_CACHE",
    "KDIR",
    "NVIDIA_KO",
    "NVIDIA_SRC",
    "OFED_DIR",
    "RUSTC",
];
const DEFAULT_CRATE_CACHE: &str = "/var/cache/rs-peermem/crate";

/// The peer-memory client that the modprobe rules and the boot unit load.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Client {
    Ours,
    Nvidias,
}

impl Client {
    /// A mistake in another setting does not change this one.
    pub fn of(host: &Host) -> Result<Self, Diagnostic> {
        let text = read(host)?;
        let mut settings = Settings::default();
        for (line, number) in lines(&text)? {
            let added = settings.add_line(line, number);
            if line
                .split('#')
                .next()
                .is_some_and(|line| line.to_uppercase().contains("CLIENT"))
            {
                added?;
            }
        }
        Self::named(settings.0.get("CLIENT").map_or("", |name| name))
    }

    fn named(name: &str) -> Result<Self, Diagnostic> {
        let names = [
            ("rs_peermem", Self::Ours),
            ("nvidia-peermem", Self::Nvidias),
            ("nvidia", Self::Nvidias),
        ];
        choose("CLIENT", (!name.is_empty()).then(|| name.into()), names)
    }
}

#[derive(Debug, Default)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    pub fn of(host: &Host) -> Result<Self, Diagnostic> {
        Self::parse(&read(host)?)
    }

    pub fn parse(text: &str) -> Result<Self, Diagnostic> {
        let mut settings = Self::default();
        for (line, number) in lines(text)? {
            settings.add_line(line, number)?;
        }
        Ok(settings)
    }

    fn add_line(&mut self, line: &str, number: usize) -> Result<(), Diagnostic> {
        let mut rest = line;
        while !rest.is_empty() && !rest.starts_with('#') {
            rest = self
                .add(rest)
                .map_err(|fix| mistake(format!("line {number} is {line:?}")).steps(fix))?;
            rest = rest.trim_start_matches(|c: char| c == ';' || c.is_whitespace());
        }
        Ok(())
    }

    /// Takes the first assignment, and returns the rest of the line. The error is what to do. Of
    /// two assignments to one name the later counts, unless it has `?=`.
    fn add<'a>(&mut self, line: &'a str) -> Result<&'a str, Vec<Step>> {
        let advise = |advice: &str| vec![Step::note(advice)];
        let (name, value) = line
            .split_once('=')
            .ok_or(advise("write it as NAME=value"))?;
        let is_a_default = name.ends_with('?');
        let name = name.trim_end_matches([':', '?']).trim();
        let name = &*name
            .strip_prefix("export ")
            .unwrap_or(name)
            .trim()
            .to_uppercase();
        let (value, rest) = split_value(value).ok_or(advise("end the value with its quote"))?;
        if !is_a_name(name) {
            return Err(advise(&format!(
                "use one of: {}, {}",
                WORDS.join(", "),
                PATHS.join(", ")
            )));
        }
        if expand(value, "").contains(['$', '`']) {
            return Err(advise("write the value out; only ${KVER} is replaced"));
        }
        let is_command = ["BINDGEN", "CC", "RUSTC"].contains(&name) && !value.contains(['/', ' ']);
        if PATHS.contains(&name) && !(value.is_empty() || value.starts_with('/') || is_command) {
            return Err(advise("give the whole path, from /"));
        }
        let checked = match name {
            "CLIENT" => Client::named(value).map(drop),
            _ => Options::from_variables(|wanted| (wanted == name).then(|| value.into())).map(drop),
        };
        checked.map_err(|refusal| refusal.fix)?;
        if !is_a_default || !self.0.contains_key(name) {
            self.0.insert(name.into(), value.into());
        }
        Ok(rest)
    }

    /// The environment of `make` for the kernel `release`.
    pub fn variables(&self, release: &str) -> BTreeMap<String, String> {
        let fixed = [
            ("CRATE_CACHE", DEFAULT_CRATE_CACHE),
            ("KVER", release),
            ("RS_PEERMEM_FOR_INSTALLATION", "1"),
        ];
        let given = self
            .0
            .iter()
            .filter(|(name, value)| !value.is_empty() && *name != "CLIENT");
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

fn is_a_name(name: &str) -> bool {
    WORDS.contains(&name) || PATHS.contains(&name)
}

fn mistake(evidence: String) -> Diagnostic {
    Diagnostic::error((), format!("{SETTINGS_FILE} has a mistake")).because(evidence)
}

/// No file means no settings.
fn read(host: &Host) -> Result<String, Diagnostic> {
    match host.text(SETTINGS_FILE) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        text => text.map_err(Diagnostic::io("read", Path::new(SETTINGS_FILE))),
    }
}

/// Each with its number.
fn lines(text: &str) -> Result<impl Iterator<Item = (&str, usize)>, Diagnostic> {
    if text.contains('\0') {
        return Err(
            mistake("it has NUL bytes, as a file in UTF-16 has".into()).note("save it as UTF-8")
        );
    }
    let lines = text
        .trim_start_matches('\u{feff}')
        .lines()
        .flat_map(|line| line.split('\r'));
    Ok(lines.map(str::trim).zip(1..))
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

/// The value, less its quotes, and what follows it: a comment, or another assignment.
fn split_value(text: &str) -> Option<(&str, &str)> {
    let start = text.trim_start();
    if let Some(quote) = start.chars().next().filter(|first| "\"'".contains(*first)) {
        return start[1..].split_once(quote);
    }
    let mut breaks = text.match_indices([' ', '\t', ';']).map(|(index, _)| index);
    let ends_the_value = |index: &usize| {
        let rest = text[index + 1..].trim_start_matches([' ', '\t']);
        text[*index..].starts_with(';') || rest.starts_with('#') || starts_an_assignment(rest)
    };
    let end = if text.starts_with('#') {
        Some(0)
    } else {
        breaks.find(ends_the_value)
    };
    let (value, rest) = text.split_at(end.unwrap_or(text.len()));
    Some((value.trim(), rest))
}

fn starts_an_assignment(text: &str) -> bool {
    let text = text.strip_prefix("export ").unwrap_or(text);
    let rest = text.trim_start_matches(|c: char| c.is_ascii_alphabetic() || c == '_');
    rest.len() < text.len() && rest.trim_start_matches([' ', ':', '?']).starts_with('=')
}
