// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Sizes and rates as people read them, and versions as they order them.

pub fn bytes(count: u64) -> String {
    let units = ["bytes", "KiB", "MiB", "GiB", "TiB"];
    let power = (count.max(1).ilog2() as usize / 10).min(units.len() - 1);
    let value = format!("{:.1}", count as f64 / (1u64 << (10 * power)) as f64);
    format!("{} {}", value.trim_end_matches(".0"), units[power])
}

pub fn gigabits(megabits_per_second: u32) -> String {
    format!("{} Gb/s", f64::from(megabits_per_second) / 1000.0)
}

/// The numbers in a version, by which versions are ordered.
pub fn version_numbers(version: &str) -> Vec<u64> {
    version
        .split(|c: char| !c.is_ascii_digit())
        .flat_map(str::parse)
        .collect()
}
