// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads the small files of `/sys` and `/proc`.

use crate::Host;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

/// Error counters, by name. Empty if the device keeps none.
pub type Counters = BTreeMap<String, u64>;

/// A file that holds one value.
pub fn value(host: &Host, path: impl AsRef<Path>) -> Option<String> {
    let text = host.text(path).ok()?;
    Some(
        text.trim_matches(|c: char| c.is_whitespace() || c == '\0')
            .into(),
    )
}

/// Whether `path` exists. Its absence counts only if its directory can be read.
pub fn exists(host: &Host, path: impl AsRef<Path>) -> Option<bool> {
    let path = path.as_ref();
    match host.metadata(path) {
        Ok(_) => Some(true),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            host.is_dir(path.parent()?).then_some(false)
        }
        Err(_) => None,
    }
}

/// Reads the count at the end of each of those `files` that exist in `dir`.
pub fn counters(host: &Host, dir: &Path, files: &[&str]) -> Option<Counters> {
    let mut counters = Counters::new();
    for file in files {
        match host.text(dir.join(file)) {
            // An InfiniBand device with no performance agent says so in each file.
            Ok(text) if text.starts_with("N/A") => {}
            Ok(text) => {
                let count = text.split_whitespace().next_back()?.parse().ok()?;
                counters.insert((*file).into(), count);
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(_) => return None,
        }
    }
    Some(counters)
}

/// Each of `limits` that `counters` has, with its count if that has reached the limit.
pub fn high_counts<'a>(
    counters: Option<&'a Counters>,
    limits: &'a [(&'static str, u64)],
) -> impl Iterator<Item = (&'static str, Option<u64>)> + 'a {
    limits.iter().filter_map(move |(name, limit)| {
        let count = *counters?.get(*name)?;
        Some((*name, (count >= *limit).then_some(count)))
    })
}

/// A thousand times the number that starts `text`, such as `2.5 GT/s PCIe`. `None` for zero.
pub fn thousandths(text: &str) -> Option<u32> {
    let number: f64 = text.split_whitespace().next()?.parse().ok()?;
    Some((number * 1000.0) as u32).filter(|it| *it > 0)
}

/// The last part of the link at `path`, such as a device's `driver`.
pub fn link_name(host: &Host, path: impl AsRef<Path>) -> Option<String> {
    let target = host.link(path).ok()?;
    Some(crate::file_name(&target))
}

/// The first word of the line `KEY: ...` in a file such as `/proc/meminfo`.
pub fn first_word<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let rest = text
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    rest.split_whitespace().next()
}
