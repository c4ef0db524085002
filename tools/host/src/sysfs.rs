// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads the small files of `/sys` and `/proc`.

use crate::Host;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::str::FromStr;

/// Error counters, by name. Empty if the device keeps none.
pub type Counters = BTreeMap<String, u64>;

/// A file that holds one value.
pub fn value(host: &Host, path: impl AsRef<Path>) -> Option<String> {
    let is_padding = |c: char| c.is_whitespace() || c == '\0';
    Some(host.text(path).ok()?.trim_matches(is_padding).into())
}

pub fn number<T: FromStr>(host: &Host, path: impl AsRef<Path>) -> Option<T> {
    value(host, path)?.parse().ok()
}

pub fn hex<T: TryFrom<u64>>(host: &Host, path: impl AsRef<Path>) -> Option<T> {
    parse_hex(&value(host, path)?)?.try_into().ok()
}

pub fn parse_hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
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

/// Reads the count at the end of each file of `limits` that exists in `dir`.
pub fn counters(host: &Host, dir: &Path, limits: &[(&str, u64)]) -> Option<Counters> {
    let mut counters = Counters::new();
    for (file, _) in limits {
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

/// The value of the line `KEY: VALUE` in a file such as `/proc/meminfo`.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find_map(|(name, value)| (name.trim() == key).then_some(value.trim()))
}

/// The number that starts such a value.
pub fn first_number(text: &str, key: &str) -> Option<u64> {
    field(text, key)?.split_whitespace().next()?.parse().ok()
}
