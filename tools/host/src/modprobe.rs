// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rules in `modprobe.d`.

use crate::{file_name, Host, Step};
use itertools::Itertools;
use std::path::Path;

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
        Self::parse(&configuration(host, "modprobe.d", None))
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

/// The text of the `.conf` files in each directory `name`, as kmod and systemd merge them, and
/// then that of the file `last`.
pub fn configuration(host: &Host, name: &str, last: Option<&str>) -> String {
    let files = PLACES
        .iter()
        .flat_map(|place| host.entries(format!("{place}/{name}")))
        .unique_by(|file| file_name(file))
        .filter(|file| file_name(file).ends_with(".conf") && !is_masked(host, file))
        .sorted_by_key(|file| file_name(file))
        .chain(last.map(Into::into));
    files.filter_map(|file| host.text(file).ok()).join("\n")
}

pub(crate) fn is_masked(host: &Host, file: &Path) -> bool {
    host.link(file).is_ok_and(|to| to == Path::new("/dev/null"))
}

/// Whether SUSE's modprobe is set to load only modules with a `supported` tag.
pub fn refuses_unsupported(host: &Host) -> bool {
    let text = configuration(host, "modprobe.d", None);
    let mut lines = text.lines().rev();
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
