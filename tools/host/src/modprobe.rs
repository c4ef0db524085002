// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rules in `modprobe.d`.

use crate::{file_name, Host, Step};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Of two files with one name, the one in the earlier directory counts.
const PLACES: [&str; 5] = ["/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"];

/// Such as `install nvidia COMMAND`.
pub struct Rule {
    pub verb: String,
    /// With `_` for each `-`, as modprobe compares them.
    pub module: String,
    pub rest: String,
}

/// In modprobe's order, in which the first `install` or `remove` of a module counts.
pub struct Rules(pub Vec<Rule>);

impl Rules {
    pub fn of(host: &Host) -> Self {
        let files = configuration_files(host, "modprobe.d").into_iter();
        let texts: Vec<String> = files.filter_map(|file| host.text(file).ok()).collect();
        Self::parse(&texts.join("\n"))
    }

    /// Also takes the output of `modprobe --showconfig`.
    pub fn parse(text: &str) -> Self {
        let text = text.replace("\\\n", "");
        let rules = text.lines().filter_map(|line| {
            let (verb, rest) = line.trim().split_once(char::is_whitespace)?;
            let rest = rest.trim_start();
            let alone = (verb == "blacklist").then_some((rest, ""));
            let (module, rest) = rest.split_once(char::is_whitespace).or(alone)?;
            (verb != "alias").then(|| Rule {
                verb: verb.into(),
                module: module.replace('-', "_"),
                rest: rest.trim_start().into(),
            })
        });
        Self(rules.collect())
    }

    pub fn all<'a>(&'a self, verb: &'a str, module: &'a str) -> impl Iterator<Item = &'a str> {
        let rules = self.0.iter();
        let rules = rules.filter(move |rule| rule.verb == verb && rule.module == module);
        rules.map(|rule| &*rule.rest)
    }
}

/// The `.conf` files in each directory `name`, as kmod and systemd merge them.
pub fn configuration_files(host: &Host, name: &str) -> Vec<PathBuf> {
    let mut files = BTreeMap::new();
    for file in PLACES
        .iter()
        .flat_map(|place| host.entries(format!("{place}/{name}")))
    {
        files.entry(file_name(&file)).or_insert(file);
    }
    let is_masked = |file: &Path| {
        host.link(file)
            .is_ok_and(|target| target == Path::new("/dev/null"))
    };
    files.retain(|name, file| name.ends_with(".conf") && !is_masked(file));
    files.into_values().collect()
}

/// Whether SUSE's modprobe is set to load only modules with a `supported` tag.
pub fn refuses_unsupported(host: &Host) -> bool {
    let files = configuration_files(host, "modprobe.d").into_iter();
    let texts: Vec<String> = files.filter_map(|file| host.text(file).ok()).collect();
    let mut lines = texts.iter().flat_map(|text| text.lines()).rev();
    let last = lines.find_map(|line| line.trim().strip_prefix("allow_unsupported_modules"));
    last.is_some_and(|value| matches!(value.split_whitespace().next(), Some("0" | "no")))
}

/// Lifts that refusal.
pub fn allow_unsupported() -> [Step; 2] {
    [
        Step::note("Allowing unsupported modules may affect your support contract."),
        Step::run(
            "echo 'allow_unsupported_modules 1' | \
             sudo tee /etc/modprobe.d/10-unsupported-modules.conf",
        ),
    ]
}
