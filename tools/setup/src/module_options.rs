// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The options that a module is loaded with.
//!
//! kmod keeps a trailing comment as a part of an `options` line, and pastes that line into the
//! shell command of an `install` rule. So our rules have it in a comment of the shell's, where
//! nothing in it can run or hide the options that follow, and `setup` reads it from there.

use rs_peermem_host::modprobe::Rules;
use rs_peermem_host::{processes, Diagnostic, Host};

/// An `options` line's words, up to a comment.
pub fn uncommented(line: &str) -> impl Iterator<Item = &str> {
    line.split('#')
        .next()
        .unwrap_or_default()
        .split_whitespace()
}

/// The options on the command line of the modprobe whose rule for `module` the shell `pid` is
/// running. modprobe gives the rule the configured options first, and those are left out.
pub fn of_rule(
    host: &Host,
    pid: u32,
    rules: &Rules,
    module: &str,
) -> Result<Vec<String>, Diagnostic> {
    let command = processes::command_line(host, pid)?;
    let (_, pasted) = command.split_once(" #").unwrap_or_default();
    let pasted = pasted.trim_end_matches('\0').to_owned();
    let given = rules
        .all("options", module)
        .fold(pasted, |pasted, line| pasted.replacen(line, "", 1));
    Ok(given.split_whitespace().map(Into::into).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn a_comment_is_dropped_and_hides_none_of_the_options_after_it() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("proc/7")).unwrap();
        fs::write(
            root.path().join("proc/7/cmdline"),
            "sh\0-c\0setup load m; exit # a=0 # MIG -> it's b=1 c=1#why d=1\0",
        )
        .unwrap();
        let rules = Rules::parse("options m a=0 # MIG -> it's b=1\noptions m c=1#why\n");
        let options = of_rule(&Host::new(root.path()), 7, &rules, "m").unwrap();
        assert_eq!(options, ["d=1"]);
    }
}
