// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The symbols of the running kernel.

/// The module of each line of `/proc/kallsyms` that has `symbol`. `None` is the kernel itself.
pub fn exporters(kallsyms: &str, symbol: &str) -> Vec<Option<String>> {
    let starts = kallsyms.match_indices(symbol).map(|(start, _)| start);
    let lines = starts.filter(|start| kallsyms[..*start].ends_with(' '));
    let exporter = |line: &str| {
        let mut words = line.split_whitespace();
        words.next().filter(|name| *name == symbol)?;
        let module = words.next().map(|name| name.trim_matches(['[', ']']));
        Some(module.map(Into::into))
    };
    lines
        .filter_map(|start| exporter(kallsyms[start..].lines().next()?))
        .collect()
}
